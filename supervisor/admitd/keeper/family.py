"""A command that is forked and held before its exec, and everything that descends from it."""

from __future__ import annotations

import errno
import os
import time

from admitd.core.text import printable, to_wire
from admitd.cpython import signal, socket
from admitd.host.files import try_read
from admitd.keeper import process
from admitd.keeper.launch import candidates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from resource import struct_rusage
    from typing import NoReturn

    from admitd.keeper.launch import Launch


def spent_by(usage: struct_rusage) -> tuple[int, int, int]:
    """Microseconds of CPU time, and the bytes read from disks and written to them."""
    return int((usage.ru_utime + usage.ru_stime) * 1e6), usage.ru_inblock * 512, usage.ru_oublock * 512


class Exit:
    """How a command ended. `error` is the errno of a failed exec, or minus that of a failed chdir."""

    def __init__(self, status: int, max_rss: int = 0, error: int = 0, *spent: int) -> None:
        self.spent = spent  # as `spent_by` gives it
        self.status, self.max_rss, self.error = status, max_rss, error
        self.interrupted = False  # its caller was asked to end, and passed that on
        self.uptime = time.clock_gettime(time.CLOCK_BOOTTIME)  # when the exit was seen

    @property
    def returncode(self) -> int:
        return os.waitstatus_to_exitcode(self.status)

    def report(self) -> dict[str, int | bool]:
        """As the parameters of Finish."""
        code = self.returncode
        broken = self.error > 0 and self.error != errno.E2BIG
        facts = {"max_rss": self.max_rss, "exec_failed": broken, "interrupted": self.interrupted}
        return {"signal" if code < 0 else "exit_code": abs(code), **facts}

    def accounts(self) -> dict[str, float]:
        """As further parameters of Finish."""
        microseconds, read, written = self.spent or (0, 0, 0)
        return {"cpu_time": microseconds / 1e6, "io_read": read, "io_written": written}

    def complaint(
        self, program: bytes, folder: bytes | None, environment: Mapping[bytes, bytes] = os.environb
    ) -> str | None:
        """What a shell would have said."""
        if not self.error:
            return None
        name, here = printable(to_wire(program if self.error > 0 else folder or b".")), folder or b"."
        if self.error == errno.ENOENT:
            if any(os.path.isfile(os.path.join(here, path)) for path in candidates(program, environment)):
                return f"{name}: its interpreter was not found; check its first line, and that it does not end in CRLF"
            if b"/" not in program:
                if os.path.isfile(os.path.join(here, program)):
                    return f"{name}: command not found; for the file here, write ./{name}"
                if b" " in program or b"=" in program or program in (b"cd", b"source", b"export"):
                    return f"{name}: command not found; for a line of shell, write sh -c 'LINE'"
                return f"{name}: command not found"
        return f"{name}: {os.strerror(abs(self.error))}"


def _hold(launch: Launch, gate: socket.socket, mask: Iterable[int], prepare: Callable[[], object] | None) -> NoReturn:
    code = 125
    try:
        process.undo_python()
        if prepare:
            prepare()
        launch.take_on()
        if gate.recv(1):
            error = launch.execute(mask)
            code = 125 if error < 0 else 127 if error == errno.ENOENT else 126
            gate.send(b"%d" % error)
    finally:
        os._exit(code)


def send_signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (PermissionError, ProcessLookupError):
        pass


class Family:
    def __init__(self, launch: Launch, mask: Iterable[int] = (), prepare: Callable[[], object] | None = None) -> None:
        """Call it with all signals blocked. `prepare` runs in the child, which later gets the signal mask `mask`."""
        process.become_subreaper()
        self.gate, theirs = socket.socketpair()
        if launch.holds_itself:
            self.pid = launch.spawn(theirs.fileno())
        elif pid := os.fork():
            self.pid = pid
        else:
            self.gate.close()
            _hold(launch, theirs, mask, prepare)
        theirs.close()
        self.exit: Exit | None = None
        self.empty = False
        self._spent = [0, 0, 0]  # by the command, and by the orphans that ended before it

    def listen(self) -> int:
        """A descriptor that is readable when `reap` has work. Call `reap` once before the first wait."""
        fd = process.signal_pipe({signal.SIGCHLD})
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
        return fd

    def go(self) -> None:
        try:
            self.gate.send(b"\n", socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass  # it was killed while it was held

    def reap(self) -> int | None:
        """Collect all that has ended. Returns the signal that has stopped the command, if one has."""
        stopped = None
        try:
            while (found := os.wait4(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status, usage = found
                if not os.WIFSTOPPED(status):
                    self._spent = [sum(pair) for pair in zip(self._spent, spent_by(usage), strict=True)]
                if pid == self.pid and os.WIFSTOPPED(status):
                    stopped = os.WSTOPSIG(status)
                elif pid == self.pid and self.exit is None:
                    self.exit = Exit(status, usage.ru_maxrss * 1024, self._exec_error(), *self._spent)
        except ChildProcessError:
            self.empty = True
        return None if self.exit else stopped

    def descendants(self) -> list[int]:
        """Parents come before their children."""
        found = [os.getpid()]
        for pid in found:
            try:
                threads = os.listdir(f"/proc/{pid}/task")
            except OSError:
                continue
            for thread in threads:
                found += map(int, (try_read(f"/proc/{pid}/task/{thread}/children") or b"").split())
        return found[1:] or ([] if self.exit else [self.pid])  # a kernel may lack those files

    def kill(self) -> None:
        """Kill each child until there is none. A child's pid cannot be reused before it is reaped."""
        try:
            while True:
                with open(f"/proc/self/task/{os.getpid()}/children", "rb") as children:
                    for pid in children.read().split():
                        send_signal(int(pid), signal.SIGKILL)
                os.wait()
        except ChildProcessError:
            pass
        except FileNotFoundError:  # a kernel without that file; the daemon finds the rest
            if self.exit is None:
                os.kill(self.pid, signal.SIGKILL)

    def _exec_error(self) -> int:
        try:
            return int(self.gate.recv(16, socket.MSG_DONTWAIT) or 0)
        except OSError:
            return 0
