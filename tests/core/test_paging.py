"""With swap, jobs that do not fit together take turns, and only one that cannot fit at all is evicted."""

from collections import Counter
from typing import NamedTuple

import pytest

from admitd.core.effects import PageOut, Resume
from admitd.core.job.model import Outcome
from admitd.core.quantities import MIB
from tests.core.world import World


class Work(NamedTuple):
    arrives: float
    mebibytes: int
    seconds: float
    busy: bool = True  # an idle job leaves its pages in swap when it is resumed


def play(world, *works):
    """Returns how each job ended, and how long it was paused."""
    world.has_swap = True
    began, jobs, done, paused, paged = world.now, {}, Counter(), Counter(), set()
    while len(jobs) < len(works) or any(job.id in world.core.jobs for job in jobs.values()):
        assert world.now - began < 2 * sum(work.arrives + work.seconds for work in works) + 300, "they never end"
        for index, work in enumerate(works):
            if index not in jobs and work.arrives <= world.now - began:
                jobs[index] = world.ask(command=(f"program{index}",))
        for job in world.granted:
            world.start(job)
        live = [(job, works[index]) for index, job in jobs.items() if job.id in world.use]
        growing = any(not job.attempt.paused and world.use[job.id] < work.mebibytes * MIB for job, work in live)
        step = 0.02 if growing or any(world.swapped.get(id, 0) < world.use.get(id, 0) for id in paged) else 1
        world.busy = {job.id for job, work in live if work.busy and not job.attempt.paused}
        for job, work in live:
            if job.attempt.verdict or done[job.id] > work.seconds:
                world.end(job, 137 if job.attempt.verdict else 0)
            elif job.attempt.paused:
                paused[job.id] += step
                if job.id in paged:
                    world.swapped[job.id] = min(world.swapped.get(job.id, 0) + 20 * MIB, world.use[job.id])
            else:
                done[job.id] += step
                world.use[job.id] = min(world.use[job.id] + 8 * MIB, work.mebibytes * MIB)
                if work.busy:
                    world.swapped.pop(job.id, None)
        world.advance(step)
        for effect in world.effects:
            if isinstance(effect, PageOut):
                paged.add(effect.job.id)
            elif isinstance(effect, Resume):
                paged.discard(effect.job.id)
        world.effects.clear()
    return [jobs[index].attempt.outcome for index in sorted(jobs)], [paused[jobs[index].id] for index in sorted(jobs)]


def test_an_idle_server_stays_in_swap_and_costs_a_busy_job_nothing():
    outcomes, (server, build) = play(World(), Work(0, 400, 1000, busy=False), Work(100, 800, 600))
    assert outcomes == [Outcome.SUCCEEDED] * 2
    assert 0 < server < 65 and build == 0


@pytest.mark.parametrize(
    "works",
    [
        [Work(0, 700, 600), Work(0, 700, 600)],
        [Work(0, 700, 100), Work(5, 500, 600)],
        [Work(0, 900, 600, busy=False), Work(0, 300, 600)],
        [Work(200, 700, 600), Work(100, 700, 100), Work(5, 900, 100), Work(100, 900, 600)],
    ],
)
def test_jobs_that_do_not_fit_together_all_finish(works):
    assert play(World(), *works)[0] == [Outcome.SUCCEEDED] * len(works)


def test_jobs_that_cannot_fit_beside_a_fixed_one_are_not_paged_in_and_out_for_good():
    world = World()
    fixed = world.run(600 * MIB, use=500 * MIB)
    assert play(world, Work(0, 700, 100), Work(0, 700, 100))[0] == [Outcome.EVICTED] * 2
    assert not fixed.attempt.verdict
