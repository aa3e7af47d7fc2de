"""The input of a command that may be run again. It must never be given only what an earlier attempt has left."""

from __future__ import annotations

import os
import stat

from admitd.cpython import c_function
from admitd.protocol.ops import Wait, block

_IN_ACCESS = 1


class Input:
    """A file is rewound. A pipe or socket cannot be, so it is watched: most commands never read the one they have."""

    def __init__(self) -> None:
        self._position: int | None = None
        self._reads: int | None = None
        self._unwatched = False

    def offer(self, fd: int, is_stdin: bool) -> None:
        """Call before each attempt. Any other is opened by its name in /dev/fd, which starts a file afresh."""
        if stat.S_IFMT(mode := os.fstat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
            self._watch(fd)
        elif is_stdin and (stat.S_ISREG(mode) or stat.S_ISBLK(mode)):
            if self._position is None:
                self._position = os.lseek(fd, 0, os.SEEK_CUR)
            else:
                os.lseek(fd, self._position, os.SEEK_SET)

    @property
    def is_spent(self) -> bool:
        """Also if there is no telling."""
        return self._unwatched or (self._reads is not None and bool(block(Wait([self._reads], timeout=0))))

    def close(self) -> None:
        if self._reads is not None:
            os.close(self._reads)
        self._reads = None

    def _watch(self, fd: int) -> None:
        if self._reads is None and (reads := c_function("inotify_init1")(os.O_CLOEXEC)) >= 0:
            self._reads = reads
        add = c_function("inotify_add_watch")
        self._unwatched |= self._reads is None or add(self._reads, b"/proc/self/fd/%d" % fd, _IN_ACCESS) < 0
