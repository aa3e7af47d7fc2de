"""The memory of a set of processes, where no cgroup gives the figure."""

import os
import time
from collections import defaultdict

from admitd.core.quantities import MIB
from admitd.host import footprint, processes
from admitd.host.footprint import ProcessMemory
from admitd.host.processes import Stat
from admitd.host.tmpfs import WrittenFiles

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


def sizes_of(tree: dict[int, Stat]) -> dict[int, ProcessMemory]:
    borrowers = _borrowers(tree)
    return {pid: size for pid, stat in tree.items() if pid not in borrowers and (size := footprint.of_process(stat))}


class Meter:
    """Resident sizes are cheap, but count a shared page in each process. smaps splits it, at 10 ms a GiB.

    So smaps is read only for processes that can share pages, and what it took off is remembered for a while.
    """

    def __init__(self, since: float = 0) -> None:
        self.written = WrittenFiles(since)
        self.sizes: dict[int, ProcessMemory] = {}  # at the last read
        self._sharing: set[int] = set()  # the processes of which the excess was measured
        self._excess = ProcessMemory(0, 0)
        self._valid_until = 0.0

    def forget(self) -> None:
        self._valid_until = 0

    def read(self, tree: dict[int, Stat]) -> int | None:
        """None if there are processes and none can be read."""
        forked = {pid for stat in tree.values() if stat.forked for pid in (stat.pid, stat.ppid)}
        names = {stat.name for stat in tree.values() if stat.forked and stat.ppid not in tree}
        forked.update(pid for pid, stat in tree.items() if stat.name in names)  # an orphan's grandparent, for example
        sizes = self.sizes = sizes_of(tree)
        if not sizes:
            return None if tree else 0
        sharing = {
            pid
            for pid, size in sizes.items()
            if len(tree) > 1 and size.shared + (size.private if pid in forked else 0) > _WORTH_SPLITTING
        }
        if sharing != self._sharing or (sharing and time.monotonic() > self._valid_until):
            self._measure(sharing, tree, sizes)
        private, shared, page_tables = zip(*sizes.values(), strict=True)
        # A file that is both open and mapped would count twice in a sum.
        in_files = max(sum(shared) - self._excess.shared, *shared, self.written.size([*tree.values()]))
        return int(max(sum(private) - self._excess.private, *private) + in_files + sum(page_tables))

    def _measure(self, sharing: set[int], tree: dict[int, Stat], sizes: dict[int, ProcessMemory]) -> None:
        began, private, shared = time.monotonic(), 0, 0
        for pid in sharing:
            size = sizes[pid]
            share = footprint.share_of_process(tree[pid]) or _least_share(tree[pid], tree, sizes)
            private += max(size.private - share.private, 0)
            shared += max(size.shared - share.shared, 0)
        self._sharing, self._excess = sharing, ProcessMemory(private, shared)
        self._valid_until = began + max(50 * (time.monotonic() - began), 0.25)


def _least_share(process: Stat, tree: dict[int, Stat], sizes: dict[int, ProcessMemory]) -> ProcessMemory:
    """For a process whose smaps is closed to us, as that of a setuid or non-dumpable one is.

    So that no job is stopped on a guess, it is taken to share all that it can with the process that forked it, or,
    once that has ended, with the largest older process of its name.
    """
    if footprint.of_process(process) is None:  # it has just ended
        return ProcessMemory(0, 0)
    relatives = [process.ppid] if process.forked and process.ppid in sizes else []
    if process.forked and not (relatives and tree[process.ppid].name == process.name):
        older = (pid for pid in sizes if (tree[pid].start_ticks, pid) < (process.start_ticks, process.pid))
        relatives += [pid for pid in older if tree[pid].name == process.name]
    inherited = max((sizes[pid].private for pid in relatives), default=0)
    return ProcessMemory(max(sizes[process.pid].private - inherited, 0), 0)
