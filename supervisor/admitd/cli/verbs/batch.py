"""admit batch"""

import os
import resource
import signal
import subprocess
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING

from admitd.cli import ending, terminal
from admitd.cli.foreground import original_environment
from admitd.cli.lines import Line, Lines
from admitd.cli.parse import Arguments, UsageError
from admitd.cli.tally import Tally
from admitd.client import request
from admitd.client.finder import Finder
from admitd.client.job import Command, Ending
from admitd.client.piped import PipedRun
from admitd.client.spawning import SHELL, KeeperServer
from admitd.core import errors
from admitd.core.text import to_wire
from admitd.keeper.process import signal_pipe
from admitd.protocol.link import Link, Unreachable
from admitd.protocol.ops import Op, Tasks, Wait, drive

if TYPE_CHECKING:
    from admitd.protocol.link import Json

AHEAD = 64  # requests that wait at the daemon, so that it has small jobs to fill gaps with
_DESCRIPTORS = 8  # for each job
_FOR_ALL_LINES = (
    Unreachable,
    errors.InvalidRequest,
    errors.NeverFits,
    errors.CannotEnforce,
    errors.NotPermitted,
    errors.NoSuchExecution,
    errors.WrongState,
)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def main(arguments: Arguments) -> int:
    jobs, wanted = arguments.get("jobs"), arguments.wants()
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be 1 or more; leave it out to run as many as fit")
    lines = Lines(arguments.operands[0])
    tally = Tally(lines.total, quiet=bool(arguments.get("quiet")))
    try:
        Batch(lines, wanted, jobs, tally).main()
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or tally.has_begun:
            tally.close(interrupted=True)
        tally.hide()
        if isinstance(error, Interrupted):
            return -error.number
        raise
    tally.close()
    return 1 if tally.failures else 0


def for_line(wanted: "Json", line: Line) -> "Json":
    """Each line has a key of its own."""
    return wanted | {"key": f"{wanted['key']}:{line.number}"} if "key" in wanted else wanted


def verdict(execution: "Json") -> tuple[str, list[str]]:
    """A job's outcome, and what is to be said about it."""
    remarks = ending.remarks(execution)
    if execution["exit_status"] and not execution["reason"] and execution["outcome"] != "unknown":
        remarks.append(
            f"killed by signal {execution['signal']}" if execution["signal"] else f"exit code {execution['exit_code']}"
        )
    return execution["outcome"] or ("succeeded" if execution["exit_status"] == 0 else "failed"), remarks


class Batch:
    def __init__(self, lines: Lines, wanted: "Json", jobs: int | None, tally: Tally) -> None:
        self._lines, self._tally = lines, tally
        self._environment = original_environment()
        self._wanted = wanted | request.about_command([SHELL], request.current_folder(), self._environment)
        self._most = min(jobs or 1 << 30, max((resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 32) // _DESCRIPTORS, 1))
        self._finder, self._keepers, self._tasks = Finder(on_notice=terminal.say), KeeperServer(), Tasks()
        self._links: list[Link] = []
        self._reading = self._exhausted = False

    def main(self) -> None:
        self._tasks.start(self._watch_signals())
        if self._tally.has_bar:
            self._tasks.start(self._draw())
        self._feed()
        try:
            drive(self._tasks.run(lambda: self._exhausted and not self._tally.waiting + self._tally.running))
        finally:
            self._keepers.close()

    def _watch_signals(self) -> Op[None]:
        """A signal is taken between two steps, never in the middle of one."""
        wanted = {n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN}
        signals = signal_pipe(set(map(int, wanted)))
        yield Wait([signals])
        for number in wanted:
            signal.signal(number, signal.SIG_DFL)  # a second one ends the batch at once, and the daemon kills its jobs
        raise Interrupted(os.read(signals, 1)[0])

    def _draw(self) -> Op[None]:
        while True:
            self._tally.refresh()
            yield Wait(timeout=0.1)

    def _has_room(self) -> bool:
        return self._tally.waiting < AHEAD and self._tally.waiting + self._tally.running < self._most

    def _feed(self) -> None:
        if not self._reading and not self._exhausted and self._has_room():
            self._reading = True
            self._tasks.start(self._read())

    def _read(self) -> Op[None]:
        while self._has_room() and not self._exhausted:
            if line := (yield from self._lines.next()):
                self._tally.waiting += 1
                self._tasks.start(self._job(line))
            else:
                self._exhausted = True
        self._reading = False

    def _job(self, line: Line) -> Op[None]:
        tally, link = self._tally, self._links.pop() if self._links else self._finder.link()
        command = Command([SHELL, b"-c", line.command], self._environment, None)
        parameters = for_line(self._wanted, line) | {"command": [to_wire(word) for word in command.argv]}
        run = PipedRun(
            link, "Admit", parameters, command, self._keepers, (subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE)
        )
        run.new_sink = partial(SpooledTemporaryFile, 1 << 17)
        started = False

        def on_start(execution: "Json") -> None:
            nonlocal started
            if not started:
                started, tally.waiting, tally.running = True, tally.waiting - 1, tally.running + 1
                self._feed()

        run.on_start = on_start
        try:
            outcome, remarks = _verdict_of((yield from run.run()))
        except _FOR_ALL_LINES:
            raise
        except errors.AdmitError as error:
            outcome, remarks = "refused", [error.message]
        except KeyboardInterrupt:
            if started:
                tally.ended(line, "stopped", [], run.captured)
            raise
        self._links.append(link)
        tally.waiting, tally.running = tally.waiting - (not started), tally.running - started
        tally.ended(line, outcome, remarks, run.captured)
        for file in run.captured.values():
            file.close()
        self._feed()


def _verdict_of(result: Ending) -> tuple[str, list[str]]:
    if result.unreported:
        raise Unreachable(result.unreported)
    return verdict(result.execution)
