"""The memory of a set of processes, where no cgroup gives the figure."""

import time

from admitd.core.quantities import MIB
from admitd.host import processes
from admitd.host.processes import Stat

_WORTH_SPLITTING = 2 * MIB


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
        for stat in tree.values():
            parent = tree.get(stat.ppid)
            if stat.forked and parent and parent.footprint == stat.footprint and parent.state == "D":
                continue  # between vfork and exec, it is its parent's memory that shows
            if resident := processes.resident(stat.pid):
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
