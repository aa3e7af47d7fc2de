"""A detached job's output file: a header, then a ring that holds the latest output.

The header has the count of all bytes written, the ring's size, the keeper's receipt as JSON, and the offset of
the latest write that failed. It is written in place, so those two can be left on a full disk.
"""

from __future__ import annotations

import os

from admitd.protocol import fastjson

HEADER = 512
CHUNK = 1 << 16
_RECEIPT = 16
_GAP = HEADER - 20  # in decimal, or blank


def create(fd: int, limit: int) -> None:
    os.pwrite(fd, (bytes(8) + (limit - HEADER).to_bytes(8)).ljust(HEADER), 0)


def extent(fd: int) -> tuple[int, int]:
    """The bytes written so far, and the ring's size."""
    head = os.pread(fd, _RECEIPT, 0)
    return int.from_bytes(head[:8]), int.from_bytes(head[8:])


def receipt(fd: int) -> bytes:
    return os.pread(fd, _GAP - _RECEIPT, _RECEIPT)


def has_gap(fd: int, offset: int) -> bool:
    """Whether output that belongs at `offset` or later could not be written."""
    latest = os.pread(fd, HEADER - _GAP, _GAP).strip()
    return latest.isdigit() and int(latest) >= offset


def read(fd: int, offset: int, most: int) -> tuple[int, bytes]:
    """Output from `offset`, or from the oldest that is left; and where it starts."""
    written, size = extent(fd)
    if not size or offset >= written:
        return min(offset, written), b""
    start = max(offset, written + CHUNK - size)  # one chunk may be under way
    data = os.pread(fd, max(min(most, written - start, size - start % size), 0), HEADER + start % size)
    overwritten = min(max(extent(fd)[0] + CHUNK - size - start, 0), len(data))
    return start + overwritten, data[overwritten:]


def start_of_last_lines(fd: int, count: int) -> int:
    """The offset of the last `count` lines; 0 if the ring has no more than that."""
    written, size = extent(fd)
    if not count or not size:
        return written
    end = written - 1  # a line end that comes last starts no line
    while end > 0:
        wanted = max(end - CHUNK, (end - 1) // size * size)  # one read does not go round the ring's end
        start, data = read(fd, wanted, end - wanted)
        data = data[: max(end - start, 0)]
        if (found := data.count(b"\n")) >= count:
            return start + len(data.rsplit(b"\n", count)[0]) + 1
        if start > wanted:
            break
        count, end = count - found, start
    return 0


class Writer:
    def __init__(self, fd: int, written: int, size: int) -> None:
        self._fd, self._written, self._size = fd, written, size
        self.lost = 0

    def write(self, data: bytes) -> None:
        """A full disk loses output, and never the job."""
        try:
            while data:
                at = self._written % self._size
                count = os.pwrite(self._fd, data[: self._size - at], HEADER + at)
                self._written, data = self._written + count, data[count:]
                os.pwrite(self._fd, self._written.to_bytes(8), 0)
        except OSError:
            self.lost += len(data)
            self._mark_gap()

    def _mark_gap(self) -> None:
        try:
            os.pwrite(self._fd, b"%d" % self._written, _GAP)
        except OSError:
            pass  # a filesystem that copies on write may have no room even for this

    def leave_receipt(self, fields: dict[str, float]) -> None:
        os.pwrite(self._fd, fastjson.dumps(fields).ljust(_GAP - _RECEIPT), _RECEIPT)
