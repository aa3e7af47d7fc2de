"""Files that live in memory, such as memfds and those in /dev/shm. A resident size has only what is mapped."""

import ctypes
import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from stat import S_ISREG
from typing import NamedTuple

from admitd.core.text import from_wire, to_wire
from admitd.host import processes
from admitd.host.files import field, try_read
from admitd.host.processes import Stat

_LIBC = ctypes.CDLL(None)
_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # the mask of the fields that were filled in, and the time of birth
_CLOCK_SLACK = 0.05  # both a file's birth and a process's start are known only to a clock tick
_NOTABLE_CHANGE = 1 << 20
_RESCAN_AFTER = 1.0  # another program may have freed just as much as this job took
_MOST_FILES = 256


class TmpfsFile(NamedTuple):
    path: str  # as wire text
    device: int
    inode: int
    before: int  # how much of it was there before the job

    def size(self) -> int | None:
        """What the job added to it. None if the path no longer leads to it."""
        with suppress(OSError):
            found = os.lstat(from_wire(self.path))
            if (found.st_dev, found.st_ino) == (self.device, self.inode):
                return self.growth(found)
        return None

    def growth(self, now: os.stat_result) -> int:
        return max(now.st_blocks * 512 - self.before, 0)


class WrittenFiles:
    """The files in memory that one job has been seen to hold open for writing.

    Listing descriptors is slow, so it is repeated mainly when the host's total of such memory has moved.
    """

    def __init__(self, since: float = 0) -> None:
        """A file from before the time `since` is not the job's, even if its first process was forked earlier."""
        self._since = since
        self.files: dict[tuple[int, int], TmpfsFile] = {}
        self._size = 0
        self._began: float | None = None
        self._in_memory: dict[int, bool] = {}  # by mount id
        self._host_total = 0
        self._scanned_at = self._cost = 0.0

    def size(self, tree: list[Stat]) -> int:
        now = time.monotonic()
        age, host_total = now - self._scanned_at, _host_total(int(now * 200))
        moved = abs(host_total - self._host_total) > _NOTABLE_CHANGE
        if tree and age > (10 * self._cost if moved else max(_RESCAN_AFTER, 10_000 * self._cost)):
            began = time.thread_time()
            self._size = self._scan(tree)
            self._host_total, self._scanned_at, self._cost = host_total, now, time.thread_time() - began
        return self._size

    def _scan(self, tree: list[Stat]) -> int:
        self._began = self._began or max(time.time() - max(map(processes.age, tree)), self._since) - _CLOCK_SLACK
        sizes: dict[tuple[int, int], int] = {}
        for process in tree:
            for link, path, found in self._open_files(processes.folder(process)):
                key = found.st_dev, found.st_ino
                if key in self.files:
                    before = self.files[key].before
                else:
                    born = _birth(link)
                    is_new = found.st_nlink == 0 if born is None else born >= self._began
                    before = 0 if is_new else found.st_blocks * 512
                self.files[key] = TmpfsFile(to_wire(path), *key, before)
                sizes[key] = self.files[key].growth(found)
        closed = {key: size for key, file in self.files.items() if key not in sizes and (size := file.size())}
        sizes |= {key: closed[key] for key in sorted(closed, key=lambda key: -closed[key])[:_MOST_FILES]}
        self.files = {key: self.files[key] for key in sizes}
        return sum(sizes.values())

    def _open_files(self, folder: str) -> Iterator[tuple[str, bytes, os.stat_result]]:
        """A file is looked at only once it is known to be in memory, since a network filesystem can block for ever."""
        try:
            descriptors = os.listdir(f"{folder}/fd")
        except OSError:
            return
        for descriptor in descriptors:
            with suppress(OSError):
                path = os.readlink(os.fsencode(link := f"{folder}/fd/{descriptor}"))
                if not path.startswith(b"/") or path == b"/dev/null":
                    continue
                info = try_read(f"{folder}/fdinfo/{descriptor}")
                writable = int(str(field(info, b"flags:") or 0), 8) & os.O_ACCMODE != os.O_RDONLY
                mount = field(info, b"mnt_id:") or 0
                if writable and self._is_in_memory(folder, mount, path) and S_ISREG((found := os.stat(link)).st_mode):
                    yield link, path, found

    def _is_in_memory(self, folder: str, mount: int, path: bytes) -> bool:
        if mount not in self._in_memory and (table := try_read(f"{folder}/mountinfo")):
            self._in_memory[mount] = path.startswith(b"/memfd:")  # the kernel's own mount is in no table
            for line in table.splitlines():
                kind = line.partition(b" - ")[2].partition(b" ")[0]
                self._in_memory[int(line.partition(b" ")[0])] = kind in (b"tmpfs", b"devtmpfs")
        return self._in_memory.get(mount, False)


@lru_cache(maxsize=1)
def _host_total(moment: int) -> int:
    """All jobs that are sampled at one `moment` share a reading."""
    return (field(try_read("/proc/meminfo"), b"Shmem:") or 0) * 1024


def _birth(path: str) -> float | None:
    """tmpfs records it since Linux 5.18. Python's `os.stat` does not ask for it."""
    buffer = ctypes.create_string_buffer(_STATX.size)
    statx = getattr(_LIBC, "statx", None)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME else None
