"""One narrow row for each ended execution, so that a search of the history need not read the records themselves."""

import sqlite3
from contextlib import suppress
from typing import NamedTuple

import msgspec

from admitd.core.commands import quoted
from admitd.core.job import accounting
from admitd.core.job.model import Job
from admitd.core.text import shorten

_TITLE = 80


class Summary(NamedTuple):
    """The columns of the table `summaries`."""

    id: int
    owner: int
    tenant: str | None
    name: str | None
    title: str | None  # only without a name
    created: float
    started: float | None
    ended: float
    seconds: float
    waited: float
    memory_seconds: float
    peak: int
    cpu: float
    io_read: int
    io_written: int


STORE = f"REPLACE INTO summaries VALUES ({', '.join('?' * len(Summary._fields))})"


def summary_of(job: Job, now: float) -> Summary:
    """A live execution is summed up as if it ended now."""
    request, attempt = job.request, job.attempt
    title = None if request.name else shorten(job.title or quoted(request.command, _TITLE), _TITLE) or None
    labels, times = (request.tenant, request.name, title), (job.created, attempt.started, attempt.ended or now)
    return Summary._make((job.id, job.owner.uid, *labels, *times, *accounting.spent(job, now)))


def fill(connection: sqlite3.Connection) -> None:
    """After a migration. A record that cannot be read is reported when it is used."""
    for (body,) in connection.execute("SELECT body FROM executions WHERE ended IS NOT NULL"):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            job = msgspec.json.decode(body, type=Job)
            connection.execute(STORE, summary_of(job, job.created))


class Filter(NamedTuple):
    """A field that is None lets all pass."""

    since: float | None = None  # it had not ended by then
    owner: int | None = None
    tenant: str | None = None
    name: str | None = None

    def passes(self, job: Job) -> bool:
        return (
            self.owner in (None, job.owner.uid)
            and self.tenant in (None, job.request.tenant)
            and self.name in (None, job.request.name)
            and (self.since is None or job.attempt.ended is None or job.attempt.ended >= self.since)
        )


def search(connection: sqlite3.Connection, wanted: Filter, after: int, count: int, *, newest: bool) -> list[int]:
    """The first `count` ids above `after`, or the last."""
    given = [name for name, value in wanted._asdict().items() if value is not None]
    tests = "".join(" AND ended >= :since" if name == "since" else f" AND {name} = :{name}" for name in given)
    order = "DESC" if newest else "ASC"
    # Through an index, each page would sort all the rows that pass.
    query = f"SELECT id FROM summaries NOT INDEXED WHERE id > :after{tests} ORDER BY id {order} LIMIT :count"
    return [row[0] for row in connection.execute(query, wanted._asdict() | {"after": after, "count": count})]
