"""Output that is kept until its job has ended: in memory while it is small, and then in a nameless file in TMPDIR."""

import errno
import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, cast

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_IN_MEMORY = 1 << 17


def why_lost(file: object) -> str | None:
    """None unless this capture was given up."""
    assert isinstance(file, Capture)
    if not file.error:
        return None
    return (
        f"its output was lost, because it could not be kept in {tempfile.tempdir or 'TMPDIR'}: "
        f"{file.error.strerror}. Have it write to a file, or set TMPDIR to a larger folder"
    )


class Captures:
    """Those of all running jobs. When the disk is full the largest is given up, whichever of them found it so."""

    def __init__(self, free_space: Callable[[], bool] = lambda: False) -> None:
        """`free_space` is tried first, and returns whether there was anything that it could free."""
        self._free_space = free_space
        self._running: set[Capture] = set()

    def new(self) -> IO[bytes]:
        self._running.add(capture := Capture(self))
        return cast("IO[bytes]", capture)

    def complete(self, file: object) -> None:
        """Call when its job has ended. From then on it is not given up."""
        assert isinstance(file, Capture)
        self._running.discard(file)

    def make_room(self, writer: "Capture", error: OSError) -> None:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            writer.give_up(error)
        elif not self._free_space():
            max((writer, *self._running), key=lambda capture: capture.size_on_disk).give_up(error)


class Capture(io.BufferedIOBase):
    """It is written to its end, and only then read. Once it is given up it is empty, and a write raises `error`."""

    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._file: IO[bytes] = io.BytesIO()
        self.size_on_disk = 0
        self.error: OSError | None = None

    def write(self, data: "ReadableBuffer", /) -> int:
        piece = bytes(data)
        while not self.error:
            try:
                self._append(piece)
                return len(piece)
            except OSError as error:
                self._captures.make_room(self, error)
        raise self.error

    def read(self, size: int | None = -1, /) -> bytes:
        return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._captures.complete(self)
        self._file.close()
        super().close()

    def give_up(self, error: OSError) -> None:
        self._file.close()
        self._file, self.size_on_disk, self.error = io.BytesIO(), 0, error

    def _append(self, data: bytes) -> None:
        """After an error it is as it was, so that the same data can be appended again."""
        if not isinstance(self._file, io.BytesIO):
            self._write_to_disk(self._file, data)
        elif self._file.tell() + len(data) <= _IN_MEMORY:
            self._file.write(data)
        else:
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            try:
                self._write_to_disk(file, self._file.getvalue() + data)
            except OSError:
                file.close()
                raise
            self._file = file

    def _write_to_disk(self, file: IO[bytes], data: bytes) -> None:
        file.seek(self.size_on_disk)
        while data:
            data = data[file.write(data) :]
        self.size_on_disk = file.tell()
