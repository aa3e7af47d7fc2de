"""Governs the builds that a daemon has left, each in the room that it last had, until they end or a daemon starts.

The rescuer runs it, with the table of stops as its stdout. It kills nothing, and remembers nothing.
"""

import asyncio
import time
from collections import defaultdict

from admitd.core.builds.build import Build
from admitd.core.builds.room import Room
from admitd.core.job.model import Attempt, Holder, Job, Owner
from admitd.core.job.request import Request
from admitd.core.readings import BuildUsage
from admitd.host import processes
from admitd.launch import drivers
from admitd.launch.rescue import rescue
from admitd.launch.tree import Tree

_BUSY_TICK, _CALM_TICK = 0.01, 0.1


class Ward:
    """One build, from its lines in the table."""

    def __init__(self, id: int, facts: dict[str, list[str]], holders: dict[int, int]) -> None:
        size, cores, pause, launcher = facts["room"][0].split()
        roots = [Holder(processes.boot_id(), int(words[1]), int(words[0])) for words in map(str.split, facts["root"])]
        roots.sort(key=lambda root: root.pid == int(launcher))
        request = Request(launcher=roots[-1].pid == int(launcher))
        job = Job(id=id, owner=Owner(0, 0), request=request, attempt=Attempt(holders=roots))
        holders.update((root.pid, id) for root in roots)
        self._room = Room.fixed(int(size), int(cores), float(pause))
        self._names = drivers.names(tuple(facts["driver"]))
        self._build = Build.unremembered(time.monotonic())
        self._tree = Tree(job, holders, lambda tree, event: None)
        self.is_busy = True

    def take_over(self) -> None:
        self._tree.take_over(self._names, guess=False)

    def tend(self) -> bool:
        """Returns whether the build still runs."""
        usage, now = self._tree.sample(self._names), time.monotonic()
        seen, build = usage.build or BuildUsage(), self._build
        build.observe(seen.branches, usage.memory or 0, now)
        if seen.suspended:
            build.skip(now)
        else:
            build.govern(self._room, now)
            self._tree.branches.hold(build.holds(seen), self._room)
        self.is_busy = bool(build.branches) or any(branch.runnable for branch in seen.branches)
        if not self._tree.count:
            self._tree.branches.hold(frozenset())
        return bool(self._tree.count)


async def main() -> None:
    table = rescue()
    table.load(1)
    table.is_deputy = True
    facts: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for line in table.unclaimed:
        if line.startswith("job "):
            _, id, name, value = line.split(" ", 3)
            facts[int(id)][name].append(value)
    holders: dict[int, int] = {}
    wards = [Ward(id, each, holders) for id, each in facts.items() if each["room"] and each["root"]]
    for ward in wards:
        ward.take_over()
    table.release_unclaimed()
    while wards:
        began = time.process_time()
        wards = [ward for ward in wards if ward.tend()]
        tick = _BUSY_TICK if any(ward.is_busy for ward in wards) else _CALM_TICK
        await asyncio.sleep(max(tick, 5 * (time.process_time() - began)))


if __name__ == "__main__":
    asyncio.run(main())
