"""What a batch shows: each job's output in one piece, a progress bar on a terminal, and a closing summary."""

import os
import select
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from admitd.cli import terminal
from admitd.cli.lines import Line
from admitd.client.relay import relay
from admitd.core.quantities import format_time
from admitd.core.text import shorten, to_wire

if TYPE_CHECKING:
    from rich.progress import Progress

_LISTED = 20  # failed lines that the summary names


class Tally:
    def __init__(self, total: int | None, *, quiet: bool) -> None:
        self.waiting = self.running = self.joined = 0
        self.is_writing = False
        self._open = {number for number, stream in ((1, sys.stdout), (2, sys.stderr)) if stream}
        self._quiet, self._began, self._total = quiet, time.monotonic(), total
        self._outcomes: Counter[str] = Counter()
        self._failed: list[int] = []
        self._bar = _progress(total) if not quiet and terminal.is_terminal() else None

    @property
    def failures(self) -> int:
        return self._outcomes.total() - self._outcomes["succeeded"]

    @property
    def has_begun(self) -> bool:
        return bool(self._outcomes)

    @property
    def has_bar(self) -> bool:
        return self._bar is not None

    def refresh(self) -> None:
        if self._bar:
            state = f"{self.running} running, {self.waiting} waiting" + (
                f", {self.failures} failed" if self.failures else ""
            )
            self._bar.update(self._bar.task_ids[0], completed=self._outcomes.total(), description=state, refresh=True)

    def ended(self, line: Line, outcome: str, remarks: Sequence[str], output: Mapping[int, IO[bytes]]) -> None:
        """`output` has what the job wrote to descriptors 1 and 2, each positioned at its end."""
        self._outcomes[outcome] += 1
        if outcome != "succeeded" and len(self._failed) < _LISTED:
            self._failed.append(line.number)
        written = {number: file for number, file in output.items() if file.tell() and number in self._open}
        if written or remarks:
            with self._bar_hidden():
                for number, file in sorted(written.items()):
                    self._copy(file, number)
                for remark in remarks:
                    terminal.say(f"line {line.number} ({shorten(to_wire(line.command), 60)}): {remark}")

    def pass_on(self, pipe: int, number: int) -> None:
        """What a line's leftover processes write from now on goes straight to descriptor `number`."""
        if number in self._open:
            relay(pipe, number)
        else:
            with open(os.devnull, "wb") as null:
                relay(pipe, null.fileno())

    def say(self, message: str) -> None:
        with self._bar_hidden():
            terminal.say(message)

    def hide(self) -> None:
        if self._bar:
            self._bar.stop()

    def close(self, *, interrupted: bool = False) -> None:
        self.hide()
        if self._quiet and not self.failures:
            return
        count = self._outcomes.total()
        total, took = self._total or count, format_time(time.monotonic() - self._began)
        summary = f"{count}{f' of {total}' if total != count else ''} job{'s' * (total != 1)} in {took}"
        if interrupted:
            summary = f"interrupted after {summary}"
        if count:
            summary += ": " + ", ".join(f"{number} {outcome}" for outcome, number in self._outcomes.most_common())
        if self.joined:
            summary += f" ({self.joined} not run again, because of the key)"
        if self._failed:
            more = ", ..." if self.failures > len(self._failed) else ""
            summary += f"; see line{'s' * (self.failures > 1)} {', '.join(map(str, sorted(self._failed)))}{more}"
        terminal.say(summary)

    def _copy(self, file: IO[bytes], fd: int) -> None:
        """After an error or a signal in here, nothing more is written to that descriptor."""
        file.seek(-1, os.SEEK_END)
        if self._bar and os.isatty(fd) and file.read(1) != b"\n":
            file.write(b"\n")  # or the bar would be drawn over its last line
        file.seek(0)
        self._open.remove(fd)
        self.is_writing = True
        try:
            while data := file.read(1 << 16):
                _write(fd, data)
        finally:
            self.is_writing = False
        self._open.add(fd)

    @contextmanager
    def _bar_hidden(self) -> Iterator[None]:
        self.hide()
        yield
        if self._bar:
            self._bar.start()


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:  # another program has made the descriptor non-blocking
            select.select([], [fd], [])


def _progress(total: int | None) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        *(BarColumn(bar_width=None), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        expand=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
