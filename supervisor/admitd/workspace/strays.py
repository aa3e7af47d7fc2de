"""Finds files in a worktree that git does not track.

Git's own list will not do: it passes over unreadable or very deep folders, a `.git` inside a tracked folder, and
whatever lies in the folder of a submodule that was never initialised.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from .kernel import opened
from .results import MAX_KEPT, Kept, Why
from .walk import Walk

_CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"


class _Enough(Exception):
    pass


class Search(Walk):
    """Any part that cannot be walked is a finding too."""

    def __init__(self) -> None:
        super().__init__()
        self._found: list[Kept] = []

    def find(self, top: int) -> list[Kept]:
        with suppress(_Enough):
            self.run(top)
        return self._found

    def blocked(self, kept: Kept) -> None:
        self._found.append(kept)
        if len(self._found) >= MAX_KEPT:
            raise _Enough


class Strays(Search):
    def __init__(self, tracked: set[bytes], caches: Iterable[str]) -> None:
        super().__init__()
        self._tracked = tracked
        self._caches = [pattern.rstrip("/") for pattern in caches]
        self._tracked_folders: set[bytes] = set()
        for path in tracked:
            while (path := path.rpartition(b"/")[0]) and path not in self._tracked_folders:
                self._tracked_folders.add(path)

    def file(self, name: str, status: os.stat_result) -> None:
        path = self.path(name)
        if path in self._tracked or (path == b".git" and stat.S_ISREG(status.st_mode)):
            return
        holds_data = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        if holds_data and not self._is_named_cache(name, path):
            self.blocked(self.kept(Why.REPOSITORY if name == ".git" else Why.UNTRACKED, name))

    def wants(self, name: str, status: os.stat_result) -> bool:
        if name == ".git":
            self.blocked(self.kept(Why.REPOSITORY, name))
            return False
        path = self.path(name)
        if path in self._tracked_folders or path in self._tracked:
            return True
        return not (self._is_named_cache(name, path) or self._is_tagged_cache(name))

    def _is_named_cache(self, name: str, path: bytes) -> bool:
        whole = os.fsdecode(path)
        return any(fnmatchcase(whole if "/" in glob else name, glob.lstrip("/")) for glob in self._caches)

    def _is_tagged_cache(self, name: str) -> bool:
        try:
            with opened(f"{name}/CACHEDIR.TAG", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, self.fd) as tag:
                return stat.S_ISREG(os.fstat(tag).st_mode) and os.read(tag, len(_CACHE_SIGNATURE)) == _CACHE_SIGNATURE
        except OSError:
            return False


class WrittenSince(Search):
    """For a worktree whose removal was cut short: git would take what is already deleted for changes."""

    def __init__(self, moment_ns: int) -> None:
        super().__init__()
        self._moment_ns = moment_ns

    def file(self, name: str, status: os.stat_result) -> None:
        # The ctime also shows a file that was moved in, but it follows what happens to a file's other links.
        if (status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns) > self._moment_ns:
            self.blocked(self.kept(Why.CHANGED, name, "written after removal began"))
