"""The sums of `usage`, over records with known figures."""

import asyncio
from contextlib import closing

import pytest

from admitd.core.job import endings
from admitd.core.job.model import Attempt, Grant, Job, Owner, State
from admitd.core.job.request import Request
from admitd.core.quantities import GIB
from admitd.ledger import usage
from admitd.ledger.store import Ledger
from admitd.protocol.types import Grouping

START = 1_900_000_000
NOW = 7200  # so that each step of the chart is 100 s


def job(id, created, started, ended, trace=(GIB,), uid=1000, **request):
    created, started, ended = (None if time is None else START + time for time in (created, started, ended))
    attempt = Attempt(queued=created, started=started, ended=ended)
    if started:
        attempt.trace, attempt.peak, attempt.cpu, attempt.io_written = list(trace), max(trace), 100, 4096
    state = State.RELEASED if ended else State.ALLOCATED if started else State.WAITING
    owner, request = Owner(uid, uid), Request(command=("make", "all"), **request)
    return Job(
        id=id, owner=owner, request=request, attempt=attempt, grant=Grant(time=started), created=created, state=state
    )


@pytest.fixture
def report(tmp_path):
    async def ask(stored, unstored, by, viewer):
        with closing(Ledger(str(tmp_path / "ledger.db"))) as ledger:
            for each in stored:
                ledger.save(each)
            await ledger.writer.flush()
            return await ledger.scan(lambda db: usage.report(db, unstored, START, START + NOW, by, viewer))

    return lambda stored, unstored=(), by=Grouping.NAME, viewer=None: asyncio.run(ask(stored, unstored, by, viewer))


def test_each_execution_counts_once_and_only_within_the_period(report):
    before, across = job(1, -900, -800, -1, name="before"), job(2, -2000, -1000, 1000, name="across")
    brief, shaped = job(3, 2000, 2010, 2020), job(4, 3000, 3500, 4500, trace=(GIB, 3 * GIB), name="shaped")
    live, waiting = job(5, 7000, 7000, None, name="live"), job(6, 7100, None, None, name="live")
    found = report([before, across, brief, shaped, live], [shaped, live, waiting])
    assert [(each.label, each.executions, each.run_time, each.waited, each.cpu_time) for each in found.consumers] == [
        ("shaped", 1, 1000, 500, 100),
        ("across", 1, 1000, 0, 50),
        ("live", 2, 200, 100, 100),
        ("make all", 1, 10, 10, 100),
    ]
    assert [each.memory_seconds / GIB for each in found.consumers] == [2000, 1000, 200, 10]
    memory = [1] * 10 + [0] * 10 + [0.1] + [0] * 14 + [1] * 5 + [3] * 5 + [0] * 25 + [1] * 2
    assert [size / GIB for size in found.memory] == pytest.approx(memory, abs=1e-6)
    assert found.waiting == [0] * 20 + [0.1] + [0] * 9 + [1] * 5 + [0] * 36 + [1]
    assert (found.executions, found.waited) == (5, 610)


@pytest.mark.parametrize("by", list(Grouping))
def test_of_another_user_only_times_and_sizes_are_told(report, by):
    jobs = [job(id, 0, 0, 100, uid=uid, name=f"n{id}", tenant=f"t{id}") for id, uid in ((1, 7), (2, 7), (3, 8))]
    other, own = report(jobs, by=by, viewer=8).consumers
    assert (other.owner, other.executions, other.run_time) == (7, 2, 200)
    assert (other.label, other.cpu_time, other.io_read, other.io_written) == (None,) * 4
    assert (own.label, own.io_written) == ({"user": None, "tenant": "t3", "name": "n3"}[by], 4096)


def test_an_attempt_that_was_retried_still_counts(report):
    retried = job(1, 0, 10, 110)
    endings.reset(retried, START + 110)
    later = job(1, 110, 130, 330)
    retried.grant, retried.attempt = later.grant, later.attempt
    (found,) = report([retried]).consumers
    assert (found.run_time, found.waited, found.cpu_time, found.memory_seconds) == (300, 30, 200, 300 * GIB)


def test_a_live_job_is_added_to_its_group_however_small_that_was(report):
    stored = [job(id, 0, 0, id, name=f"n{id}") for id in range(1, 151)]
    found = report(stored, [job(151, 7000, 7000, None, name="n1")])
    assert (found.executions, len(found.consumers)) == (151, usage.MAX_CONSUMERS)
    assert [(each.label, each.executions, each.run_time) for each in found.consumers[:2]] == [
        ("n1", 2, 201),
        ("n150", 1, 150),
    ]
