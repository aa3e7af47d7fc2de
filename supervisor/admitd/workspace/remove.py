"""Removes a recorded folder and nothing else."""

import errno
import os
import stat
from contextlib import suppress

from . import kernel
from .kernel import HANDLE, opened
from .operations import ProveGone, RemoveTree
from .paths import absolute, is_recorded, prove_gone
from .results import MAX_KEPT, Folder, Kept, Presence, Removal, Why, text
from .walk import Walk


class Sweep(Walk):
    """Empties a folder, but for the file `spare` at its top."""

    def __init__(self, spare: str | None = None) -> None:
        super().__init__()
        self.spare = spare
        self.reclaimed = 0
        self.removed = 0
        self.remains: list[Kept] = []

    def prepare(self, handle: int) -> None:
        mode = os.fstat(handle).st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            # fchmod refuses an O_PATH descriptor, and by name the folder could have become a symlink.
            with suppress(PermissionError):
                os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(mode) | stat.S_IRWXU)

    def file(self, name: str, status: os.stat_result) -> None:
        if name == self.spare and self.path(name) == os.fsencode(name):
            return
        os.unlink(name, dir_fd=self.fd)
        self.removed += 1
        if status.st_nlink == 1:
            self.reclaimed += status.st_blocks * 512

    def left(self, name: str) -> None:
        self.remove_empty(name, self.fd)

    def blocked(self, kept: Kept) -> None:
        if len(self.remains) < MAX_KEPT:
            self.remains.append(kept)

    def remove_empty(self, name: str | bytes, parent: int) -> None:
        blocks = os.lstat(name, dir_fd=parent).st_blocks
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY and self.remains:
                return  # every folder above a kept entry stays, which is no news
            raise
        self.removed += 1
        self.reclaimed += blocks * 512


def remove_tree(operation: RemoveTree) -> Removal:
    folder, sweep = operation.folder, Sweep()
    parent, name = os.path.split(absolute(folder.path))
    try:
        with opened(parent, os.O_PATH | os.O_DIRECTORY) as above, opened(name, HANDLE, above) as top:
            if not is_recorded(top, folder):
                return Removal(gone=False, kept=(Kept(Why.REPLACED, b""),))
            if kernel.identity(top).mount_id != kernel.identity(above).mount_id:
                return Removal(gone=False, kept=(Kept(Why.MOUNT, b""),))
            sweep.run(top)
            with opened(name, HANDLE, above) as still:
                if is_recorded(still, folder):
                    sweep.remove_empty(name, above)
                else:
                    sweep.blocked(Kept(Why.REPLACED, b""))
    except FileNotFoundError:
        doubt = doubt_absence(folder)
        return Removal(gone=not doubt, reclaimed=None, scanned=sweep.scanned, removed=sweep.removed, kept=doubt)
    except OSError as error:
        sweep.blocked(Kept(Why.ERROR, b"", text(error)))
    return Removal(not sweep.remains, sweep.reclaimed, sweep.scanned, sweep.removed, tuple(sweep.remains))


def doubt_absence(folder: Folder) -> tuple[Kept, ...]:
    """Gives the reason, if any, why a folder that was not found may exist all the same."""
    proof = prove_gone(ProveGone(folder.path, folder.device, folder.mount))
    if proof.presence is Presence.GONE:
        return ()
    return (Kept(Why.DOUBT, b"", proof.reason or "it has reappeared"),)
