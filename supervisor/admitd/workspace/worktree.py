"""Creates and removes worktrees, in steps of which any may be the last before a crash."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from .commits import save_commits
from .entry import CREATING, Entry, Stage
from .git import Git
from .kernel import HANDLE, opened
from .operations import CreateWorktree, InspectWorktree, RemoveTree, RemoveWorktree, SaveCommits
from .paths import absolute, is_recorded
from .remove import Sweep, remove_tree
from .results import Failed, Kept, Problem, Removal, Saved, Why, Worktree, text
from .unsaved import inspect_worktree

_PLAIN_NAME = re.compile(rb"[A-Za-z0-9][A-Za-z0-9_-]*")  # git would alter any other for the entry


def create_worktree(operation: CreateWorktree) -> Worktree:
    worktree = operation.worktree
    path, entry = absolute(worktree.folder.path), Entry(worktree)
    if not _PLAIN_NAME.fullmatch(os.path.basename(path)):
        raise Failed(Problem.INVALID, f"a worktree's name may have only letters, digits, - and _: {text(path)}")
    with opened(path, HANDLE) as top:
        if not is_recorded(top, worktree.folder):
            raise Failed(Problem.CONFLICT, f"{text(path)} is no longer the folder that was made for the worktree")
        stage = entry.stage()
        if stage in (Stage.READY, Stage.LOCKED):
            return worktree
        if stage in (Stage.FOREIGN, Stage.REMOVING):
            raise Failed(Problem.CONFLICT, f"{text(entry.path)} is another worktree's, or is being removed")
        if stage is Stage.CREATING:
            Sweep().run(top)
    if os.listdir(path):
        raise Failed(Problem.CONFLICT, f"{text(path)} is not empty")
    with _entries_locked(worktree.repository):
        if stage is not Stage.ABSENT:
            entry.remove()
        # The checkout comes apart from this, so that the lock is brief and git does not delete the folder on failure.
        options = ("--quiet", "--detach", "--no-checkout", "--lock", "--reason", CREATING)
        Git(b"--git-dir", worktree.repository).run("worktree", "add", *options, "--", path, worktree.commit)
    entry.git.run("reset", "--quiet", "--hard", "--no-recurse-submodules")
    entry.mark_ready()
    return worktree


def save_commits_only(operation: SaveCommits) -> Saved:
    return Saved(save_commits(operation.worktree))


def remove_worktree(operation: RemoveWorktree) -> Removal:
    worktree = operation.worktree
    if operation.discard:
        return _remove(worktree)
    work = inspect_worktree(InspectWorktree(worktree, operation.caches)).work
    try:
        refs = save_commits(worktree)
    except (OSError, Failed) as error:
        return Removal(gone=False, kept=work or (Kept(Why.ERROR, b"", text(error)),))
    return replace(Removal(gone=False, kept=work) if work else _remove(worktree), refs=refs)


def _remove(worktree: Worktree) -> Removal:
    with suppress(FileNotFoundError), opened(absolute(worktree.folder.path), HANDLE) as top:
        if not is_recorded(top, worktree.folder):
            return Removal(gone=False, kept=(Kept(Why.REPLACED, b""),))
        # A full disk must not prevent removal. Without the mark, a crash merely leaves the rest to its owner.
        with suppress(OSError):
            _mark(Entry(worktree))
    removal = remove_tree(RemoveTree(worktree.folder))
    if not removal.gone:
        return removal
    try:
        reclaimed = _remove_entry(worktree)
    except (OSError, Failed) as error:
        return replace(removal, gone=False, kept=(Kept(Why.ERROR, b"", text(error)),))
    return removal if removal.reclaimed is None else replace(removal, reclaimed=removal.reclaimed + reclaimed)


def _mark(entry: Entry) -> None:
    if entry.stage() in (Stage.READY, Stage.LOCKED):
        entry.mark_removing()


def _remove_entry(worktree: Worktree) -> int:
    entry = Entry(worktree)
    if entry.stage() in (Stage.ABSENT, Stage.FOREIGN):
        return 0
    with _entries_locked(worktree.repository):
        with suppress(OSError):
            _mark(entry)
        return entry.remove()


@contextmanager
def _entries_locked(repository: bytes) -> Iterator[None]:
    """`git worktree add` reads every entry, and fails on one that is being written. The call's timeout ends a wait."""
    with opened(absolute(repository), os.O_RDONLY | os.O_DIRECTORY) as fd:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield
