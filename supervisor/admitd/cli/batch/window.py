"""Keeps a window of a batch's lines in flight, wherever they run."""

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NamedTuple

from admitd.cli import ending
from admitd.cli.batch.lines import Line, Lines
from admitd.cli.batch.receipts import Attempt, Receipts
from admitd.cli.batch.report import Report
from admitd.core import errors
from admitd.core.quantities import format_time
from admitd.keeper.process import signal_pipe
from admitd.protocol.link import Unreachable
from admitd.protocol.ops import Op, Tasks, Wait, drive

if TYPE_CHECKING:
    from admitd.protocol.link import Json

AHEAD = 64  # requests that wait at the daemon, so that it has small jobs to fill gaps with
_DESCRIPTORS = 8  # for each job
_FOR_ALL_LINES = (
    errors.InvalidRequest,
    errors.NeverFits,
    errors.CannotEnforce,
    errors.NotPermitted,
    errors.NoSuchExecution,
    errors.WrongState,
)
_NOT_STARTED = {errors.DeadlineExceeded: "deadline-exceeded", errors.Blocked: "blocked", errors.Cancelled: "stopped"}


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


class Verdict(NamedTuple):
    outcome: str
    remarks: list[str]
    joined: bool = False


def verdict(execution: "Json", *, joined: bool) -> Verdict:
    remarks = ending.remarks(execution)
    if execution["exit_status"] and not execution["reason"] and execution["outcome"] != "unknown":
        remarks.append(
            f"killed by signal {execution['signal']}" if execution["signal"] else f"exit code {execution['exit_code']}"
        )
    outcome = execution["outcome"] or ("succeeded" if execution["exit_status"] == 0 else "failed")
    return Verdict(outcome, remarks, joined)


class Item:
    """One line in flight. Whoever runs it calls `start`, and leaves what it wrote in `output`."""

    def __init__(self, line: Line, wanted: "Json", on_start: Callable[[], None]) -> None:
        self.line, self.wanted, self._on_start = line, wanted, on_start
        self.output: dict[int, IO[bytes]] = {}
        self.held: dict[int, int] = {}  # the pipes that its leftover processes still write to
        self.created, self.started = time.monotonic(), False

    def start(self) -> None:
        if not self.started:
            self.started = True
            self._on_start()


class Runner:
    """Where the lines run. An exception thrown into `run` must stop the job before it is passed on."""

    def __init__(self, report: Report) -> None:
        self._report, self._receipts = report, Receipts(report)

    def run(self, item: Item) -> Op[Verdict]:
        raise NotImplementedError

    def meanwhile(self) -> list[Op[None]]:
        return []

    def recorded_keys(self, prefix: str, tenant: str | None) -> dict[str, str]:
        """The keys in use that are `prefix` and a number, each with the digest of its command."""
        raise NotImplementedError

    def confirm_output(self) -> Op[None]:
        """Tell the daemons which keyed lines have been printed. What fails here is tried again by the next call."""
        with suppress(errors.AdmitError, OSError):
            yield from self._receipts.confirm(self._confirm)

    def report_lost_output(self, why: str) -> Op[None]:
        """For the keyed lines that have run, and that have not been printed."""
        if attempts := self._receipts.unwritten():
            with suppress(errors.AdmitError, OSError):  # the batch fails either way, and for its own reason
                yield from self._report_lost(attempts, why)

    def _confirm(self, attempts: list[Attempt]) -> Op[None]:
        raise NotImplementedError

    def _report_lost(self, attempts: list[Attempt], why: str) -> Op[None]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Batch:
    def __init__(self, lines: Lines, wanted: "Json", jobs: int | None, report: Report, runner: Runner) -> None:
        self._lines, self._wanted, self._report, self._runner = lines, wanted, report, runner
        self._most = min(jobs or 1 << 30, max((resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 32) // _DESCRIPTORS, 1))
        self._tasks = Tasks()
        self._key_of: Callable[[Line], str] | None = None
        self._reading = self._exhausted = self._confirming = False
        self._began = time.monotonic()
        self._no_daemon: errors.AdmitError | None = None
        self._signals = {
            int(number)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            if signal.getsignal(number) != signal.SIG_IGN
        }

    def main(self) -> None:
        if "key" in self._wanted:
            from admitd.cli.batch.keys import LineKeys

            prefix = f"{self._wanted['key']}:"
            self._key_of = LineKeys(prefix, self._runner.recorded_keys(prefix, self._wanted.get("tenant"))).of
        for op in (self._watch_signals(), self._follow_printer(), *self._runner.meanwhile()):
            self._tasks.start(op)
        if self._report.has_bar:
            self._tasks.start(self._draw())
        self._feed()
        drive(self._tasks.run(lambda: self._exhausted and not self._in_flight))
        self._report.printer.check()
        if self._no_daemon:
            raise self._no_daemon

    @property
    def _in_flight(self) -> int:
        """A line counts until its output is written."""
        return self._report.waiting + self._report.running + self._report.printer.backlog

    def _follow_printer(self) -> Op[None]:
        while True:
            yield from self._report.printer.progress()
            self._feed()
            if self._key_of and not self._confirming:
                self._confirming = True
                self._tasks.start(self._confirm())

    def _confirm(self) -> Op[None]:
        yield from self._runner.confirm_output()
        self._confirming = False

    def _watch_signals(self) -> Op[None]:
        """A signal is taken between two steps, never in the middle of one."""
        signals = signal_pipe(self._signals)
        for number in self._signals:
            signal.signal(number, self._on_signal)
        yield Wait([signals])
        raise Interrupted(os.read(signals, 1)[0])

    def _on_signal(self, number: int, _: object) -> None:
        for each in self._signals:
            signal.signal(each, signal.SIG_DFL)  # a second one ends the batch at once, and the daemon kills its jobs
        if self._report.awaits_reader:  # which may never read, like a pager
            raise Interrupted(number)

    def _draw(self) -> Op[None]:
        while True:
            self._report.refresh()
            yield Wait(timeout=0.1)

    def _has_room(self) -> bool:
        return self._report.waiting + self._report.printer.backlog < AHEAD and self._in_flight < self._most

    def _feed(self) -> None:
        if not self._reading and not self._exhausted and self._has_room():
            self._reading = True
            self._tasks.start(self._read())

    def _read(self) -> Op[None]:
        while self._has_room() and not self._exhausted:
            if line := (yield from self._lines.next()):
                self._report.waiting += 1
                wanted = self._wanted | {"key": self._key_of(line)} if self._key_of else self._wanted
                self._tasks.start(self._job(Item(line, wanted, self._on_start)))
            else:
                self._exhausted = True
        self._reading = False

    def _on_start(self) -> None:
        self._report.waiting -= 1
        self._report.running += 1
        self._feed()

    def _count_down(self, item: Item) -> None:
        """The deadline is the whole batch's, however late a line gets its turn."""
        if (deadline := self._wanted.get("deadline")) is not None:
            if (left := self._began + deadline - time.monotonic()) <= 0:
                message = f"not started by the batch's --deadline of {format_time(deadline)}"
                if self._lines.total is None:  # a stream may never end
                    self._exhausted, message = True, f"{message}, so no more lines are read"
                raise errors.DeadlineExceeded(message)
            item.wanted = item.wanted | {"deadline": left}

    def _job(self, item: Item) -> Op[None]:
        report = self._report
        try:
            self._count_down(item)
            outcome, remarks, joined = yield from self._runner.run(item)
        except (errors.ShuttingDown, Unreachable) as error:  # the lines that run need no daemon to finish
            if isinstance(error, Unreachable) and not (report.running or report.has_begun):
                raise
            self._no_daemon, self._exhausted = error, True
            outcome, remarks, joined = (
                "unknown" if item.started and isinstance(error, Unreachable) else "stopped",
                [],
                False,
            )
        except _FOR_ALL_LINES:
            raise
        except errors.AdmitError as error:
            outcome, remarks, joined = _NOT_STARTED.get(type(error), "refused"), [error.message], False
        except KeyboardInterrupt:
            if item.started:
                report.ended(item.line, "stopped", [], item.output, item.held)
            raise
        report.waiting, report.running = report.waiting - (not item.started), report.running - item.started
        report.joined += joined
        report.ended(item.line, outcome, remarks, item.output, item.held)
        self._feed()
