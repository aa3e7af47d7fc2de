"""What the rules do with the processes that a command leaves running."""

from admitd.core.effects import Relimit
from admitd.core.events.jobs import LeftRunning, Reported
from admitd.core.events.requests import Awaited
from admitd.core.job import lifecycle
from admitd.core.job.model import Outcome, State, Verdict
from admitd.core.quantities import GIB, MIB
from tests.core.world import World

STOPPED = Verdict(Outcome.STOPPED, "stopped by its owner")


def leave(world, job, use, exit_code=0):
    world.use[job.id] = use
    world.send(Reported(job, exit_code), LeftRunning(job, use, "server (pid 1)"))
    return job


def test_they_give_up_the_reservation_the_slot_the_limit_and_the_time_limits():
    world = World(max_running=1)
    job = world.run(GIB, use=500 * MIB, timeout=5, deadline=5)
    following = world.ask(900 * MIB)
    leave(world, job, 10 * MIB)
    assert (job.state, job.attempt.outcome, job.grant.reserved) == (State.ALLOCATED, Outcome.SUCCEEDED, 10 * MIB)
    assert following.state is State.RESERVED and Relimit(job) in world.effects
    world.advance(10)
    assert job.attempt.verdict is None


def test_their_reservation_follows_their_use_both_ways():
    world = World()
    job = leave(world, world.run(50 * MIB), MIB)
    for use in (600 * MIB, 2 * MIB):
        world.use[job.id] = use
        world.advance(0.1)
        assert (job.grant.reserved, world.core.budget.claimed, job.attempt.verdict) == (use, use, None)
    assert "2M is held by leftover processes" in world.blockers(world.ask(GIB))[0].message


def test_a_small_drift_in_a_full_pool_is_no_reason_to_pause_them():
    world = World()
    job = leave(world, world.run(), 24 * MIB)
    world.run(1000 * MIB)
    world.use[job.id] += MIB
    world.advance(120, step=1)
    assert (job.pauses, job.attempt.verdict) == (0, None)


def test_they_are_evicted_before_a_fixed_job_suffers_and_the_result_stands():
    world = World()
    job = leave(world, world.run(100 * MIB), MIB)
    fixed = world.run(900 * MIB, use=800 * MIB)
    world.use[job.id] = 700 * MIB
    world.advance(1)
    assert (job.attempt.verdict.outcome, fixed.attempt.verdict) == (Outcome.EVICTED, None)
    assert "at a peak of 700M" in job.attempt.verdict.reason
    world.end(job)
    assert (job.state, job.attempt.outcome, lifecycle.exit_status(job)) == (State.RELEASED, Outcome.SUCCEEDED, 0)
    assert world.core.budget.claimed == 900 * MIB
    assert "leftover" not in world.blockers(world.ask(GIB))[0].message


def test_the_size_that_is_learned_is_the_commands():
    world = World()
    job = world.run(command=("build",), use=100 * MIB)
    world.advance(1)
    leave(world, job, MIB)
    learned = world.ask(command=("build",)).grant.reserved
    world.use[job.id] = 500 * MIB
    world.advance(1)
    world.end(job)
    assert 100 * MIB < learned == world.ask(command=("build",)).grant.reserved < 200 * MIB


def test_a_host_with_only_leftovers_is_idle():
    world = World()
    leave(world, world.run(), 990 * MIB)
    job = world.ask()
    world.advance(1)
    assert job.state is State.RESERVED


def test_nested_jobs_become_top_level_when_their_parent_leaves_them():
    world = World()
    parent = world.run(500 * MIB, use=MIB)
    world.advance(0.1)
    child = world.run(200 * MIB, parent=parent, detached=False)
    leave(world, parent, MIB)
    assert (child.parent, child.grant.loans, child.attempt.verdict) == (None, {}, None)
    world.end(child)
    world.end(parent)
    assert (world.core.budget.claimed, world.core.jobs) == (0, {})


def test_a_stopped_parent_takes_nested_leftovers_with_it_but_not_a_detached_job():
    world = World()
    parent = world.run(100 * MIB)
    nested = leave(world, world.run(100 * MIB, parent=parent, detached=False), MIB)
    detached = world.run(100 * MIB, parent=parent)
    world.stop(parent, STOPPED)
    world.end(parent)
    assert nested.attempt.verdict and (detached.attempt.verdict, detached.parent) == (None, None)


def test_a_detached_job_waits_for_its_parents_room_unless_the_parent_waits_for_it():
    world = World()
    parent = world.run(900 * MIB, use=800 * MIB)
    patient, awaited = (world.ask(900 * MIB, parent=parent, priority=each) for each in (0, 1))
    world.send(Awaited(awaited, 1))
    world.advance(100, step=1)
    assert (patient.state, awaited.attempt.outcome) == (State.WAITING, Outcome.REFUSED)
    world.end(parent)
    assert patient.state is State.RESERVED
