"""Plays a job mix against the core, with two cores that allocate at a real machine's speed."""

from typing import NamedTuple

from admitd.core.model import Outcome
from admitd.core.quantities import GIB, MIB
from integration.benchmarks.mixes import LINE
from tests.core.world import World

TICK = 0.01
CORE_SPEED = 2 * GIB
START_UP = 0.03


class Result(NamedTuple):
    seconds: float
    peak: int
    pauses: int
    evictions: int


def play(mix, world=None):
    world = world or World(LINE, total=8 * LINE)
    jobs = [world.ask(command=("work", str(index))) for index in range(len(mix))]
    work = {job.id: each for job, each in zip(jobs, mix, strict=True)}
    ran, held, began, peak = dict.fromkeys(work, 0.0), dict.fromkeys(work, 0.0), world.now, 0
    while world.books.jobs:
        assert world.now - began < 600, "the mix is stuck"
        for job in world.granted:
            world.start(job)
        active = [id for id in world.use if id not in world.books.paused]
        growing = [id for id in active if world.use[id] < work[id].mebibytes * MIB and ran[id] >= START_UP]
        for id in active:
            ran[id] += TICK
            size, grow = work[id].mebibytes * MIB, work[id].grow
            if id in growing:
                speed = min(CORE_SPEED * min(2 / len(growing), 1), size / grow if grow else CORE_SPEED)
                world.use[id] = min(world.use[id] + int(speed * TICK), size)
            elif world.use[id] == size:
                held[id] += TICK
        peak = max(peak, sum(world.use.values()))
        world.busy = set(growing)
        world.advance(TICK)
        for job in world.bound:
            if job.verdict or held[job.id] >= work[job.id].hold:
                world.end(job, None if job.verdict else 0)
        world.effects.clear()
    evictions = sum(job.outcome is not Outcome.SUCCEEDED for job in jobs)
    return Result(world.now - began, peak, sum(job.pauses for job in jobs), evictions)
