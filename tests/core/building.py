"""Parallel builds on the simulated clock: compilers that share the cores, and grow with the CPU time that they get."""

import json
from bisect import bisect_left
from itertools import count, islice
from math import inf
from pathlib import Path
from typing import NamedTuple

from admitd.core.effects import Hold, KillBranch, Pause, Resume
from admitd.core.events.host import Sampled
from admitd.core.job.model import State
from admitd.core.quantities import MIB
from admitd.core.readings import BranchUsage, BuildUsage, Usage

TICK = 0.02
STARTS_PER_TICK = 10
_pids = count(100)


class Step(NamedTuple):
    program: str
    after: list[int]  # the places of the steps that must end before it starts
    curve: list[tuple[float, float]]  # its mebibytes by CPU time, to its end

    def use(self, cpu):
        points = [(0, 0.5), *self.curve]
        at = min(bisect_left(points, (cpu, inf)), len(points) - 1)
        (began, low), (ended, high) = points[at - 1 : at + 1]
        return int((low + (high - low) * min((cpu - began) / (ended - began), 1)) * MIB)


def compiler(mebibytes, seconds):
    return Step("cc", [], [(seconds * share, mebibytes * share**0.7) for share in (0.1, 0.25, 0.5, 1)])


def recorded(project):
    """The steps of a real build with gcc 12 or rustc, as sampled from /proc."""
    steps = json.loads(Path(__file__).with_name("compilers.json").read_text())[project]
    return [Step(program, after, [*map(tuple, curve)]) for program, after, curve in steps]


class Make:
    """Each of `steps` is a Step, or the mebibytes and seconds of a compiler."""

    def __init__(self, world, steps, memory=None, jobs=1000, **request):
        self.job = world.ask(memory, **{"command": ("make",), "cwd": "/project"} | request)
        self.steps = [step if isinstance(step, Step) else compiler(*step) for step in steps]
        self.pid, self.todo, self.done, self.jobs = next(_pids), [*range(len(steps))], set(), jobs
        self.live = {}  # by pid: the place of its step, and the CPU time that it has had
        self.held, self.is_paused = frozenset(), False
        self.overrun = 0  # the most by which it has passed its reservation, where a kernel limit would have killed it

    @property
    def runnable(self):
        return [] if self.is_paused else [pid for pid in self.live if pid not in self.held]

    def advance(self, share):
        for pid in self.runnable:
            place, cpu = self.live[pid]
            self.live[pid] = place, cpu + TICK * share
            if cpu + TICK * share >= self.steps[place].curve[-1][0]:
                self.done.add(self.live.pop(pid)[0])
        ready = (place for place in self.todo if self.done.issuperset(self.steps[place].after))
        starts = 0 if self.is_paused or self.pid in self.held else min(STARTS_PER_TICK, self.jobs - len(self.live))
        for place in list(islice(ready, starts)):
            self.todo.remove(place)
            self.live[next(_pids)] = place, 0

    def usage(self):
        branches = tuple(
            BranchUsage(pid, step.use(cpu), cpu, step.program, pid not in self.held, command=place + 1)
            for pid, (place, cpu) in self.live.items()
            for step in [self.steps[place]]
        )
        cpu = sum(branch.cpu for branch in branches)
        return Usage(MIB + sum(branch.memory for branch in branches), cpu, build=BuildUsage(branches, (self.pid,)))

    def obey(self, effect):
        match effect:
            case Hold(self.job):
                self.held = effect.pids
            case KillBranch(self.job):
                del self.live[effect.pid]
            case Pause(self.job) | Resume(self.job):
                self.is_paused = isinstance(effect, Pause)


def play(world, *makes):
    """Run them to their ends. Returns the seconds, and the most that they used together."""
    began, peak, left = world.now, 0, list(makes)

    def sample():
        samples = {id: Usage(use) for id, use in world.use.items()}
        samples |= {make.job.id: make.usage() for make in left if make.job.id in samples}
        world.use = {id: usage.memory for id, usage in samples.items()}
        world.effects += (effects := world.core.handle(Sampled(samples, world.available), world.now))
        for effect in effects:
            for make in left:
                make.obey(effect)

    world.sample = sample
    while left:
        assert world.now < began + 600, "the builds do not end"
        world.now += TICK
        for make in left:
            if make.job.state is State.RESERVED:
                world.start(make.job)
        running = [make for make in left if make.job.state is State.ALLOCATED]
        share = min(world.core.policy.cores / max(sum(len(make.runnable) for make in running), 1), 1)
        for make in running:
            make.advance(share)
            make.overrun = max(make.overrun, make.usage().memory - make.job.grant.reserved)
        sample()
        peak = max(peak, sum(world.use.values()))
        for make in running:
            assert not make.job.attempt.verdict, make.job.attempt.verdict
            if not (make.todo or make.live):
                left.remove(make)
                world.end(make.job)
    return world.now - began, peak
