"""Damage in the write-ahead log. SQLite takes a bad frame for the end, and silently drops every commit after it."""

import os
import sys

_HEADER, _FRAME_HEADER = 32, 24
_MAGIC = b"\x37\x7f\x06"


def dropped_commits(path: str, page_size: int) -> int:
    """How many commits lie beyond what SQLite accepted when it last read the ledger at `path`.

    A power cut can tear only the last one. Call this with no connection open: closing a file drops its locks.
    """
    try:
        with open(f"{path}-shm", "rb") as index, open(f"{path}-wal", "rb") as log:
            accepted = int.from_bytes(index.read(20)[16:], sys.byteorder)
            header, step = log.read(_HEADER), _FRAME_HEADER + page_size
            starts = range(_HEADER + accepted * step, os.fstat(log.fileno()).st_size - step + 1, step)
            frames = [os.pread(log.fileno(), _FRAME_HEADER, start) for start in starts]
    except FileNotFoundError:
        return 0
    # The log is reused from its start with a new salt, so frames with another are from before a checkpoint.
    current = (frame for frame in frames if frame[8:16] == header[16:24] or not header.startswith(_MAGIC))
    return sum(any(frame[4:8]) for frame in current)
