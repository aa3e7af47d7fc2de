"""Who used what since a moment, and the pool over that time. SQLite does the sums, so the event loop stays free."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import accumulate

import msgspec

from admitd.core.job import accounting
from admitd.core.job.model import Job
from admitd.ledger.summaries import Summary, summary_of
from admitd.protocol.types import Consumer, Grouping, Usage

STEPS = 72
MAX_CONSUMERS = 100
_SHAPED = 64  # so many of the heaviest long jobs are drawn by their traces, and the rest at their means

# `extra` has the executions that are not stored as ended, and the later part of those that began before the period.
_ROWS = "(SELECT * FROM summaries WHERE created >= :since UNION ALL SELECT * FROM extra)"
_VISIBLE = "(:viewer IS NULL OR owner = :viewer)"
_LABELS = {Grouping.USER: "NULL", Grouping.TENANT: "tenant", Grouping.NAME: "coalesce(name, title)"}


def report(
    db: sqlite3.Connection, unstored: Sequence[Job], since: float, now: float, by: Grouping, viewer: int | None
) -> Usage:
    """`unstored` are the executions that the ledger may not have as ended. A `viewer` sees only its own in full."""
    ids = msgspec.json.encode([job.id for job in unstored]).decode()
    stored = {
        id for (id,) in db.execute("SELECT id FROM summaries WHERE id IN (SELECT value FROM json_each(?))", [ids])
    }
    fresh = {job.id: job for job in unstored if job.id not in stored}
    rows = [summary_of(job, now) for job in fresh.values()]
    rows += map(Summary._make, db.execute("SELECT * FROM summaries WHERE created < ?1 AND ended > ?1", [since]))
    db.execute("CREATE TEMP TABLE extra AS SELECT * FROM summaries LIMIT 0")
    marks = ", ".join("?" * len(Summary._fields))
    db.executemany(
        f"INSERT INTO extra VALUES ({marks})", (_part_since(row, since) for row in rows if row.ended > since)
    )

    query = f"""
        SELECT owner, CASE WHEN {_VISIBLE} THEN {_LABELS[by]} END AS label, count(*), total(seconds), total(waited),
            total(memory_seconds) AS weight, max(peak), total(cpu), total(io_read), total(io_written), min(created)
        FROM {_ROWS} GROUP BY owner, label ORDER BY weight DESC, owner, label"""
    groups = db.execute(query, {"since": since, "viewer": viewer}).fetchall()
    start = min(min((group[-1] for group in groups), default=since), now - 1)
    chart = _Chart(start, now)
    chart.add_means(db, since)
    for row, job in _heaviest(db, fresh, since, 2 * chart.step):
        chart.add_shape(row, job, now)
    return Usage(
        since=start,
        until=now,
        by=by,
        consumers=[_consumer(group, viewer) for group in groups[:MAX_CONSUMERS]],
        more=max(len(groups) - MAX_CONSUMERS, 0),
        executions=sum(group[2] for group in groups),
        waited=sum(group[4] for group in groups),
        memory=[max(round(value), 0) for value in chart.memory.means()],
        waiting=[max(round(value, 3), 0) for value in chart.waiting.means()],
    )


def _consumer(group: Sequence[object], viewer: int | None) -> Consumer:
    owner, label, executions, seconds, waited, memory, peak, cpu, read, written, _ = group
    public = {"executions": executions, "run_time": seconds, "waited": waited, "memory_seconds": memory}
    private = {"cpu_time": cpu, "io_read": read, "io_written": written} if viewer in (None, owner) else {}
    fields = {"owner": owner, "label": label, "memory_peak": peak} | public | private
    return msgspec.convert(fields, Consumer, strict=False)


def _wait_end(row: Summary) -> float:
    return min(row.created + row.waited, row.started or row.ended)


def _part_since(row: Summary, since: float) -> Summary:
    """What it used is taken to be spread evenly over its run."""
    if row.created >= since:
        return row
    began = _wait_end(row)
    share = 1 if began >= since else (row.ended - since) / (row.ended - began)
    return row._replace(
        created=since,
        started=row.started and max(row.started, since),
        waited=max(began - since, 0),
        seconds=row.seconds * share,
        memory_seconds=row.memory_seconds * share,
        cpu=row.cpu * share,
        io_read=int(row.io_read * share),
        io_written=int(row.io_written * share),
    )


def _heaviest(
    db: sqlite3.Connection, fresh: dict[int, Job], since: float, seconds: float
) -> Iterator[tuple[Summary, Job]]:
    query = f"SELECT * FROM {_ROWS} WHERE ended - started > :seconds ORDER BY memory_seconds DESC LIMIT {_SHAPED}"
    for row in map(Summary._make, db.execute(query, {"since": since, "seconds": seconds}).fetchall()):
        job = fresh.get(row.id)
        if job is None:
            (body,) = db.execute("SELECT body FROM executions WHERE id = ?", [row.id]).fetchone()
            job = msgspec.json.decode(body, type=Job)
        if any(job.attempt.trace) and job.attempt.number == 1:
            yield row, job


class _Level:
    """A quantity that changes at moments, which are counted in steps from the start."""

    def __init__(self) -> None:
        self._within = [0.0] * (STEPS + 1)  # what the changes in each step add to that step's mean
        self._after = [0.0] * (STEPS + 1)  # and to that of each later one

    def change(self, step: int, total: float, weighted: float) -> None:
        """Changes in one step: their sum, and the sum of each times its moment."""
        if step < STEPS:
            self._within[step] += total * (step + 1) - weighted
            self._after[step + 1] += total

    def means(self) -> list[float]:
        return [within + before for within, before in zip(self._within, accumulate(self._after), strict=True)][:STEPS]


class _Chart:
    def __init__(self, start: float, end: float) -> None:
        self._start, self.step = start, (end - start) / STEPS
        self.memory, self.waiting = _Level(), _Level()

    def add_means(self, db: sqlite3.Connection, since: float) -> None:
        """Each execution waits from `a` to `b`, and holds its mean memory from `b` to `c`."""
        query = f"""
            SELECT CAST(a AS INT) AS i, CAST(b AS INT) AS j, CAST(c AS INT) AS k, count(*), total(a), total(b),
                total(area / (c - b)), total(area / (c - b) * b), total(area / (c - b) * c)
            FROM (
                SELECT (created - :start) / :step AS a,
                    (max(min(created + waited, coalesce(started, ended)), created) - :start) / :step AS b,
                    (max(ended, created) - :start) / :step AS c, memory_seconds / :step AS area
                FROM {_ROWS}
            ) GROUP BY i, j, k"""
        values = {"since": since, "start": self._start, "step": self.step}
        for i, j, k, count, a, b, size, size_b, size_c in db.execute(query, values):
            self.waiting.change(i, count, a)
            self.waiting.change(j, -count, -b)
            self.memory.change(j, size, size_b)
            self.memory.change(k, -size, -size_c)

    def add_shape(self, row: Summary, job: Job, now: float) -> None:
        """Replace an execution's mean by its trace."""
        began = _wait_end(row)
        self._hold(began, row.ended, -row.memory_seconds / (row.ended - began))
        for stretch in accounting.stretches(job, now):
            self._hold(*stretch)

    def _hold(self, start: float, end: float, size: float) -> None:
        for time, change in ((start, size), (end, -size)):
            moment = max(time - self._start, 0) / self.step
            self.memory.change(int(moment), change, change * moment)
