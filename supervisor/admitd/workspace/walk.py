"""Walks a tree of any depth by descriptors, a handful at a time, without following a symlink or entering a mount."""

import os
import stat
from typing import NamedTuple

from . import kernel
from .kernel import HANDLE, Identity, opened
from .results import MAX_PATH, Kept, Why, text


class _Level(NamedTuple):
    name: str
    identity: Identity
    pending: list[str]


class Walk:
    """Subclasses fill in the hooks, whose `name` is an entry of the folder that is open as `self.fd`.

    Only the current folder is held open. The way back is `..`, checked against the folder that the walk came from, so a
    folder that is moved elsewhere meanwhile ends the walk and does not lead it outside. An entry that vanishes is no
    error. An OSError from a hook is passed to `blocked`, and any other exception ends the walk.
    """

    def __init__(self) -> None:
        self.fd = -1
        self.scanned = 0
        self._levels: list[_Level] = []

    def file(self, name: str, status: os.stat_result) -> None:
        """Sees everything but folders."""

    def wants(self, name: str, status: os.stat_result) -> bool:
        """Sees each folder, and says whether to enter it."""
        return True

    def prepare(self, handle: int) -> None:
        """Gets an O_PATH descriptor of a folder that is about to be read, the top one included."""

    def left(self, name: str) -> None:
        """Follows the last entry of a folder below the top."""

    def blocked(self, kept: Kept) -> None:
        """Learns of a part that the walk cannot cover."""
        raise NotImplementedError

    def path(self, name: str) -> bytes:
        return os.fsencode("/".join([*(level.name for level in self._levels[1:]), name]))

    def kept(self, why: Why, name: str, detail: str = "") -> Kept:
        return Kept(why, self.path(name)[:MAX_PATH], detail)

    def run(self, top: int) -> None:
        """Walks what is under the folder `top`, which may be an O_PATH descriptor and stays open."""
        self.fd = os.dup(top)
        try:
            self._enter("", top, kernel.identity(top))
            while self._levels[-1].pending or len(self._levels) > 1:
                if self._levels[-1].pending:
                    self._descend(self._levels[-1].pending.pop())
                elif not self._ascend():
                    break
        finally:
            os.close(self.fd)
            self._levels.clear()

    def _move(self, fd: int) -> None:
        os.close(self.fd)
        self.fd = fd

    def _enter(self, name: str, handle: int, identity: Identity) -> None:
        self.prepare(handle)
        self._move(os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle))
        self._levels.append(_Level(name, identity, []))
        with os.scandir(self.fd) as entries:
            for entry in entries:
                self.scanned += 1
                try:
                    self._visit(entry)
                except OSError as error:
                    self._failed(entry.name, error)

    def _visit(self, entry: os.DirEntry[str]) -> None:
        status = entry.stat(follow_symlinks=False)
        if self._is_mount(entry, status):
            self.blocked(self.kept(Why.MOUNT, entry.name))
        elif not stat.S_ISDIR(status.st_mode):
            self.file(entry.name, status)
        elif self.wants(entry.name, status):
            self._levels[-1].pending.append(entry.name)

    def _is_mount(self, entry: os.DirEntry[str], status: os.stat_result) -> bool:
        # A listing gives the inode beneath a mount. A mismatch is only a hint, since overlayfs has them as well.
        top = self._levels[0].identity
        if (status.st_dev, status.st_ino) == (top.device, entry.inode()):
            return False
        with opened(entry.name, HANDLE, self.fd) as handle:
            return kernel.identity(handle).mount_id != top.mount_id

    def _descend(self, name: str) -> None:
        top = self._levels[0].identity
        try:
            with opened(name, HANDLE | os.O_DIRECTORY, self.fd) as handle:
                found = kernel.identity(handle)
                if (found.device, found.mount_id) == (top.device, top.mount_id):
                    self._enter(name, handle, found)
                else:
                    self.blocked(self.kept(Why.MOUNT, name))
        except OSError as error:
            self._failed(name, error)

    def _ascend(self) -> bool:
        name = self._levels.pop().name
        try:
            self._move(os.open("..", HANDLE | os.O_DIRECTORY, dir_fd=self.fd))
            returned = kernel.identity(self.fd) == self._levels[-1].identity
        except OSError:
            returned = False
        if not returned:
            self.blocked(self.kept(Why.MOVED, name))
            return False
        try:
            self.left(name)
        except OSError as error:
            self._failed(name, error)
        return True

    def _failed(self, name: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            why = Why.MOVED if isinstance(error, NotADirectoryError | IsADirectoryError) else Why.ERROR
            self.blocked(self.kept(why, name, text(error.strerror or error)))
