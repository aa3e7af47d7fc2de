"""What a batch shows: each job's output in one piece, a progress bar on a terminal, and a closing summary."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING

from admitd.cli import terminal
from admitd.cli.batch.lines import Line
from admitd.cli.batch.printer import Printer
from admitd.client.relay import relay
from admitd.core.quantities import format_time
from admitd.core.text import shorten, to_wire

if TYPE_CHECKING:
    from rich.progress import Progress

_LISTED = 20  # failed lines that the summary names
_LAST_OUTPUT = 1.0  # how long an interrupted batch waits for a reader that takes nothing


class Report:
    def __init__(self, total: int | None, *, quiet: bool) -> None:
        self.waiting = self.running = self.joined = 0
        self.printer = Printer()
        self.awaits_reader = False
        self._open = {number for number, stream in ((1, sys.stdout), (2, sys.stderr)) if stream}
        self._broken: set[int] = set()  # descriptors to which a write has failed
        self.unwritten: set[int] = set()  # the lines that have ended, and whose output is not all written
        self.on_written: Callable[[int], None] = lambda line: None  # the printer's thread calls it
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
        if self._bar and not self.printer.backlog:
            state = f"{self.running} running, {self.waiting} waiting" + (
                f", {self.failures} failed" if self.failures else ""
            )
            self._bar.update(self._bar.task_ids[0], completed=self._outcomes.total(), description=state)
            self.printer.put(self._bar.refresh)

    def ended(
        self, line: Line, outcome: str, remarks: Sequence[str], output: Mapping[int, IO[bytes]], held: Mapping[int, int]
    ) -> None:
        """Takes over `output`, the files with what the job wrote to descriptors 1 and 2, each positioned at its end.

        `held` has the pipes to which its leftover processes still write, and they are passed on from here.
        """
        self._outcomes[outcome] += 1
        if outcome != "succeeded" and len(self._failed) < _LISTED:
            self._failed.append(line.number)
        said = [f"line {line.number} ({shorten(to_wire(line.command), 60)}): {remark}" for remark in remarks]
        task = partial(self._print, said, output, held, line.number)
        if has_output := any(file.tell() for file in output.values()):
            self.unwritten.add(line.number)
        if said or held or has_output:
            self.printer.put(task)
        else:
            task()

    def say(self, message: str) -> None:
        self.printer.put(partial(self._print, [message], {}, {}))

    def flush(self) -> bool:
        """Block until the reader has taken all that there is. Returns whether there was anything."""
        had_backlog, self.awaits_reader = self.printer.backlog > 0, True
        try:
            self.printer.drain()
        finally:
            self.awaits_reader = False
        return had_backlog

    def hide(self) -> None:
        if self._bar:
            self._bar.stop()

    def close(self, *, interrupted: bool = False) -> None:
        self.printer.drain(_LAST_OUTPUT)
        if self.printer.backlog and (self.printer.blocked_on != 1 or (2 in self._open and os.path.sameopenfile(1, 2))):
            return  # the summary would wait for that reader too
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

    def _print(
        self, said: Sequence[str], output: Mapping[int, IO[bytes]], held: Mapping[int, int], line: int = 0
    ) -> None:
        is_whole = not any(file.tell() and number in self._broken for number, file in output.items())
        written = {number: file for number, file in output.items() if file.tell() and number in self._open}
        if written or said:
            with self._bar_hidden():
                for number, file in sorted(written.items()):
                    self._copy(file, number)
                for message in said:
                    terminal.say(message)
        if is_whole and line in self.unwritten:
            self.on_written(line)
            self.unwritten.discard(line)
        for file in output.values():
            file.close()
        for number, pipe in held.items():
            if number in self._open:
                relay(pipe, number)
            else:
                with open(os.devnull, "wb") as null:
                    relay(pipe, null.fileno())

    def _copy(self, file: IO[bytes], fd: int) -> None:
        """After an error in here, nothing more is written to that descriptor."""
        file.seek(0)
        last = b""
        try:
            while data := file.read(1 << 16):
                self.printer.write(fd, last := data)
            if self._bar and os.isatty(fd) and not last.endswith(b"\n"):
                self.printer.write(fd, b"\n")  # or the bar would be drawn over its last line
        except OSError:
            self._open.remove(fd)
            self._broken.add(fd)
            raise

    @contextmanager
    def _bar_hidden(self) -> Iterator[None]:
        self.hide()
        yield
        if self._bar:
            self._bar.start()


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
