"""Process identity, ancestry and memory, from /proc."""

import errno
import os
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import psutil

from admitd import syscalls
from admitd.core.job.model import Holder
from admitd.host.files import GONE, field, read, try_read

_PF_EXITING, _PF_FORKNOEXEC = 0x4, 0x40
_REREADS = 32
_TICK = os.sysconf("SC_CLK_TCK")
_HAS_CHILDREN_FILE = os.path.exists(f"/proc/{os.getpid()}/task/{os.getpid()}/children")


class Stat(NamedTuple):
    pid: int
    name: str
    state: str
    ppid: int
    pgid: int
    cpu: float  # seconds, with those of the children that it has waited for
    threads: int
    start_ticks: int
    forked: bool  # it has not called exec, so it may share pages with its parent
    exiting: bool  # its first thread is on its way out, which takes a while with much memory to free
    footprint: tuple[int, int]  # its address space's size, and the pages of it that are resident

    @property
    def holder(self) -> Holder:
        return Holder(boot_id(), self.pid, self.start_ticks)


@cache
def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def stat(pid: int) -> Stat | None:
    """None if the process is gone or a zombie. Raises OSError if /proc does not say."""
    for _ in range(_REREADS):
        try:
            head, _, tail = read(f"/proc/{pid}/stat").rpartition(b")")
        except GONE:
            if _hidden(pid):
                raise PermissionError(f"/proc hides pid {pid}") from None
            return None
        fields = tail.split()
        # With no threads, its task was freed during the read. If another thread called exec, that one has the pid now.
        if threads := int(fields[17]):
            break
    state = fields[0].decode()
    if state in "ZX" and threads <= 1:  # a zombie with threads is a process whose first thread has ended
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    cpu = sum(map(int, fields[11:15])) / _TICK
    ppid, pgid, flags, start_ticks = int(fields[1]), int(fields[2]), int(fields[6]), int(fields[19])
    forked, exiting = bool(flags & _PF_FORKNOEXEC), bool(flags & _PF_EXITING)
    footprint = int(fields[20]), int(fields[21])
    return Stat(pid, name, state, ppid, pgid, cpu, threads, start_ticks, forked, exiting, footprint)


def age(process: Stat) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - process.start_ticks / _TICK


def _hidden(pid: int) -> bool:
    """With hidepid, /proc denies that other users' processes exist."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def try_stat(pid: int) -> Stat | None:
    try:
        return stat(pid)
    except OSError:
        return None


def is_ending(pid: int) -> bool:
    """Or has ended. It explains why a step with this process failed, and is no proof of anything."""
    found = try_stat(pid)
    return found is None or found.exiting


def living(holder: Holder) -> Stat | None:
    """None for a reused pid or an earlier boot too. Raises OSError if /proc does not say."""
    found = stat(holder.pid) if holder.boot_id == boot_id() else None
    return found if found and found.start_ticks == holder.start_ticks else None


def open_pidfd(holder: Holder) -> int | None:
    """A descriptor of that very process, or None if it is gone. Raises OSError if that cannot be told."""
    if holder.boot_id != boot_id():
        return None
    try:
        fd = syscalls.pidfd_open(holder.pid)
    except OSError:
        if living(holder):
            raise
        return None
    alive = None
    try:
        alive = living(holder)
    finally:
        if not alive:
            os.close(fd)
    return fd if alive else None


def children(process: Stat) -> list[int]:
    if not _HAS_CHILDREN_FILE:
        try:
            return [child.pid for child in psutil.Process(process.pid).children()]
        except psutil.NoSuchProcess:
            return []
    return [child for thread in _threads(process) for child in _children_of(thread)]


def awaited_children(process: Stat) -> set[int]:
    """The newest child of each thread that sleeps as it would in vfork, until that child calls exec."""
    states = ((thread, (try_read(f"{thread}/stat") or b"").rpartition(b") ")[2][:1]) for thread in _threads(process))
    return {child for thread, state in states if state == b"D" for child in _children_of(thread)[-1:]}


def folder(process: Stat) -> str:
    """Where /proc shows its memory and descriptors. Once its first thread has ended, only the other threads do."""
    first = f"/proc/{process.pid}"
    return (_threads(process) or [first])[-1] if process.state == "Z" else first


def _threads(process: Stat) -> list[str]:
    folder = f"/proc/{process.pid}/task"
    try:
        return [f"{folder}/{thread}" for thread in (os.listdir(folder) if process.threads > 1 else [process.pid])]
    except GONE:
        return []


def _children_of(thread: str) -> list[int]:
    return [*map(int, (try_read(f"{thread}/children") or b"").split())]


def ancestry(pid: int) -> Iterator[Stat]:
    """The process, its parent, and so on."""
    process = try_stat(pid) if pid > 1 else None
    while process:
        yield process
        process = _parent(process)


def _parent(process: Stat) -> Stat | None:
    """One that has just ended has passed its children on."""
    while process.ppid > 1:
        if parent := try_stat(process.ppid):
            return parent
        if (now := try_stat(process.pid)) is None or now.ppid == process.ppid:
            break
        process = now
    return None


def group_members(leader: Holder) -> list[Stat]:
    """Who lives in the process group that `leader` leads or led. Raises OSError on doubt.

    A member can fork and end during a scan. So none is the answer only once a scan of what is new meets no such end.
    """
    seen: set[int] = set()
    for _ in range(_REREADS):
        if not _has_group(leader):
            return []
        new = [pid for pid in psutil.pids() if pid not in seen]
        seen.update(new)
        suspects = [(pid, group) for pid in new if (group := _group_of(pid)) in (leader.pid, None)]
        found = [member for pid, group in suspects if group and (member := stat(pid))]
        if found or not suspects:
            return found
    raise OSError(errno.EAGAIN, f"processes come and go faster than group {leader.pid} can be searched")


def _has_group(leader: Holder) -> bool:
    """Zombies count. A group keeps its number from being reused."""
    try:
        os.killpg(leader.pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return leader.boot_id == boot_id() and ((now := try_stat(leader.pid)) is None or now.holder == leader)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None


def written(pid: int) -> int:
    """Bytes that the process, and the children that it has waited for, have sent to storage."""
    return field(try_read(f"/proc/{pid}/io"), b"write_bytes:") or 0


def status_lines(pid: int, *names: bytes) -> list[list[int]]:
    """Lines of /proc/PID/status that list numbers, such as `Uid:` or `NSpid:`."""
    text = try_read(f"/proc/{pid}/status") or b""
    return [[*map(int, text.partition(b"\n" + name)[2].partition(b"\n")[0].split())] for name in names]


def status_numbers(pid: int, name: bytes) -> list[int]:
    return status_lines(pid, name)[0]


def pending_signals(pid: int) -> set[int]:
    """With those that it blocks: it may have been stopped inside posix_spawn, which blocks them all."""
    mask = int((try_read(f"/proc/{pid}/status") or b"").partition(b"\nShdPnd:")[2][:17] or b"0", 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
