"""Process identity, ancestry and memory, from /proc."""

import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import psutil

from admitd.core.model import Holder
from admitd.host.files import GONE, field, read, try_read

_PF_FORKNOEXEC = 0x40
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
    footprint: tuple[bytes, bytes]  # equal to its parent's while a vfork shares the address space

    @property
    def holder(self) -> Holder:
        return Holder(boot_id(), self.pid, self.start_ticks)


@cache
def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def stat(pid: int) -> Stat | None:
    """None if the process is gone or a zombie. Raises OSError if /proc does not say."""
    try:
        text = read(f"/proc/{pid}/stat")
    except GONE:
        if _hidden(pid):
            raise PermissionError(f"/proc hides pid {pid}") from None
        return None
    head, _, tail = text.rpartition(b")")
    fields = tail.split()
    state, threads = fields[0].decode(), int(fields[17])
    if state in "ZX" and threads <= 1:  # a zombie with threads is a process whose first thread has ended
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    cpu = sum(map(int, fields[11:15])) / _TICK
    forked, footprint = bool(int(fields[6]) & _PF_FORKNOEXEC), (fields[20], fields[21])
    return Stat(pid, name, state, int(fields[1]), int(fields[2]), cpu, threads, int(fields[19]), forked, footprint)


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


def living(holder: Holder) -> Stat | None:
    """None for a reused pid or an earlier boot too. Raises OSError if /proc does not say."""
    found = stat(holder.pid) if holder.boot_id == boot_id() else None
    return found if found and found.start_ticks == holder.start_ticks else None


def open_pidfd(holder: Holder) -> int | None:
    """A descriptor of that very process, or None if it is gone. Raises OSError if that cannot be told."""
    if holder.boot_id != boot_id():
        return None
    try:
        fd = os.pidfd_open(holder.pid)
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
    found: list[int] = []
    try:
        for thread in os.listdir(f"/proc/{process.pid}/task") if process.threads > 1 else [str(process.pid)]:
            found += map(int, (try_read(f"/proc/{process.pid}/task/{thread}/children") or b"").split())
    except GONE:
        pass
    return found


def ancestry(pid: int) -> Iterator[Stat]:
    """The process, its parent, and so on."""
    while pid > 1 and (process := try_stat(pid)):
        yield process
        pid = process.ppid


def group_members(leader: Holder) -> list[int]:
    """The process group that `leader` leads or led. A group keeps its number from being reused."""
    try:
        os.killpg(leader.pid, 0)
    except ProcessLookupError:
        return []
    except PermissionError:
        pass
    if leader.boot_id != boot_id() or ((now := try_stat(leader.pid)) and now.holder != leader):
        return []
    found = []
    for pid in psutil.pids():
        try:
            if os.getpgid(pid) == leader.pid:
                found.append(pid)
        except ProcessLookupError:
            pass
    return found


def resident(pid: int) -> tuple[int, int] | None:
    """Anonymous and shared memory. Cheap, but a page that several processes map counts in each."""
    return _kilobytes(f"/proc/{pid}/status", b"RssAnon:", b"RssShmem:")


def proportional(pid: int) -> tuple[int, int] | None:
    """The same with shared pages split between their users, at 10 ms a GiB."""
    return _kilobytes(f"/proc/{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")


def _kilobytes(path: str, anonymous: bytes, shared: bytes) -> tuple[int, int] | None:
    text = try_read(path)
    own = field(text, anonymous)
    return None if own is None else (own * 1024, (field(text, shared) or 0) * 1024)


def written(pid: int) -> int:
    """Bytes that the process, and the children that it has waited for, have sent to storage."""
    return field(try_read(f"/proc/{pid}/io"), b"write_bytes:") or 0


def status_lines(pid: int, *names: bytes) -> list[list[int]]:
    """Lines of /proc/PID/status that list numbers, such as `Uid:` or `NSpid:`."""
    text = try_read(f"/proc/{pid}/status") or b""
    return [[*map(int, text.partition(b"\n" + name)[2].partition(b"\n")[0].split())] for name in names]


def status_numbers(pid: int, name: bytes) -> list[int]:
    return status_lines(pid, name)[0]
