"""Runs a command so that nothing but its wait tells it from the bare one."""

from __future__ import annotations

import os

from admitd import syscalls
from admitd.cli import calls, ending, forking, terminal
from admitd.client import pipes
from admitd.client.finder import Finder
from admitd.client.job import Run, placed
from admitd.core.errors import AdmitError, Blocked, Cancelled, DeadlineExceeded, NotAdmitted, ShuttingDown
from admitd.cpython import signal
from admitd.host.files import try_read
from admitd.keeper import process
from admitd.keeper.attached import KeptChild
from admitd.keeper.process import TERMINAL_STOPS
from admitd.protocol.fastjson import dumps
from admitd.protocol.ops import Wait, alongside, block, drive, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.cli.parse import Arguments
    from admitd.client.job import Child
    from admitd.keeper.family import Exit
    from admitd.keeper.launch import Launch
    from admitd.protocol.link import Json
    from admitd.protocol.ops import Op

ASKS_TO_END = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_ENDS_A_WAIT = (Blocked, Cancelled, DeadlineExceeded, NotAdmitted, ShuttingDown)
PASSED_ON = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGSTOP),
    *(signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ),  # these are about this process
    *(signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP),
}


class Foreground(Run):
    def __init__(
        self, method: str, parameters: Json, command: Launch, inherited: list[int], arguments: Arguments
    ) -> None:
        super().__init__(calls.link(), method, parameters, command)
        if method == "Admit":
            self.hints = pipes.about_streams(0, 1, 2)
        self._inherited, self._arguments = inherited, arguments
        self._stop_asked = self._end_asked = False
        self._ends = {number for number in ASKS_TO_END if signal.getsignal(number) != signal.SIG_IGN}  # see nohup
        self.forked: KeptChild | None = None  # a keeper that was forked before this object was made
        self._said: list[str] = []  # the notes that this attempt began with
        self._parting: Json | None = None  # the execution, as a daemon that is shutting down has left it
        if not arguments.get("quiet") or arguments.get("json"):
            self.on_update = self._updated

    def _updated(self, reply: Json) -> None:
        execution = reply["execution"]
        if execution["ended"] is not None or execution["detached"]:
            self._parting = execution
        if execution["ended"] is None and not self._arguments.get("quiet"):
            terminal.show_waiting(reply)

    def main(self) -> int:
        try:
            result = drive(self.run())
        except AdmitError as error:
            collect_keepers()
            if not (isinstance(error, _ENDS_A_WAIT) and error.id and self._arguments.get("json")):
                raise
            terminal.say(error.message)
            parting = self._parting if isinstance(error, Cancelled | ShuttingDown) else None
            self._tell(parting or drive(self.link.call("Show", {"id": error.id}))["execution"])
            return error.exit_status
        execution, end, quiet = result.execution, result.exit, bool(self._arguments.get("quiet"))
        command = placed(self.command, execution)
        if end and (complaint := end.complaint(command.argv[0], command.folder, command.environment)):
            terminal.say(complaint)
        if result.unreported:
            terminal.say(f"the daemon could not be told how execution {execution['id']} ended: {result.unreported}")
            return end.returncode if end else AdmitError.exit_status
        if result.joined and not quiet:
            terminal.say(
                f"execution {execution['id']} has this key, so the command was not run again; "
                f"its outcome is {execution['outcome'] or 'not known yet'}"
            )
        news = [note for note in execution["notes"] if note not in self._said]
        status = self.conclude(execution | {"notes": news}, quiet=quiet)
        if self._arguments.get("json"):
            self._tell(execution)
        if execution["ended"] is not None:
            collect_keepers()
        return status

    def conclude(self, execution: Json, *, quiet: bool) -> int:
        return ending.conclude(execution, quiet=quiet)

    def _tell(self, execution: Json) -> None:
        terminal.write(f"{dumps(execution).decode()}\n")  # stdout is the command's

    def granted(self, execution: Json) -> None:
        terminal.end_waiting()
        if self._attempted and not self._arguments.get("quiet"):
            self._said = execution["notes"]
            for note in self._said:
                terminal.say(note)

    def spawn(self, command: Launch) -> Op[Child]:
        for fd in self._inherited if self._may_retry else ():
            if fd not in (1, 2):
                self.offer(fd, is_stdin=fd == 0)
        child, self.forked = self.forked or forking.fork_keeper(command), None
        yield from child.ready()
        return child

    def _discard_held(self) -> None:
        if self._held:
            super()._discard_held()
            collect_keepers()  # or each request in a long queue would keep a zombie

    def supervise(self, child: Child, execution: Json) -> Op[Exit | None]:
        assert isinstance(child, KeptChild)
        before = {number: signal.getsignal(number) for number in PASSED_ON}
        signals = process.signal_pipe(PASSED_ON)
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)  # the command may unblock what it inherits
        child.on_stop = lambda number: self._stop_too(number, signals, child)
        if not self._may_retry:
            self._let_go_of_descriptors()
        try:
            end = yield from alongside(super().supervise(child, execution), self._pass_on(signals, child, execution))
            if end:
                self._caught(signals)  # one that went to the whole group has ended the command without being passed on
                end.interrupted = self._end_asked
            return end
        finally:
            process.restore_signals(mask)
            # The command has ended, and a second Ctrl-C should not keep that from being recorded.
            for number in self._ends:
                signal.signal(number, lambda *_: self.link.hurry())
            self._caught(signals)
            if self._end_asked:
                self.link.hurry()
            for number in PASSED_ON if self._may_retry else TERMINAL_STOPS:
                signal.signal(number, before[number] or signal.SIG_DFL)
            os.close(signals)
            os.close(signal.set_wakeup_fd(-1))

    def _pass_on(self, signals: int, child: KeptChild, execution: Json) -> Op[None]:
        while True:
            yield Wait([signals])
            numbers = self._caught(signals)
            for number in numbers:
                child.signal(number)
            if not {*ASKS_TO_END, signal.SIGTSTP}.isdisjoint(numbers):
                yield from _wake(execution["id"])
            if signal.SIGTSTP in numbers:
                yield Wait([signals], timeout=0.05)  # for the keeper to pass it on
                if _is_held(child.pid):
                    self._stop_too(signal.SIGTSTP, signals, child)

    def _caught(self, signals: int) -> bytes:
        numbers = process.caught_signals(signals)
        for number in numbers:
            self._end_asked |= number in self._ends
            self._stop_asked = number == signal.SIGTSTP or (self._stop_asked and number != signal.SIGCONT)
        return numbers

    def _stop_too(self, number: int, signals: int, child: KeptChild) -> None:
        """The shell watches this process. A stop that the terminal did not cause, such as a pause, is not for it."""
        for each in self._caught(signals):
            if each not in TERMINAL_STOPS:  # passed on after `fg`, it would stop the command a second time
                child.signal(each)
        if (number in TERMINAL_STOPS or self._stop_asked) and _is_stopped(child.pid):
            number = number if number in TERMINAL_STOPS else signal.SIGTSTP
            handler = signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            signal.signal(number, handler)

    def _let_go_of_descriptors(self) -> None:
        """Whoever is at the other end of a pipe must see it close when the command closes it."""
        null = os.open(os.devnull, os.O_RDWR)
        for fd in self._inherited:
            if fd > 2:
                os.close(fd)
            elif fd < 2:
                os.dup2(null, fd, inheritable=False)
        os.close(null)


def collect_keepers() -> None:
    """So that `time` counts the command, and no zombie is left to a container's first process."""
    for pid in list(forking.keepers):
        try:
            pidfd = syscalls.pidfd_open(pid)
            is_ending = not try_read(f"/proc/{pid}/task/{pid}/children")  # it may have adopted a daemon
            if block(Wait([pidfd], timeout=5 if is_ending else 0.1)):
                forking.keepers.remove(pid)
                os.waitpid(pid, 0)
            os.close(pidfd)
        except OSError:
            pass


def _is_stopped(pid: int) -> bool:
    """The news of a stop can arrive after the command has been continued."""
    return (try_read(f"/proc/{pid}/stat") or b"").rpartition(b") ")[2][:1] in (b"T", b"t")


def _is_held(pid: int) -> bool:
    """A driver that the daemon has stopped leaves Ctrl-Z pending, so the keeper sees no new stop."""
    pending = (try_read(f"/proc/{pid}/status") or b"").partition(b"\nShdPnd:")[2][:17]
    return _is_stopped(pid) and bool(int(pending or b"0", 16) >> (signal.SIGTSTP - 1) & 1)


def _wake(id: int) -> Op[None]:
    link = Finder(start=False).link()
    try:
        yield from within(2, link.call("Wake", {"id": id}))
    except (AdmitError, TimeoutError):
        pass  # without a daemon nothing stays paused for long
    finally:
        link.close()
