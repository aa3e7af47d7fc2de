"""Saves the commits that only a worktree's reflog still leads to, because that reflog goes with the worktree."""

import os

from .entry import Entry, Stage
from .git import Git
from .results import MAX_KEPT, Worktree, text


def save_commits(worktree: Worktree) -> tuple[str, ...]:
    """Gives each line of such commits a ref in the repository. Returns the first refs, with those of earlier calls."""
    entry = Entry(worktree)
    if entry.stage() not in (Stage.READY, Stage.LOCKED, Stage.REMOVING):
        return ()
    git, prefix = Git(b"--git-dir", entry.path), b"refs/admitd/" + os.path.basename(entry.path)
    visited = set(git.run("log", "--walk-reflogs", "--no-show-signature", "--format=%H", "HEAD", "--").split())
    # What HEAD leads to is either on a branch, or is work for which the whole worktree is kept.
    listing = git.run("rev-list", "--parents", *visited, "--not", worktree.commit, "HEAD", "--glob=refs/*", "--")
    unreachable = [line.split() for line in listing.splitlines()]
    parents = {parent for _, *own in unreachable for parent in own}
    for tip in (commit for commit, *_ in unreachable if commit not in parents):
        git.run("update-ref", prefix + b"/" + tip[:12], tip)
    return tuple(map(text, git.run("for-each-ref", f"--count={MAX_KEPT}", "--format=%(refname)", prefix).split()))
