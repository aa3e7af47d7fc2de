"""A worktree's entry in its repository, `worktrees/NAME`.

Git's own lock file is the journal of a creation or removal: its reason says which is under way, it stops `git worktree
prune` from interfering, and it is the first file of the entry to appear and the last to go.
"""

import enum
import os

from .git import Git
from .kernel import HANDLE, opened
from .remove import Sweep
from .results import Failed, Problem, Worktree, text

CREATING = b"admitd is creating this worktree"
REMOVING = b"admitd is removing this worktree"


class Stage(enum.Enum):
    ABSENT = enum.auto()
    FOREIGN = enum.auto()  # the name is in use for another folder, as after `git worktree move`
    STUB = enum.auto()  # ours, and linked to no folder: barely begun or nearly removed
    CREATING = enum.auto()
    READY = enum.auto()
    LOCKED = enum.auto()  # ready, and locked by a person
    REMOVING = enum.auto()


class Entry:
    def __init__(self, worktree: Worktree) -> None:
        self._folder = worktree.folder.path
        self.path = os.path.join(worktree.repository, b"worktrees", os.path.basename(self._folder))
        self.lock = self.path + b"/locked"
        # Both are spelled out, so that nothing in the folder can send git to another repository.
        self.git = Git(b"--git-dir", self.path, b"--work-tree", self._folder, b"-C", self._folder)

    def stage(self) -> Stage:
        try:
            names = set(os.listdir(self.path))
        except FileNotFoundError:
            return Stage.ABSENT
        link, reason = _read(self.path + b"/gitdir"), _read(self.lock)
        if not link:
            ours = reason in (CREATING, REMOVING) or (not reason and names <= {b"locked"})
            return Stage.STUB if ours else Stage.FOREIGN
        if os.path.normpath(os.path.join(self.path, link)) != self._folder + b"/.git":
            return Stage.FOREIGN
        stages = {None: Stage.READY, CREATING: Stage.CREATING, REMOVING: Stage.REMOVING}
        return stages.get(reason, Stage.LOCKED)

    def mark_ready(self) -> None:
        # Synced, because a half-made worktree is removed unseen: a power cut must not make a used one look like that.
        with opened(self.path, os.O_RDONLY | os.O_DIRECTORY) as fd:
            os.unlink("locked", dir_fd=fd)
            os.fsync(fd)

    def mark_removing(self) -> None:
        draft = self.lock + b".new"  # a lock without its reason would pass for a person's
        with open(draft, "wb") as file:
            file.write(REMOVING + b"\n")
        os.rename(draft, self.lock)

    def remove(self) -> int:
        """Gives the bytes reclaimed."""
        sweep = Sweep(spare="locked")
        with opened(self.path, HANDLE | os.O_DIRECTORY) as top:
            _unlink("gitdir", top)  # first, because from then on git ignores the entry instead of tripping over it
            sweep.run(top)
            if sweep.remains:
                first = sweep.remains[0]
                where = text(os.path.join(self.path, first.path))
                raise Failed(Problem.SYSTEM, f"cannot remove {where}: {first.detail or first.why.value}")
            _unlink("locked", top)
        os.rmdir(self.path)
        return sweep.reclaimed


def _read(path: bytes) -> bytes | None:
    try:
        with opened(path, os.O_RDONLY | os.O_NONBLOCK) as fd:
            return os.read(fd, 8192).removesuffix(b"\n")
    except FileNotFoundError:
        return None


def _unlink(name: str, folder: int) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
