"""What a failed sample means, and what sampling costs while jobs wait or are paused."""

import pytest

from admitd.core.door import FASTEST_SAMPLE
from admitd.core.events.host import Sampled
from admitd.core.events.requests import Requested
from admitd.core.job.model import State
from admitd.core.quantities import GIB, MIB
from admitd.core.readings import Usage
from admitd.core.resources.base import Resource
from tests.core.building import Make, play
from tests.core.world import World


def test_a_job_that_cannot_be_read_keeps_its_room():
    world = World()
    job = world.run(use=800 * MIB)
    world.advance(30, step=1)
    waiting = world.ask(700 * MIB)
    world.send(Sampled({job.id: Usage(None)}, world.available))
    assert waiting.state is State.WAITING and job.grant.reserved > 800 * MIB


def test_a_long_pause_does_not_keep_sampling_at_its_fastest():
    world = World()
    world.run(600 * MIB, use=500 * MIB)
    job = world.run(use=430 * MIB)
    world.advance(10, step=1)
    assert job.attempt.paused
    pace = world.core.pace(world.now)
    assert not pace.is_due(0.05, 0.001, 0)
    assert pace.is_due(0.01, 0.001, -20 * MIB) and pace.is_due(0.3, 0.001, 0)


@pytest.mark.parametrize(
    ("pool", "memory", "is_quick"), [(32 * GIB, None, False), (4 * GIB, None, True), (32 * GIB, GIB, True)]
)
def test_a_job_that_grows_is_sampled_quickly_only_while_it_is_young_or_could_soon_reach_a_limit(pool, memory, is_quick):
    world = World(pool=pool)
    job = world.run(memory, use=10 * MIB)
    assert world.core.pace(world.now).tick == FASTEST_SAMPLE
    for _ in range(20):
        world.use[job.id] += 10 * MIB
        world.advance(0.1)
    pace = world.core.pace(world.now)
    assert (pace.tick == FASTEST_SAMPLE, pace.is_due(0.02, 0.001, 10 * MIB)) == (is_quick, is_quick)
    assert pace.is_due(0.1, 0.001, 10 * MIB)


def test_a_tight_build_is_sampled_before_it_can_fill_its_room_and_not_at_every_look():
    world, line, seen = World(pool=16 * GIB), 400 * MIB, []

    class Watched(Make):
        def advance(self, share):
            if self.held:
                seen.append((world.core.pace(world.now), line - world.use[self.job.id]))
            super().advance(share)

    play(world, Watched(world, [(120, 1.0)] * 12, line))
    assert len(seen) > 100
    assert all(pace.tick == FASTEST_SAMPLE and pace.is_due(0.002, 0.001, free) for pace, free in seen)
    assert all(pace.is_due(0.05, 0.001, 0) for pace, _ in seen)
    assert sum(pace.is_due(0.015, 0.001, 6 * MIB) for pace, _ in seen) < len(seen) / 2


def test_a_sample_looks_at_few_requests_however_many_programs_wait():
    looks = []

    class Spy(Resource):
        def demand(self, job):
            return {}

        def shortfalls(self, jobs, now):
            looks.append(jobs[0])
            return []

    world = World(resources=[Spy])
    holder = world.run(GIB, use=900 * MIB)
    world.send(*(Requested([world.draft(command=(f"./case{number}",))]) for number in range(1000)))
    looks.clear()
    world.sample()
    assert 0 < len(looks) < 100
    assert world.ask(command=("ls",)).state is State.RESERVED
    world.end(holder)
    assert len(world.granted) > 2


def test_a_short_command_does_not_wait_behind_a_long_one_of_the_same_program():
    world = World()
    world.run(GIB, use=900 * MIB)
    assert world.ask(command=("git", "gc")).state is State.WAITING
    assert world.ask(command=("git", "status")).state is State.RESERVED
