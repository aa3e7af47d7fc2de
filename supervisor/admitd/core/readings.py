"""What the daemon measures on the host and reports to the core."""

from collections.abc import Mapping
from typing import NamedTuple

PRESSURE_WINDOW = 3.0  # a level of pressure is the share of so many seconds that was spent stalled


class BranchUsage(NamedTuple):
    """One sample of a process tree that a driver has started."""

    pid: int  # of its first process
    memory: int
    cpu: float = 0.0
    program: str = ""  # the name of its largest process
    runnable: bool = False
    holdable: bool = True  # its parent would not see it stop
    command: int = 0  # a checksum of its first process's arguments; 0 if they were not read


class BuildUsage(NamedTuple):
    branches: tuple[BranchUsage, ...] = ()  # oldest first
    drivers: tuple[int, ...] = ()  # the pids of those that can be held
    suspended: bool = False  # somebody else has stopped the drivers, as with Ctrl-Z


class Usage(NamedTuple):
    """One sample of one job."""

    memory: int | None  # all that the kernel cannot drop without swap or a kill; None if unreadable
    cpu: float = 0.0  # seconds so far
    swapped: int = 0  # the part of `memory` that is in swap
    pageable: bool = False  # the host has swap for the rest, and the job's cgroup can be paged out
    build: BuildUsage | None = None  # None unless a driver runs in the job
    io_read: int = 0  # bytes so far; 0 if they were not read for this sample
    io_written: int = 0


class Amount(NamedTuple):
    size: int = 0
    inodes: int = 0

    def less(self, other: "Amount") -> "Amount":
        return Amount(max(self.size - other.size, 0), max(self.inodes - other.inodes, 0))


class Space(NamedTuple):
    """One reading of a filesystem. Without inode counts (btrfs), `total.inodes` is 0."""

    free: Amount
    total: Amount
    read_at: float  # when the reading began


class UnitStall(NamedTuple):
    """The pressure in one job's cgroup, in percent."""

    id: int
    levels: Mapping[str, float]
    limited: frozenset[str]  # the resources on which its own limit holds it back
