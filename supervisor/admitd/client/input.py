"""The input of a command that may be run again. It must never be given only what an earlier attempt has left."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios

from admitd.cpython import c_function, socket
from admitd.protocol.ops import Wait, block

_IN_ACCESS = 1


class Input:
    """A file is rewound. Anything else is watched, because most commands never read the pipe or socket they have."""

    def __init__(self) -> None:
        self._offered: set[int] = set()
        self._rewound: dict[int, int] = {}  # descriptors, each with its first position
        self._unmoved: dict[int, int] = {}  # the same for files that may also be written, where that would do harm
        self._queued: dict[int, int] = {}  # pipes and sockets, each with the bytes that it held at first
        self._reads: int | None = None
        self._arrivals: select.epoll | None = None
        self._is_spent = False

    def offer(self, fd: int, is_stdin: bool) -> None:
        """Call before each attempt, with each descriptor that the command gets other than stdout and stderr."""
        if fd in self._rewound:
            os.lseek(fd, self._rewound[fd], os.SEEK_SET)
        elif fd not in self._offered:
            self._offered.add(fd)
            try:
                self._examine(fd, is_stdin)
            except OSError:
                self._is_spent = True

    @property
    def is_spent(self) -> bool:
        """Whether the command may have taken input that cannot be given again."""
        try:
            self._is_spent = self._is_spent or self._shows_use()
        except OSError:
            self._is_spent = True
        return self._is_spent

    def close(self) -> None:
        if self._reads is not None:
            os.close(self._reads)
        if self._arrivals:
            self._arrivals.close()
        self._reads = self._arrivals = None

    def _examine(self, fd: int, is_stdin: bool) -> None:
        access, kind = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH), stat.S_IFMT(os.fstat(fd).st_mode)
        if access not in (os.O_RDONLY, os.O_RDWR):
            return
        if kind in (stat.S_IFREG, stat.S_IFBLK, stat.S_IFDIR):
            (self._rewound if is_stdin or access == os.O_RDONLY else self._unmoved)[fd] = os.lseek(fd, 0, os.SEEK_CUR)
        elif kind == stat.S_IFSOCK:
            self._watch_arrivals(fd)
            self._queued[fd] = queued(fd)
        elif kind == stat.S_IFIFO:
            self._watch_reads(fd)
            self._queued[fd] = queued(fd)  # before Linux 6.5, inotify does not tell of splice()
        elif os.isatty(fd) and not _is_in_background(fd):
            self._watch_reads(fd)

    def _shows_use(self) -> bool:
        return (
            any(os.lseek(fd, 0, os.SEEK_CUR) != position for fd, position in self._unmoved.items())
            or any(queued(fd) < count for fd, count in self._queued.items())
            or (self._reads is not None and bool(block(Wait([self._reads], timeout=0))))
            or (self._arrivals is not None and bool(self._arrivals.poll(0)))
        )

    def _watch_reads(self, fd: int) -> None:
        if self._reads is None and (reads := c_function("inotify_init1")(os.O_CLOEXEC)) >= 0:
            self._reads = reads
        add = c_function("inotify_add_watch")
        self._is_spent |= self._reads is None or add(self._reads, b"/proc/self/fd/%d" % fd, _IN_ACCESS) < 0

    def _watch_arrivals(self, fd: int) -> None:
        """Nothing tells of a recv(). But a stream is untouched if nothing has arrived and it holds as much as before.

        An edge is reported only if the socket is still ready for something, hence EPOLLOUT.
        """
        blocks, sock = os.get_blocking(fd), socket.socket(fileno=os.dup(fd))
        is_stream = sock.type == socket.SOCK_STREAM
        sock.close()
        os.set_blocking(fd, blocks)  # a program's default timeout would have changed that
        self._arrivals = self._arrivals or select.epoll()
        self._arrivals.register(fd, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
        is_writable = any(ready == fd and events & select.EPOLLOUT for ready, events in self._arrivals.poll(0))
        self._is_spent |= not (is_stream and is_writable)


def queued(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def _is_in_background(terminal: int) -> bool:
    """What is read from the terminal is then read by the shell, or by another job."""
    try:
        return os.tcgetpgrp(terminal) != os.getpgrp()
    except OSError:
        return False
