"""Parallel builds on the simulated clock: compilers that share the cores, and grow with the CPU time that they get."""

from collections import deque
from itertools import count

from admitd.core.effects import Hold, KillBranch, Pause, Resume
from admitd.core.events.host import Sampled
from admitd.core.job.model import State
from admitd.core.quantities import MIB
from admitd.core.readings import BranchUsage, BuildUsage, Usage

TICK = 0.02
STARTS_PER_TICK = 4
_pids = count(100)


class Make:
    """`steps` are (mebibytes, seconds of CPU time)."""

    def __init__(self, world, steps, memory=None, jobs=1000, **request):
        self.job = world.ask(memory, **{"command": ("make",), "cwd": "/project"} | request)
        self.pid, self.todo, self.jobs = next(_pids), deque(steps), jobs
        self.live = {}  # by pid: its step, and the CPU time that it has had
        self.held, self.is_paused = frozenset(), False

    @property
    def runnable(self):
        return [] if self.is_paused else [pid for pid in self.live if pid not in self.held]

    def advance(self, share):
        for pid in self.runnable:
            step, cpu = self.live[pid]
            self.live[pid] = step, cpu + TICK * share
            if cpu >= step[1]:
                del self.live[pid]
        for _ in range(0 if self.is_paused or self.pid in self.held else STARTS_PER_TICK):
            if self.todo and len(self.live) < self.jobs:
                self.live[next(_pids)] = self.todo.popleft(), 0

    def usage(self):
        branches = tuple(
            BranchUsage(
                pid, int((1 + (size - 1) * min(cpu / seconds, 1) ** 0.7) * MIB), cpu, "cc", pid in self.runnable
            )
            for pid, ((size, seconds), cpu) in self.live.items()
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
        sample()
        peak = max(peak, sum(world.use.values()))
        for make in running:
            assert not make.job.attempt.verdict, make.job.attempt.verdict
            if not (make.todo or make.live):
                left.remove(make)
                world.end(make.job)
    return world.now - began, peak
