"""Small and brief commands start at once."""

import pytest

from admitd.core.events.host import Draining, PressureRead
from admitd.core.job.model import State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World


@pytest.fixture
def crowded():
    """The pool is full, a job is paused, the gate is closed, and nothing may pass the first in line."""
    world = World(pause=1e6)
    large = world.run(100 * MIB)
    first = world.ask(GIB)
    world.advance(1)
    world.run(600 * MIB)
    paused = world.run()
    world.end(large)
    world.use[paused.id] = 430 * MIB
    world.advance(40, step=1)
    world.send(PressureRead({"cpu": 100, "memory": 50}))
    assert paused.attempt.paused and first.state is State.WAITING
    assert world.kinds(world.ask(MIB)) == {"pool", "pressure", "queue"}
    return world


@pytest.mark.parametrize(
    "command",
    [("ls",), ("cat", "a"), ("git", "status"), ("bash", "-lc", "cd src && grep -r x . | head"), ("sh", "-c", "true")],
)
def test_everyday_commands_start_at_once_on_a_new_install(crowded, command):
    assert crowded.ask(command=command).state is State.RESERVED


@pytest.mark.parametrize("command", [("make",), ("git", "gc"), ("sh", "-c", "while true; do ls; done"), ()])
def test_others_wait(crowded, command):
    assert crowded.ask(command=command).state is State.WAITING


def test_a_familiar_program_starts_at_once_with_new_arguments():
    world = World()
    world.learn((10, 0.2), command=("lint", "a.py"))
    world.run(GIB)
    assert world.ask(command=("lint", "b.py")).state is State.RESERVED


def test_the_lane_is_bounded_and_its_room_comes_back(crowded):
    jobs = [crowded.ask(command=("ls", str(index))) for index in range(50)]
    assert 4 <= len(crowded.granted) < 50
    assert sum(job.grant.reserved for job in crowded.granted) <= crowded.core.policy.short_lane
    while crowded.granted:
        crowded.end(crowded.start(crowded.granted[0]))
    assert {job.state for job in jobs} == {State.RELEASED}


def test_it_stops_at_a_drain_and_at_a_real_lack_of_memory(crowded):
    crowded.send(Draining(True))
    assert crowded.kinds(crowded.ask(command=("ls",))) == {"draining"}
    crowded.foreign = crowded.total
    crowded.send(Draining(False))
    assert not crowded.granted


@pytest.mark.parametrize(("use", "seconds"), [(200, 0.1), (2, 10)])
def test_one_that_turns_out_large_or_long_leaves_the_lane_and_is_remembered(use, seconds):
    world = World()
    world.run(GIB)
    job = world.run(command=("sort", "big"), use=use * MIB)
    world.advance(seconds)
    assert not job.grant.short_lane and world.core.budget.claimed >= GIB + use * MIB
    world.end(job)
    assert world.ask(command=("sort", "big")).state is State.WAITING
    assert world.ask(command=("sort", "small")).state is State.RESERVED


@pytest.mark.parametrize(
    ("command", "times", "state"),
    [
        (("git", "status"), [2], State.RESERVED),
        (("lint",), [0.1, 0.1, 2], State.RESERVED),
        (("lint",), [2, 2, 0.1], State.WAITING),
        (("git", "status"), [0.1, 0.1, 8], State.WAITING),
    ],
)
def test_one_slow_run_on_a_busy_host_does_not_cost_a_command_the_lane(command, times, state):
    world = World()
    for seconds in times:
        world.learn((5, seconds), command=command)
    world.run(GIB)
    assert world.ask(command=command).state is state
