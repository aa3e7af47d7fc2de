"""admit step"""

import os
import select
import signal
import stat
import sys
from contextlib import closing, suppress

from admitd.cli import calls, forking, terminal
from admitd.cli.foreground import ASKS_TO_END, PASSED_ON, collect_keepers
from admitd.cli.parse import Arguments
from admitd.client import steps
from admitd.client.input import queued
from admitd.client.relay import relay
from admitd.core.quantities import MAX_STEP_OUTPUT
from admitd.keeper import process
from admitd.keeper.attached import KeptChild
from admitd.keeper.family import send_signal
from admitd.keeper.launch import Launch
from admitd.protocol.ops import Op, Wait, alongside, drive, within

_LAST_OUTPUT = 1.0  # how long a step that a signal has ended waits for a reader that takes nothing


def main(arguments: Arguments) -> int:
    name, argv = arguments.operands[0], [os.fsencode(word) for word in arguments.command]
    forking.prepare()
    target = 1 if sys.stdout else os.open(os.devnull, os.O_WRONLY)
    run = _run(Launch(argv, forking.original_environment()), target)
    try:
        result = drive(steps.step(calls.link(), name, argv, arguments.get("needs") or (), run, target=target))
    finally:
        collect_keepers()
    calls.print_bytes(result.replayed or b"")
    if result.output_lost:
        then = "so it was run again" if result.replayed is None else "so it is left out"
        terminal.say(f"step {name} has succeeded before, but its output was too late or too large to keep, {then}")
    elif result.replayed is not None and not arguments.get("quiet"):
        terminal.say(f"step {name} has succeeded before, so it was not run again")
    return result.returncode


def _run(command: Launch, target: int) -> Op[steps.Ran]:
    """Under a keeper, which knows whether a signal to this process has reached the command too."""
    pipe, theirs = os.pipe()
    copy = _Copy(pipe, target)
    with closing(forking.fork_keeper(command.replace(streams=(0, theirs)))) as child:
        os.close(theirs)
        yield from child.ready()
        with closing(_Signals(child)) as signals:
            child.go()
            end = yield from alongside(child.wait(), copy.follow(), signals.pass_on())
        if end and child.keeper:
            send_signal(child.keeper, signal.SIGKILL)  # the job's own keeper adopts what the command left running
    if end and (complaint := end.complaint(command.argv[0], None, command.environment)):
        terminal.say(complaint)
    code = end.returncode if end else -signal.SIGKILL
    with suppress(TimeoutError):
        yield from within(_LAST_OUTPUT, copy.finish()) if code and signals.asked_to_end else copy.finish()
    if copy.error and not (code and isinstance(copy.error, BrokenPipeError)):
        raise copy.error
    return steps.Ran(code, bytes(copy.kept) if copy.is_whole else None, signals.asked_to_end)


class _Signals:
    """Job control is left out: it stops and continues the whole process group."""

    def __init__(self, child: KeptChild) -> None:
        self.asked_to_end = False
        numbers = PASSED_ON - process.TERMINAL_STOPS - {signal.SIGCONT}
        self._child, self._before = child, {number: signal.getsignal(number) for number in numbers}
        self._pipe = process.signal_pipe(numbers)

    def pass_on(self) -> Op[None]:
        while True:
            yield Wait([self._pipe])
            for number in self._caught():
                self._child.signal(number)

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        self._caught()  # one that went to the whole group has ended the command without being passed on

    def _caught(self) -> bytes:
        numbers = process.caught_signals(self._pipe)
        self.asked_to_end |= any(each in ASKS_TO_END and self._before[each] != signal.SIG_IGN for each in numbers)
        return numbers


class _Copy:
    """Copies the command's stdout to `target` without blocking. If a write fails, the command gets a broken pipe."""

    def __init__(self, pipe: int, target: int) -> None:
        self.kept, self.is_whole = bytearray(), False
        self.error: OSError | None = None
        self._pipe, self._target, self._unwritten = pipe, target, memoryview(b"")
        self._at_once = None if stat.S_ISREG(os.fstat(target).st_mode) else select.PIPE_BUF

    def follow(self) -> Op[None]:
        while not (self.is_whole or self.error):
            if (yield Wait([self._pipe])):
                self._read(1 << 16)
                yield from self._write()

    def finish(self) -> Op[None]:
        """Call it when the command has ended. What its leftover processes write is passed on by a relay."""
        yield from self._write()
        if not self.error and (count := queued(self._pipe)):
            self._read(count)
            yield from self._write()
        if not self.error and (yield Wait([self._pipe], timeout=0)):
            self._read(1 << 16)
            yield from self._write()
        if not (self.is_whole or self.error):
            relay(self._pipe, self._target)

    def _read(self, most: int) -> None:
        data = os.read(self._pipe, most)
        self.kept += data[: MAX_STEP_OUTPUT + 1 - len(self.kept)]
        self.is_whole, self._unwritten = not data, memoryview(data)

    def _write(self) -> Op[None]:
        while self._unwritten and not self.error:
            if (yield Wait(write=[self._target])):
                try:
                    self._unwritten = self._unwritten[os.write(self._target, self._unwritten[: self._at_once]) :]
                except BlockingIOError:
                    pass
                except OSError as error:
                    self.error = error
                    os.close(self._pipe)
