"""What the `os` module does not tell about an open file: its mount, its birth and its kind of filesystem."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

HANDLE = os.O_PATH | os.O_NOFOLLOW  # needs no permission on the file itself

_AT_EMPTY_PATH = 0x1000
_STATX_INO, _STATX_BTIME, _STATX_MNT_ID = 0x100, 0x800, 0x1000
_STATX = struct.Struct("=I 28x Q 40x qI 44x IIQ 104x")  # mask, ino, btime, dev and mnt_id of struct statx
_TMPFS, _RAMFS = 0x01021994, 0x858458F6

_libc = ctypes.CDLL(None, use_errno=True)


class Identity(NamedTuple):
    device: int
    inode: int
    born: int
    mount_id: int


@contextmanager
def opened(path: str | bytes, flags: int, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def identity(fd: int) -> Identity:
    buffer = ctypes.create_string_buffer(_STATX.size)
    _check(_libc.statx(fd, b"", _AT_EMPTY_PATH, _STATX_INO | _STATX_BTIME | _STATX_MNT_ID, buffer))
    mask, inode, seconds, nanoseconds, major, minor, mount_id = _STATX.unpack(buffer.raw)
    if not mask & _STATX_MNT_ID:
        raise OSError(errno.ENOSYS, "this kernel does not report mount ids; Linux 5.8 or later is needed")
    born = max(0, seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0
    return Identity(os.makedev(major, minor), inode, born, mount_id)


def in_memory(fd: int) -> bool:
    buffer = ctypes.create_string_buffer(256)
    _check(_libc.fstatfs(fd, buffer))
    return ctypes.c_uint.from_buffer(buffer).value in (_TMPFS, _RAMFS)


def _check(status: int) -> None:
    if status:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
