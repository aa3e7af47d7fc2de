"""What `Workers.call` can be asked to do. `Operation[R]` gives an `R` or a `Failure`. Paths are absolute bytes."""

from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from .results import Folder, Inspection, Listing, Location, Proof, Removal, Result, Revision, Saved, Usage, Worktree

R = TypeVar("R", bound=Result)


class Lane(Struct, frozen=True):
    """Operations wait only for others in their own lane."""

    name: str
    width: int  # running at once; one user gets at most half
    timeout: float
    background: bool  # at low CPU and IO priority


QUICK = Lane("quick", width=8, timeout=10, background=False)
CHECKOUT = Lane("checkout", width=4, timeout=600, background=False)
SCAN = Lane("scan", width=4, timeout=120, background=True)
PROMPT_SCAN = Lane("prompt scan", width=8, timeout=120, background=False)
CLEANUP = Lane("cleanup", width=4, timeout=600, background=True)


class Operation(Struct, Generic[R], frozen=True, tag=True):
    lane: ClassVar[Lane]
    returns: ClassVar[type[Result]]


class Identify(Operation[Location], frozen=True):
    """Finds the filesystem that holds `path`, or would hold it, with its free space. Follows symlinks."""

    lane = QUICK
    returns = Location
    path: bytes


class ProveGone(Operation[Proof], frozen=True):
    """GONE only on ENOENT with the nearest parent still on `device` and under `mount`, as `Identify` gave them.

    The device alone cannot tell that a bind mount of the same filesystem is missing.
    """

    lane = QUICK
    returns = Proof
    path: bytes
    device: int
    mount: bytes


class ListFolder(Operation[Listing], frozen=True):
    """Names what is in a folder, so that cleanup can report what the ledger does not know. Pages with `after`."""

    lane = QUICK
    returns = Listing
    path: bytes
    after: bytes = b""


class CreateFolder(Operation[Folder], frozen=True):
    """Makes a private (0700) folder and its missing parents, for scratch space or to hold a worktree.

    An empty private folder of the caller's at `path` is taken for an earlier attempt's. Anything else there, or a
    parent that belongs to neither the caller nor root, is a CONFLICT: not ours, so drop the record and leave it.
    """

    lane = QUICK
    returns = Folder
    path: bytes


class Measure(Operation[Usage], frozen=True):
    """Counts the blocks and inodes that a folder holds privately, its own included. A plain file will do too.

    No symlink is followed, not even at `path`. Hard-linked files and other mounts are left out. Blocks shared by
    reflink count as private. Fails with DOUBT if a part cannot be read and with LIMIT past `max_entries`.
    """

    lane = SCAN
    returns = Usage
    path: bytes
    max_entries: int = 1_000_000


class MeasurePromptly(Measure, frozen=True):
    """The same at normal priority, for when a job's start or a filesystem's floor waits for the answer."""

    lane = PROMPT_SCAN


class RemoveTree(Operation[Removal], frozen=True):
    """Removes a folder if it is still the recorded one. Follows no symlink and enters no mount.

    What cannot be removed is kept and the rest goes. A call that timed out has made progress: repeat it.
    """

    lane = CLEANUP
    returns = Removal
    folder: Folder


class ResolveCommit(Operation[Revision], frozen=True):
    """Finds the repository around the folder `path`, and the commit that `ref` names there."""

    lane = QUICK
    returns = Revision
    path: bytes
    ref: str = "HEAD"


class EstimateWorktree(Operation[Usage], frozen=True):
    """Sizes a fresh checkout and its index from the commit's tree, for the destination's `block_size`.

    Room to grow is not included, nor is what a filter such as git-lfs expands.
    """

    lane = CHECKOUT
    returns = Usage
    repository: bytes
    commit: str
    block_size: int = 4096
    max_entries: int = 5_000_000


class CreateWorktree(Operation[Worktree], frozen=True):
    """Checks a commit out into the empty folder that `CreateFolder` made. Hooks do not run; submodules stay empty.

    The folder's name also names the entry in the repository: letters, digits, `-` and `_` only, and unique there. A
    half-made worktree is made afresh and a finished one is left as it is. After a failure, `RemoveWorktree` undoes it.
    """

    lane = CHECKOUT
    returns = Worktree
    worktree: Worktree


class InspectWorktree(Operation[Inspection], frozen=True):
    """Looks for anything that removal would lose, and changes nothing. Doubt is a finding; so treat a `Failure`.

    Commits are work if made since the worktree's own and reachable from no other branch, tag or remote. `caches` are
    glob patterns for a name (`node_modules`, `*.pyc`) or, with a slash, for a path from the top. These and folders with
    a valid CACHEDIR.TAG are not work, unless they hold tracked files.
    """

    lane = CLEANUP
    returns = Inspection
    worktree: Worktree
    caches: tuple[str, ...] = ()


class SaveCommits(Operation[Saved], frozen=True):
    """Makes the refs that `RemoveWorktree` would, for a worktree that is still in use. It removes nothing."""

    lane = CLEANUP
    returns = Saved
    worktree: Worktree


class RemoveWorktree(Operation[Removal], frozen=True):
    """Removes a worktree and its own entry in the repository. Branches and other entries stay.

    It inspects first, and with any finding removes nothing and returns the findings as `kept`. Only `discard`, which is
    for the owner's explicit wish, skips that. A half-made or half-removed worktree needs no `discard`.
    Without `discard`, commits that only its reflog leads to get refs under refs/admitd, whether or not it then goes.
    """

    lane = CLEANUP
    returns = Removal
    worktree: Worktree
    caches: tuple[str, ...] = ()
    discard: bool = False
