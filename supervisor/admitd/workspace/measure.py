"""Counts what a folder holds privately."""

import os
import stat

from .kernel import HANDLE, opened
from .operations import Measure
from .paths import absolute
from .results import Failed, Kept, Problem, Usage, Why, text
from .walk import Walk


class _Counter(Walk):
    def __init__(self, max_entries: int) -> None:
        super().__init__()
        self.max_entries = max_entries
        self.bytes = 0
        # A file that is renamed during the walk can be met twice. An overlay numbers each layer's files apart.
        self.inodes: set[int] = set()

    def count(self, status: os.stat_result) -> bool:
        if (inode := status.st_dev << 64 | status.st_ino) in self.inodes:
            return False
        self.inodes.add(inode)
        self.bytes += status.st_blocks * 512
        return True

    def file(self, name: str, status: os.stat_result) -> None:
        self._check_bound()
        if status.st_nlink == 1:
            self.count(status)

    def wants(self, name: str, status: os.stat_result) -> bool:
        self._check_bound()
        return self.count(status)

    def blocked(self, kept: Kept) -> None:
        if kept.why is not Why.MOUNT:
            raise Failed(Problem.DOUBT, f"{kept.detail or 'Moved during the scan'}: {text(kept.path)}")

    def _check_bound(self) -> None:
        if self.scanned > self.max_entries:
            raise Failed(Problem.LIMIT, f"more than {self.max_entries} entries")


def measure(operation: Measure) -> Usage:
    counter = _Counter(operation.max_entries)
    path = absolute(operation.path)
    if stat.S_ISREG((status := os.lstat(path)).st_mode):
        counter.file("", status)
    else:
        with opened(path, HANDLE | os.O_DIRECTORY) as top:
            counter.count(os.fstat(top))
            counter.run(top)
    return Usage(counter.bytes, len(counter.inodes))
