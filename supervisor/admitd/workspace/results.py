"""What operations return. A worker's reply is checked against these types, and is still only its user's word.

Paths are bytes. Paths and texts may hold control characters: escape them before they are shown.
"""

import enum
import os
from typing import Annotated

from msgspec import Meta, Struct

MAX_PATH = 4096
MAX_TEXT = 1000
MAX_KEPT = 20
MAX_NAMES = 2000

Path = Annotated[bytes, Meta(max_length=MAX_PATH)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Number = Annotated[int, Meta(ge=0)]  # all 64 bits, which is one more than an SQLite integer holds
Commit = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]


class Result(Struct, frozen=True, tag=True):
    pass


class Problem(enum.Enum):
    MISSING = "missing"
    DENIED = "denied"
    NO_SPACE = "no-space"
    CONFLICT = "conflict"  # something else is at the path
    INVALID = "invalid"
    LIMIT = "limit"  # more entries than the operation allows
    DOUBT = "doubt"  # part of a tree could not be read
    GIT = "git"
    SYSTEM = "system"
    BUSY = "busy"  # too many unfinished calls; nothing was started
    TIMEOUT = "timeout"  # may be half done
    WORKER = "worker"  # it did not start, died, or sent a bad reply; may be half done


class Failure(Result, frozen=True):
    """An operation gave no result. This is returned, not raised."""

    problem: Problem
    message: Text


class Failed(Exception):
    """Ends an operation inside a worker, which replies with `failure`."""

    def __init__(self, problem: Problem, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(problem, text(message))


class Folder(Result, frozen=True):
    """A folder as it was when seen or made. Store all of it: removal goes ahead only while it matches."""

    path: Path  # absolute, without symlinks
    device: Number
    inode: Number
    born: Count  # in ns, or 0 if not kept; ext4 hands a freed inode number to the very next folder
    mount: Path  # the mount point above it


class Filesystem(Struct, frozen=True):
    """`free_*` is what an unprivileged user may still take. Inode counts are None where there are none (btrfs)."""

    device: Number
    mount: Path
    in_memory: bool  # tmpfs or ramfs
    block_size: Count
    total_bytes: Count
    free_bytes: Count
    total_inodes: Count | None
    free_inodes: Count | None


class Location(Result, frozen=True):
    path: Path  # with symlinks resolved; use this one from here on
    inode: Number | None  # None while the path does not exist
    filesystem: Filesystem  # of the path, or else of its nearest parent


class Usage(Result, frozen=True):
    bytes: Count
    inodes: Count


class Presence(enum.Enum):
    PRESENT = "present"
    GONE = "gone"
    UNKNOWN = "unknown"


class Proof(Result, frozen=True):
    presence: Presence
    reason: Text = ""  # why it is unknown


class Listing(Result, frozen=True):
    names: Annotated[tuple[Path, ...], Meta(max_length=MAX_NAMES)]  # sorted
    more: bool


class Revision(Result, frozen=True):
    repository: Path  # the git directory that all its worktrees share
    commit: Commit
    prefix: Path  # where the given folder lies in its checkout: b"" or b"src/lib/"


class Worktree(Result, frozen=True):
    """Store all of it before `CreateWorktree`. It is detached at `commit`."""

    folder: Folder
    repository: Path
    commit: Commit


class Why(enum.Enum):
    REPLACED = "replaced"  # the path no longer leads to the recorded folder
    MOUNT = "mount"
    MOVED = "moved"  # the tree was rearranged during the walk; try again
    ERROR = "error"
    DOUBT = "doubt"
    COMMITS = "commits"
    CHANGED = "changed"  # staged or not
    UNTRACKED = "untracked"  # ignored or not
    REPOSITORY = "repository"  # a nested repository or an initialised submodule
    HIDDEN = "hidden"  # assume-unchanged or skip-worktree, so git would not report a change
    UNFINISHED = "unfinished"  # a rebase, merge or the like
    LOCKED = "locked"  # by `git worktree lock`


class Kept(Struct, frozen=True):
    why: Why
    path: Path  # relative to the folder; b"" for the folder as a whole
    detail: Text = ""


class Inspection(Result, frozen=True):
    work: Annotated[tuple[Kept, ...], Meta(max_length=MAX_KEPT)]  # the first findings; empty only if there is no work


class Saved(Result, frozen=True):
    refs: Annotated[tuple[Text, ...], Meta(max_length=MAX_KEPT)]  # the first that were made to save commits


class Removal(Result, frozen=True):
    gone: bool  # nothing is left, so the record can be dropped
    reclaimed: Count | None = 0  # bytes freed by this call; None if the folder had gone before it could be counted
    scanned: Count = 0
    removed: Count = 0
    kept: Annotated[tuple[Kept, ...], Meta(max_length=MAX_KEPT)] = ()  # the first reasons; never empty unless gone
    refs: Annotated[tuple[Text, ...], Meta(max_length=MAX_KEPT)] = ()  # the first that were made to save commits


def text(value: str | bytes | BaseException) -> str:
    """Fits any message into `Text`."""
    if isinstance(value, OSError) and value.strerror:
        named = isinstance(value.filename, str | bytes)
        value = f"{value.strerror}: {os.fsdecode(value.filename)}" if named else value.strerror
    raw = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace").strip()[:MAX_TEXT]
