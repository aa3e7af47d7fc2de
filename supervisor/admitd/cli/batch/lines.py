"""The commands of a batch file, read as they are needed."""

import codecs
import io
import os
import stat
from collections import deque
from typing import NamedTuple

from admitd.core.errors import InvalidRequest
from admitd.core.quantities import format_size
from admitd.protocol.ops import Op, Wait, drive

MAX_LINE = 131071  # the kernel's limit for one argument


class Line(NamedTuple):
    number: int
    command: bytes


class Lines:
    """Blank lines and comments are left out. A file is checked whole before its first line is given."""

    def __init__(self, path: str) -> None:
        self._name = "stdin" if path == "-" else path
        self._fd = 0 if path == "-" else os.open(path, os.O_RDONLY)
        self.total: int | None = None
        self._restart()
        if stat.S_ISDIR(mode := os.fstat(self._fd).st_mode):
            raise InvalidRequest(f"{path} is a folder; name a file with one command on each line")
        if stat.S_ISREG(mode):
            start = os.lseek(self._fd, 0, os.SEEK_CUR)
            self.total = sum(1 for _ in iter(lambda: drive(self.next()), None))
            os.lseek(self._fd, start, os.SEEK_SET)
            self._restart()

    def _restart(self) -> None:
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("surrogateescape"), True)
        self._ready: deque[Line] = deque()
        self._rest = ""
        self._number = 0
        self._ended = False

    def next(self) -> Op[Line | None]:
        while not self._ready and not self._ended:
            yield Wait([self._fd])
            data = os.read(self._fd, 1 << 16)
            self._ended = not data
            *whole, self._rest = (self._rest + self._decoder.decode(data, self._ended) + "\n" * self._ended).split("\n")
            for text in whole:
                self._number += 1
                self._take(text)
            self._check(self._number + 1, self._rest.encode(errors="surrogateescape"))
        return self._ready.popleft() if self._ready else None

    def _take(self, text: str) -> None:
        command = text.encode(errors="surrogateescape")
        self._check(self._number, command)
        if command.strip() and not command.lstrip().startswith(b"#"):
            if (len(command) - len(command.rstrip(b"\\"))) % 2:
                raise InvalidRequest(
                    f"{self._name}, line {self._number}, ends in a backslash; put each command on one line"
                )
            self._ready.append(Line(self._number, command))

    def _check(self, number: int, command: bytes) -> None:
        if b"\0" in command:
            raise InvalidRequest(
                f"{self._name}, line {number}, holds a NUL byte, as UTF-16 text does; save it as UTF-8"
            )
        if len(command) > MAX_LINE:
            raise InvalidRequest(f"{self._name}, line {number}, is over {format_size(MAX_LINE)}; move it into a script")
