"""Pausing by hand, and changing a priority."""

import msgspec
import pytest

from admitd.core.effects import PageOut, Pause, Resume
from admitd.core.errors import WrongState
from admitd.core.events.controls import Reprioritised, Suspended
from admitd.core.events.jobs import Signalled
from admitd.core.events.requests import Adopted
from admitd.core.job import accounting
from admitd.core.job.model import Job, Outcome, State, Verdict
from admitd.core.quantities import GIB, MIB
from tests.core.world import World


def pause(world, job, undo=False):
    world.send(Suspended(job, "its owner", undo))


def count(world, kind, job):
    return sum(isinstance(effect, kind) and effect.job is job for effect in world.effects)


@pytest.mark.parametrize("asked", [{}, {"memory": 200 * MIB}, {"command": ("ls",)}])
def test_only_a_person_ends_a_pause_by_hand(asked):
    world = World()
    job = world.run(use=10 * MIB, timeout=60, **asked)
    world.advance(0.1)
    pause(world, job)
    pause(world, job)
    world.advance(86400, step=600)
    assert (count(world, Pause, job), count(world, Resume, job), job.attempt.verdict) == (1, 0, None)
    assert world.kinds(job) == {"suspended"} and world.core.paused == [job] and not job.grant.short_lane
    pause(world, job, undo=True)
    world.advance(50, step=1)
    assert count(world, Resume, job) == 1 and accounting.run_time(job, world.now) == pytest.approx(50.1)
    world.advance(11, step=1)
    assert job.attempt.verdict.outcome is Outcome.DEADLINE_EXCEEDED


def test_a_job_that_was_paused_for_memory_is_not_resumed_when_room_returns():
    world = World()
    other, job = world.run(600 * MIB, use=500 * MIB), world.run(use=10 * MIB)
    world.use[job.id] = 430 * MIB
    world.sample()
    assert job.attempt.paused
    with pytest.raises(WrongState, match="lack of memory"):
        pause(world, job, undo=True)
    pause(world, job)
    world.end(other)
    world.advance(3600, step=10)
    assert not count(world, Resume, job)
    pause(world, job, undo=True)
    world.advance(1)
    assert job.attempt.paused is None and job.grant.reserved >= 430 * MIB


def test_no_room_is_kept_for_it_and_nobody_waits_for_its_end():
    world = World()
    world.learn((100, 100), (900, 20), name="late peak")
    world.learn((700, 600), name="large")
    job = world.run(use=100 * MIB, name="late peak")
    world.advance(1)
    other = world.ask(name="large")
    world.advance(1)
    assert other.state is State.WAITING
    pause(world, job)
    world.advance(1)
    assert other.state is State.RESERVED


def test_it_is_paged_out_before_anything_is_evicted_and_stays_paused():
    world = World()
    world.has_swap = True
    job, other = world.run(use=500 * MIB), None
    world.advance(1)
    pause(world, job)
    other = world.run(use=10 * MIB)
    world.advance(100, step=1)
    world.use[other.id] = 800 * MIB
    world.sample()
    assert count(world, PageOut, job) == 1
    world.swapped[job.id] = 500 * MIB
    world.advance(100, step=1)
    world.end(other)
    world.advance(100, step=1)
    assert not count(world, Resume, job) and not (job.attempt.verdict or other.attempt.verdict)
    pause(world, job, undo=True)
    world.advance(1)
    assert count(world, Resume, job) == 1


def test_it_outlasts_a_restart_and_a_signal_but_not_a_stop():
    old, world = World(), World()
    job = old.run(use=10 * MIB)
    pause(old, job)
    job = msgspec.json.decode(msgspec.json.encode(job), type=Job)
    world.use[job.id] = 10 * MIB
    world.send(Adopted([job]))
    world.advance(600, step=10)
    assert world.core.paused == [job]
    world.send(Signalled(job, 5))
    world.advance(4, step=1)
    assert not world.core.paused
    world.advance(2, step=1)
    assert world.core.paused == [job]
    world.stop(job, Verdict(Outcome.STOPPED, "by its owner"))
    world.advance(10, step=1)
    assert not world.core.paused
    with pytest.raises(WrongState, match="ending"):
        pause(world, job)


def test_nested_jobs_are_paused_with_their_parent_unless_they_are_detached():
    world = World()
    parent = world.run(100 * MIB)
    nested = world.run(50 * MIB, parent=parent, detached=False)
    world.run(50 * MIB, parent=parent)
    pause(world, parent)
    assert world.core.paused == [parent, nested]
    pause(world, parent, undo=True)
    assert not world.core.paused


def test_a_new_priority_reorders_the_queue():
    world = World()
    running, first, second = world.run(GIB), world.ask(GIB), world.ask(GIB)
    world.send(Reprioritised(second, 5))
    assert [world.core.position(job) for job in (second, first)] == [1, 2]
    with pytest.raises(WrongState, match="only orders requests that wait"):
        world.send(Reprioritised(running, 5))
    with pytest.raises(WrongState, match="only a running job"):
        pause(world, first)
    world.end(running)
    assert world.granted == [second]
