"""Decides whether removing a worktree would lose anything."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from .entry import Entry, Stage
from .git import Git
from .kernel import HANDLE, opened
from .operations import InspectWorktree
from .paths import absolute, is_recorded
from .remove import doubt_absence
from .results import MAX_KEPT, MAX_PATH, Failed, Inspection, Kept, Why, Worktree, text
from .strays import Strays, WrittenSince

_UNFINISHED = (b"rebase-merge", b"rebase-apply", b"sequencer", b"MERGE_HEAD", b"MERGE_AUTOSTASH", b"CHERRY_PICK_HEAD")
_LEFT_DETACHED = re.compile(rb"checkout: moving from ([0-9a-f]{40}|[0-9a-f]{64}) to ")


def inspect_worktree(operation: InspectWorktree) -> Inspection:
    absolute(operation.worktree.folder.path)
    work: list[Kept] = []
    try:
        for finding in islice(_findings(operation.worktree, operation.caches), MAX_KEPT):
            work.append(finding)
    except (OSError, Failed) as error:
        work.append(Kept(Why.DOUBT, b"", text(error)))
    return Inspection(tuple(work))


def _findings(worktree: Worktree, caches: tuple[str, ...]) -> Iterator[Kept]:
    entry = Entry(worktree)
    stage = entry.stage()
    if stage is Stage.LOCKED:
        yield Kept(Why.LOCKED, b"")
    if stage in (Stage.READY, Stage.LOCKED, Stage.REMOVING):
        yield from _in_entry(entry, worktree.commit)
    try:
        top = os.open(worktree.folder.path, HANDLE)
    except FileNotFoundError:
        yield from doubt_absence(worktree.folder)
        return
    try:
        if not is_recorded(top, worktree.folder):
            yield Kept(Why.REPLACED, b"")
        elif stage in (Stage.READY, Stage.LOCKED):
            yield from _in_folder(entry, top, worktree.folder.path, caches)
        elif stage is Stage.REMOVING:
            yield from WrittenSince(os.stat(entry.lock).st_mtime_ns).find(top)
        elif stage is not Stage.CREATING:
            with opened(".", os.O_RDONLY, top) as readable:
                if os.listdir(readable):
                    yield Kept(Why.DOUBT, b"", text(worktree.repository + b" does not list this worktree"))
    finally:
        os.close(top)


def _in_entry(entry: Entry, base: str) -> Iterator[Kept]:
    """What lives in the entry outlasts the folder, and would go with the entry."""
    names = os.listdir(entry.path)
    yield from (Kept(Why.UNFINISHED, b"", text(name)) for name in _UNFINISHED if name in names)
    if b"modules" in names and os.listdir(entry.path + b"/modules"):
        yield Kept(Why.REPOSITORY, b"", "a submodule was initialised")
    git = Git(b"--git-dir", entry.path)
    tips = {b"HEAD", *git.run("for-each-ref", "--format=%(objectname)", "refs/worktree", "refs/bisect").split()}
    # Commits that a checkout left behind are known to the reflog alone. Those amended or reset away were given up.
    for subject in git.records("log", "--walk-reflogs", "--no-show-signature", "-z", "--format=%gs", "HEAD", "--"):
        if match := _LEFT_DETACHED.match(subject):
            tips.add(match[1])
    branch = git.run("branch", "--show-current")
    others = [*([b"--exclude=" + branch] if branch else []), b"--branches", b"--tags", b"--remotes"]
    if unmerged := git.run("rev-list", "--max-count=1", *tips, "--not", base, *others, "--"):
        yield Kept(Why.COMMITS, b"", f"{text(unmerged[:12])} is on no other branch, tag or remote")


def _in_folder(entry: Entry, top: int, folder: bytes, caches: tuple[str, ...]) -> Iterator[Kept]:
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty")
    for record in entry.git.records(*status):
        yield Kept(Why.CHANGED, record[3:][:MAX_PATH])
    tracked = set()
    for record in entry.git.records("ls-files", "-v", "-z"):
        flag, path = record[:1], record[2:]
        tracked.add(path)
        # A sparse checkout flags files too, but those are absent.
        if (flag.islower() or flag == b"S") and os.path.lexists(os.path.join(folder, path)):
            yield Kept(Why.HIDDEN, path[:MAX_PATH])
    yield from Strays(tracked, caches).find(top)
