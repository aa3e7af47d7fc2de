"""Quotas hold for admission and for growth, and only those who share one pay for it."""

import pytest

from admitd.core.errors import NeverFits
from admitd.core.events.requests import Requeued
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World

QUOTA = 400 * MIB


@pytest.fixture
def world():
    return World(quotas={"user": QUOTA, "tenant": QUOTA // 2})


def grow(world, peaks, hold=5, step=4 * MIB):
    """Each job grows to its peak, works there for `hold` seconds and ends. Returns the most that they used together."""
    most, left, began = 0, dict.fromkeys(peaks, hold), world.now
    world.busy |= set(peaks)
    while jobs := [world.core.jobs[id] for id in peaks if id in world.core.jobs]:
        assert world.now - began < 600
        for job in jobs:
            if job.state is State.RESERVED:
                world.start(job)
            elif job.attempt.verdict or left[job.id] <= 0:
                world.end(job, 137 if job.attempt.verdict else 0)
            elif job.state is State.ALLOCATED and job.attempt.paused is None:
                world.use[job.id] = min(world.use[job.id] + step, peaks[job.id])
                left[job.id] -= 0.1 * (world.use[job.id] == peaks[job.id])
        most = max(most, sum(world.use.get(id, 0) for id in peaks))
        world.advance(0.1)
    return most


def test_a_request_above_a_quota_is_refused_with_the_figures(world):
    with pytest.raises(NeverFits, match="401M of memory can never fit the user quota of 400M"):
        world.ask(401 * MIB)
    with pytest.raises(NeverFits, match="the tenant quota of 200M for 'ci'"):
        world.ask(201 * MIB, tenant="ci")


def test_a_request_waits_for_its_own_quota_and_holds_up_nobody_else(world):
    first = world.run(150 * MIB, tenant="a", uid=1)
    second = world.ask(150 * MIB, tenant="a", uid=1)
    (blocker,) = world.blockers(second)
    assert blocker.kind == "quota"
    assert blocker.message == "needs 150M of memory, and 50M of the tenant quota of 200M for 'a' is left"
    world.advance(100, step=10)
    assert world.ask(150 * MIB, tenant="b", uid=1).state is State.RESERVED
    assert world.ask(150 * MIB, tenant="a", uid=2).state is State.RESERVED
    assert world.kinds(world.ask(150 * MIB, uid=1)) == {"quota"}
    world.end(first)
    assert second.state is State.RESERVED


def test_a_guess_above_the_quota_is_cut_to_it_and_short_commands_pass_a_full_quota():
    world = World(16 * GIB, quotas={"user": QUOTA})
    assert world.run(command=("work",)).grant.reserved == QUOTA
    assert world.ask(command=("ls",)).state is State.RESERVED


def test_a_nested_job_shares_its_parents_part_of_the_quota(world):
    parent = world.run(QUOTA, use=10 * MIB)
    assert world.run(300 * MIB, parent=parent, detached=False).state is State.ALLOCATED


def test_a_job_that_outgrows_its_quota_is_paused_and_then_stopped_with_that_reason(world):
    job, other = world.run(uid=1), world.run(uid=2, use=300 * MIB)
    while job.attempt.paused is None:
        world.use[job.id] += 4 * MIB
        world.advance(0.01)
        assert job.grant.reserved <= QUOTA
    assert world.use[job.id] == QUOTA + 4 * MIB
    (blocker,) = world.blockers(job)
    assert (blocker.kind, blocker.message) == ("quota", "needs over 404M, and the user quota of 400M leaves it 400M")
    assert world.ask(200 * MIB, uid=3).state is State.RESERVED
    world.advance(59, step=1)
    assert job.attempt.verdict is None
    world.advance(2, step=1)
    assert job.attempt.verdict.outcome is Outcome.MEMORY_LIMIT
    assert "stopped at the user quota of 400M, using 404M, after a pause of 1m" in job.attempt.verdict.reason
    assert (other.pauses, other.attempt.verdict) == (0, None)


def test_a_burst_past_a_quota_and_the_pool_costs_no_other_users_job(world):
    job = world.run(uid=1, use=100 * MIB)
    world.advance(1000, step=10)  # so that the other job would be the cheaper loss
    other = world.run(uid=2, use=350 * MIB)
    world.sample()
    world.use[job.id] = 950 * MIB
    world.advance(1, step=0.1)
    assert "stopped at the user quota of 400M, using 950M" in job.attempt.verdict.reason
    assert (other.pauses, other.attempt.verdict) == (0, None)


@pytest.mark.parametrize("peak", [120, 200, 230])
def test_jobs_that_each_fit_the_quota_all_finish_inside_it(world, peak):
    for _ in range(2):  # unknown, and then learned
        jobs = [world.ask(command=("work", str(index))) for index in range(5)]
        assert grow(world, {job.id: peak * MIB for job in jobs}) <= QUOTA + 5 * 4 * MIB
        assert [job.attempt.outcome for job in jobs] == [Outcome.SUCCEEDED] * 5
    assert not any(job.pauses for job in jobs)


def test_of_jobs_that_block_each_other_at_a_quota_only_one_is_lost(world):
    jobs = [world.run(use=190 * MIB, name=name) for name in "ab"]
    world.advance(20, step=1)
    world.use |= {job.id: 210 * MIB for job in jobs}
    grow(world, {job.id: 380 * MIB for job in jobs})
    assert [job.attempt.outcome for job in jobs] == [Outcome.SUCCEEDED, Outcome.EVICTED]
    assert "at the user quota of 400M" in jobs[1].attempt.verdict.reason


def test_raising_a_quota_resumes_a_job_that_it_paused(world):
    job = world.run(use=450 * MIB)
    world.sample()
    assert world.kinds(job) == {"quota"}
    world.configure(quotas={"user": 2 * QUOTA})
    world.sample()
    assert job.attempt.paused is None


@pytest.mark.parametrize("before", [{}, {"user": QUOTA}])
def test_a_reload_that_lowers_a_quota_harms_no_running_job(before):
    world = World(quotas=before)
    job, fixed = world.run(), world.run(150 * MIB, use=100 * MIB)
    world.configure(quotas={"user": 100 * MIB})
    assert world.kinds(world.ask(50 * MIB)) == {"quota"}
    grow(world, {job.id: 200 * MIB})
    assert (job.attempt.outcome, job.pauses, fixed.attempt.verdict) == (Outcome.SUCCEEDED, 0, None)


def test_a_retry_asks_for_no_more_than_the_quota(world):
    job = world.run(300 * MIB, use=310 * MIB, retry=3)
    world.sample()
    world.end(job, 137)
    assert (job.state, job.fixed) == (State.RESERVED, QUOTA)


def test_a_request_that_is_put_back_above_a_lowered_quota_is_refused(world):
    job = world.ask(300 * MIB)
    world.configure(quotas={"user": 100 * MIB})
    world.send(Requeued(job, "a breaker opened"))
    world.advance(1)
    assert job.attempt.outcome is Outcome.REFUSED
