"""The one definition of a job's memory: all that the kernel cannot take back without swap or a kill.

That is anonymous and shared memory (tmpfs included), locked pages, the kernel's own allocations for the job, and
whatever of these has been swapped out. Page cache and reclaimable slab are not part of it: the host counts them as
available. A cgroup gives the whole figure, and /proc gives most of it.
"""

import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from admitd.host import cgroups, processes
from admitd.host.files import field, number, try_read
from admitd.host.processes import Stat

_KERNEL_PARTS = (b"kernel_stack ", b"pagetables ", b"percpu ", b"slab ")  # before Linux 5.18, which added their total


class ProcessMemory(NamedTuple):
    private: int  # anonymous, in RAM or in swap; a forked child shares it with its parent until either writes to it
    shared: int  # mapped from tmpfs, or with MAP_SHARED
    page_tables: int = 0


def of_cgroup(path: str) -> int | None:
    """None if the cgroup is gone, or has no memory controller.

    memory.current less the page cache would be simpler, but memory.stat lags behind it, so that a job which reads a
    large file would seem to grow.
    """
    folder = cgroups.directory(path)
    text = try_read(f"{folder}/memory.stat")
    if field(text, b"anon ") is None:
        return None

    def total(*names: bytes) -> int:
        return sum(field(text, name) or 0 for name in names)

    # The second sum has locked pages of files too, but lacks pages that are on their way to one of these lists.
    pages = max(total(b"anon ", b"shmem "), total(b"active_anon ", b"inactive_anon ", b"unevictable "))
    kernel = (total(b"kernel ") or total(*_KERNEL_PARTS)) - total(b"slab_reclaimable ", b"zswap ")
    return pages + max(kernel, 0) + total(b"sock ") + _swapped(folder, text)


def paging(path: str, size: int) -> tuple[int, bool]:
    """How much of a cgroup's `size` is in swap, and whether the rest could be moved there. That needs Linux 5.19."""
    meminfo, folder = _meminfo(int(time.monotonic())), cgroups.directory(path)
    if not field(meminfo, b"SwapTotal:"):
        return 0, False
    swapped = _swapped(folder, try_read(f"{folder}/memory.stat"))
    has_room = (field(meminfo, b"SwapFree:") or 0) * 1024 > size - swapped
    return swapped, has_room and os.access(f"{folder}/memory.reclaim", os.W_OK)


@lru_cache(maxsize=1)
def _meminfo(second: int) -> bytes | None:
    """Read once in each second, for all jobs."""
    return try_read("/proc/meminfo")


def left_in(path: str, least: int) -> int:
    """What a slice is still charged for on behalf of cgroups that are gone or empty; 0 if that is below `least`."""
    if (before := _outlasting(path)) < least:
        return 0
    running = sum(map(_outlasting, _populated_units(path)))
    left = min(before, _outlasting(path)) - running  # running jobs may have grown or shrunk between the reads
    return left if left >= least else 0


def _outlasting(path: str) -> int:
    """The kinds of memory that can outlast their processes."""
    folder = cgroups.directory(path)
    text = try_read(f"{folder}/memory.stat")
    return (field(text, b"shmem ") or 0) + _swapped(folder, text)


def _swapped(folder: str, stat: bytes | None) -> int:
    """A page in the swap cache is in RAM too, and is counted there."""
    return max((number(f"{folder}/memory.swap.current") or 0) - (field(stat, b"swapcached ") or 0), 0)


def _populated_units(path: str) -> list[str]:
    found = []
    with suppress(OSError):
        for name in os.listdir(cgroups.directory(path)):
            if name.endswith(".slice"):
                found += _populated_units(f"{path}/{name}")
            elif name.endswith((".scope", ".service")) and cgroups.populated(f"{path}/{name}"):
                found.append(f"{path}/{name}")
    return found


def of_process(process: Stat) -> ProcessMemory | None:
    """Cheap, but a page that several processes map counts in each."""
    return _read(process, "status", b"RssAnon:", b"VmSwap:", b"RssShmem:", b"VmPTE:")


def share_of_process(process: Stat) -> ProcessMemory | None:
    """With shared pages split between their users, at 10 ms a GiB. It takes the right to trace the process."""
    return _read(process, "smaps_rollup", b"Pss_Anon:", b"SwapPss:", b"Pss_Shmem:")


def _read(process: Stat, file: str, anonymous: bytes, swapped: bytes, *others: bytes) -> ProcessMemory | None:
    text = try_read(f"{processes.folder(process)}/{file}")
    if (private := field(text, anonymous)) is None:
        return None
    private += field(text, swapped) or 0
    return ProcessMemory(private * 1024, *((field(text, name) or 0) * 1024 for name in others))
