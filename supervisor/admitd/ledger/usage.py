"""Who used what since a moment, and the pool over that time. SQLite does the sums, so the event loop stays free."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import inf

import msgspec
from msgspec.structs import replace

from admitd.core.job import accounting
from admitd.core.job.model import Job
from admitd.ledger.summaries import Summary, summary_of
from admitd.protocol.types import Consumer, Grouping, Usage

STEPS = 72
MAX_CONSUMERS = 100
_SHAPED = 64  # so many of the heaviest long jobs are drawn by their traces, and the rest at their means

_KEYS = {Grouping.USER: ("owner",), Grouping.TENANT: ("owner", "tenant"), Grouping.NAME: ("owner", "name", "title")}
_TIMES = "id, created, started, ended, waited, memory_seconds"
_SUMS = """count(*), total(memory_seconds) AS weight, max(peak), total(seconds), total(waited), total(cpu),
    total(io_read), total(io_written)"""


def report(
    db: sqlite3.Connection, unstored: Sequence[Job], since: float, now: float, by: Grouping, viewer: int | None
) -> Usage:
    """`unstored` are the executions that the ledger may not have as ended. A `viewer` sees only its own in full."""
    fresh = _fill_extra(db, unstored, since, now)
    firsts = ("SELECT min(created) FROM summaries WHERE created >= ?", "SELECT max(min(created), ?) FROM extra")
    found = [first for query in firsts if (first := db.execute(query, [since]).fetchone()[0]) is not None]
    chart = _Chart(min(min(found, default=since), now - 1), now)
    chart.add_means(db, since)
    for row, job in _heaviest(db, fresh, 2 * chart.step):
        chart.add_shape(row, job, now)
    consumers = _consumers(db, since, _KEYS[by], "1" if viewer is None else f"owner = {viewer:d}")
    if viewer is not None:
        others = _consumers(db, since, _KEYS[Grouping.USER], f"owner != {viewer:d}")
        consumers += (replace(each, cpu_time=None, io_read=None, io_written=None) for each in others)
    consumers = sorted(consumers, key=lambda each: -each.memory_seconds)[:MAX_CONSUMERS]
    return Usage(
        since=chart.start,
        until=now,
        by=by,
        consumers=consumers,
        executions=chart.executions,
        waited=chart.waited,
        memory=[max(round(value), 0) for value in chart.memory.means()],
        waiting=[max(round(value, 3), 0) for value in chart.waiting.means()],
    )


def _fill_extra(db: sqlite3.Connection, unstored: Sequence[Job], since: float, now: float) -> dict[int, Job]:
    """Put in the table `extra` what is not stored as ended, and the part since then of what began earlier."""
    ids = msgspec.json.encode([job.id for job in unstored]).decode()
    query = "SELECT id FROM summaries WHERE id IN (SELECT value FROM json_each(?))"
    stored = {id for (id,) in db.execute(query, [ids])}
    fresh = {job.id: job for job in unstored if job.id not in stored}
    rows = [summary_of(job, now) for job in fresh.values()]
    rows += map(Summary._make, db.execute("SELECT * FROM summaries WHERE created < ?1 AND ended > ?1", [since]))
    db.execute("CREATE TEMP TABLE extra AS SELECT * FROM summaries LIMIT 0")
    parts = (_part_since(row, since) for row in rows if row.ended > since)
    db.executemany(f"INSERT INTO extra VALUES ({', '.join('?' * len(Summary._fields))})", parts)
    return fresh


def _consumers(db: sqlite3.Connection, since: float, keys: tuple[str, ...], owners: str) -> list[Consumer]:
    """The largest groups, and some others. The + makes SQLite read an index in the groups' order, and sort nothing."""
    key, same = ", ".join(keys), " AND ".join(f"{name} IS ?" for name in keys)
    stored = f"SELECT {key}, {_SUMS} FROM summaries WHERE +created >= ? AND {owners}"
    largest = db.execute(f"{stored} GROUP BY {key} ORDER BY weight DESC LIMIT {MAX_CONSUMERS}", [since])
    groups = {row[: len(keys)]: row[len(keys) :] for row in largest}
    for row in db.execute(f"SELECT {key}, {_SUMS} FROM extra WHERE {owners} GROUP BY {key}").fetchall():
        group, sums = row[: len(keys)], row[len(keys) :]
        rest = groups.get(group) or db.execute(f"{stored} AND {same}", [since, *group]).fetchone()[len(keys) :]
        groups[group] = [
            max(own, other or 0) if index == 2 else own + other
            for index, (own, other) in enumerate(zip(sums, rest, strict=True))
        ]
    return [
        Consumer(
            owner=owner,
            label=next(filter(None, labels), None),
            executions=count,
            memory_seconds=weight,
            memory_peak=peak,
            run_time=seconds,
            waited=waited,
            cpu_time=cpu,
            io_read=int(read),
            io_written=int(written),
        )
        for (owner, *labels), (count, weight, peak, seconds, waited, cpu, read, written) in groups.items()
    ]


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


def _heaviest(db: sqlite3.Connection, fresh: dict[int, Job], seconds: float) -> Iterator[tuple[Summary, Job]]:
    """Of those that ran for longer than this."""
    query = f"""
        SELECT * FROM extra WHERE ended - started > ?1
        UNION ALL SELECT * FROM summaries WHERE id IN (SELECT id FROM spans WHERE ended - started > ?1)
        ORDER BY memory_seconds DESC LIMIT {_SHAPED}"""
    for row in map(Summary._make, db.execute(query, [seconds]).fetchall()):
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
        self.start, self.step = start, (end - start) / STEPS
        self.memory, self.waiting = _Level(), _Level()
        self.executions, self.waited = 0, 0.0

    def add_means(self, db: sqlite3.Connection, since: float) -> None:
        """Most executions lie within one step, and need only a sum. The others go into the table `spans`."""
        db.execute(f"CREATE TEMP TABLE spans AS SELECT {_TIMES} FROM summaries LIMIT 0")
        edges = [since, *(max(self.start + step * self.step, since) for step in range(1, STEPS)), inf]
        for step, bounds in enumerate(pairwise(edges)):
            rows = "FROM summaries WHERE created >= ?1 AND created < ?2"
            db.execute(f"INSERT INTO spans SELECT {_TIMES} {rows} AND ended >= ?2", bounds)
            query = f"SELECT count(*), total(waited), total(memory_seconds) {rows} AND ended < ?2"
            count, waited, area = db.execute(query, bounds).fetchone()
            self.executions, self.waited = self.executions + count, self.waited + waited
            self.waiting.change(step, 0, -waited / self.step)
            self.memory.change(step, 0, -area / self.step)
        self._add_spans(db)

    def _add_spans(self, db: sqlite3.Connection) -> None:
        """Each execution waits from `a` to `b`, and holds its mean memory from `b` to `c`."""
        query = f"""
            SELECT CAST(a AS INT) AS i, CAST(b AS INT) AS j, CAST(c AS INT) AS k, count(*), total(waited),
                total(a), total(b), total(area / (c - b)), total(area / (c - b) * b), total(area / (c - b) * c)
            FROM (
                SELECT waited, (created - :start) / :step AS a,
                    (max(min(created + waited, coalesce(started, ended)), created) - :start) / :step AS b,
                    (max(ended, created) - :start) / :step AS c, memory_seconds / :step AS area
                FROM (SELECT * FROM spans UNION ALL SELECT {_TIMES} FROM extra)
            ) GROUP BY i, j, k"""
        values = {"start": self.start, "step": self.step}
        for i, j, k, count, waited, a, b, size, size_b, size_c in db.execute(query, values):
            self.executions, self.waited = self.executions + count, self.waited + waited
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
            moment = max(time - self.start, 0) / self.step
            self.memory.change(int(moment), change, change * moment)
