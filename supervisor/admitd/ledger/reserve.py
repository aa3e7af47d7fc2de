"""Disk space that is set aside beside the ledger, so that it can be opened, and can record ends, on a full disk."""

import os
from contextlib import suppress

PIECE = 128 * 1024
PIECES = 16  # separate files, because a disk can also run out of inodes
PORTION = 4  # the pieces that are given up at a time; the last portion is only for opening the ledger


class Reserve:
    def __init__(self, ledger: str) -> None:
        self._folder = f"{ledger}-reserve"
        self._held = [number for number in range(PIECES) if self._is_whole(number)]

    def release(self, *, to_open: bool = False) -> bool:
        """Give a portion back to the filesystem. False if there was none to spare."""
        count = min(len(self._held) - (0 if to_open else PORTION), PORTION)
        for _ in range(count):
            self._remove(self._held.pop())
        return count > 0

    def refill(self) -> None:
        """Take as much as is missing and free. Call it as soon as the ledger has had what it needed."""
        for number in [number for number in range(PIECES) if number not in self._held]:
            try:
                with suppress(FileExistsError):
                    os.mkdir(self._folder, 0o700)  # a state folder that was moved away must not be made anew
                fd = os.open(self._path(number), os.O_WRONLY | os.O_CREAT, 0o600)
                try:
                    os.posix_fallocate(fd, 0, PIECE)
                finally:
                    os.close(fd)
            except OSError:
                self._remove(number)
                return
            self._held.append(number)

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number}"

    def _is_whole(self, number: int) -> bool:
        with suppress(OSError):
            return os.path.getsize(self._path(number)) == PIECE
        return False

    def _remove(self, number: int) -> None:
        with suppress(OSError):
            os.unlink(self._path(number))
