"""The memory of a set of processes, where no cgroup gives the figure."""

import os
import time
from collections import defaultdict

from admitd.core.quantities import MIB
from admitd.host import processes
from admitd.host.processes import Stat

_WORTH_SPLITTING = 2 * MIB
_JUST_FORKED = 0.25  # its parent may not yet sleep in vfork. Later, a plain fork of the same size counts
_PAGE = os.sysconf("SC_PAGE_SIZE")


def _borrowers(tree: dict[int, Stat]) -> set[int]:
    """Those between vfork and exec. Each shows its parent's memory as its own, and smaps does not split that."""
    found, alike = set(), defaultdict(set)
    for stat in tree.values():
        if stat.forked and (parent := tree.get(stat.ppid)):
            pages, parents_pages = stat.footprint[1], parent.footprint[1]
            if stat.footprint == parent.footprint and processes.age(stat) < _JUST_FORKED:
                found.add(stat.pid)
            elif pages * _PAGE > _WORTH_SPLITTING and abs(pages - parents_pages) < pages / 4:
                alike[parent].add(stat.pid)  # the parent's threads may have changed it between the two reads
    return found.union(*(pids & processes.awaited_children(parent) for parent, pids in alike.items()))


class Meter:
    """Resident sizes are cheap, but count a shared page in each process. smaps splits it, at 10 ms a GiB.

    So smaps is read only for processes that can share pages, and what it took off is remembered for a while.
    """

    def __init__(self) -> None:
        self._sharing: dict[int, int] = {}  # their resident sizes, when the excess was measured
        self._excess = 0
        self._valid_until = 0.0

    def forget(self) -> None:
        self._valid_until = 0

    def read(self, tree: dict[int, Stat]) -> int | None:
        """None if there are processes and none can be read."""
        forked = {pid for stat in tree.values() if stat.forked for pid in (stat.pid, stat.ppid)}
        total, readable, sharing = 0, not tree, {}
        borrowers = _borrowers(tree)
        for stat in tree.values():
            if stat.pid not in borrowers and (resident := processes.resident(stat.pid)):
                total, readable = total + sum(resident), True
                if len(tree) > 1 and (sum(resident) if stat.pid in forked else resident[1]) > _WORTH_SPLITTING:
                    sharing[stat.pid] = sum(resident)
        if sharing.keys() != self._sharing.keys() or (sharing and time.monotonic() > self._valid_until):
            self._measure(sharing)
        return max(total - self._excess, 0) if readable else None

    def _measure(self, sharing: dict[int, int]) -> None:
        began = time.monotonic()
        self._sharing = sharing
        self._excess = sum(max(size - sum(processes.proportional(pid) or (0,)), 0) for pid, size in sharing.items())
        self._valid_until = began + max(50 * (time.monotonic() - began), 0.25)
