"""Which keyed lines a batch has printed. Their daemons count the output of all others as lost."""

from collections.abc import Callable
from typing import NamedTuple

from admitd.cli.batch.report import Report
from admitd.protocol.ops import Op

_AT_ONCE = 1000


class Attempt(NamedTuple):
    id: int
    number: int
    worker: str = ""  # under Dask


class Receipts:
    def __init__(self, report: Report) -> None:
        self.attempts: dict[int, Attempt] = {}  # by keyed line
        self._report = report
        self._printed: list[Attempt] = []  # until the daemon knows of it
        report.on_written = self._written

    def confirm(self, send: Callable[[list[Attempt]], Op[None]]) -> Op[None]:
        while some := self._printed[:_AT_ONCE]:
            yield from send(some)
            del self._printed[: len(some)]

    def unwritten(self) -> list[Attempt]:
        return [self.attempts[line] for line in self._report.unwritten.copy() if line in self.attempts]

    def _written(self, line: int) -> None:
        if attempt := self.attempts.get(line):
            self._printed.append(attempt)
