"""The keeper of a job whose caller stays, and that caller's handle on it. If the caller dies, the job is killed."""

from __future__ import annotations

import marshal
import os

from admitd import syscalls
from admitd.core.errors import LaunchFailed
from admitd.cpython import signal, socket
from admitd.host.files import try_read
from admitd.keeper import process
from admitd.keeper.family import Exit, Family, send_signal
from admitd.keeper.process import TERMINAL_STOPS
from admitd.protocol.ops import Wait, block

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from admitd.protocol.ops import Op

# The caller's messages are one byte: these two, or the number of a signal to pass on.
_GO, _LEAVE = 255, 254


def control_pair(kind: int = socket.SOCK_SEQPACKET) -> tuple[socket.socket, socket.socket]:
    """Both ends block, whatever default timeout the program has set."""
    pair = socket.socketpair(socket.AF_UNIX, kind)
    for end in pair:
        end.setblocking(True)
    return pair


def keep(control: socket.socket, family: Family) -> None:
    syscalls.close_all_but(control.fileno(), family.gate.fileno())
    _tell(control, os.getpid(), family.pid)
    os.chdir("/")
    children = family.listen()
    process.retitle(process.KEEPER_NAME)
    told = False
    while True:
        if stopped := family.reap():
            _tell(control, stopped)
        if family.exit and not told:
            told = True
            _tell(control, family.exit.status, family.exit.max_rss, family.exit.error, *family.exit.spent)
        if family.empty:
            return
        ready = block(Wait([children, control.fileno()]))
        if children in ready:
            os.read(children, 4096)
        if control.fileno() in ready:
            try:
                message = control.recv(1)
            except ConnectionError:
                message = b""
            if not message:
                family.kill()
                return
            if message[0] == _GO:
                if not family.exit:
                    send_signal(family.pid, signal.SIGCONT)  # a stop during the wait may have outlasted the caller's
                while signal.sigtimedwait(signal.sigpending(), 0):  # they came during the wait
                    pass
                family.go()
            elif message[0] == _LEAVE:
                _keep_leftovers(family)
                return
            elif not family.exit:
                _pass_on(family, message[0])


def _keep_leftovers(family: Family) -> None:
    """The caller has gone, but its unit still holds this process, and a stop of that unit is for the leftovers too."""
    awaited = {signal.SIGCHLD, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    family.reap()
    while not family.empty:
        caught = signal.sigwaitinfo(awaited)
        if caught.si_signo == signal.SIGTERM and _is_manager(caught.si_pid):
            _signal_other_units(family, signal.SIGTERM)
        family.reap()


def _pass_on(family: Family, number: int) -> None:
    """A signal that is pending here too was sent to the whole process group, so the command already has it."""
    pid, pending = family.pid, signal.sigtimedwait({number}, 0)
    if pending and _is_manager(pending.si_pid):
        _signal_other_units(family, number)
        return
    opposite = {signal.SIGCONT} if number in TERMINAL_STOPS else TERMINAL_STOPS if number == signal.SIGCONT else set()
    if opposite & signal.sigpending():
        return  # a stop and a continue wipe each other out, so the pending one is the later word
    if pending is None or os.getpgid(pid) != os.getpgid(0):
        send_signal(pid, number)


def _is_manager(pid: int) -> bool:
    return try_read(f"/proc/{pid}/comm") == b"systemd\n"


def _signal_other_units(family: Family, number: int) -> None:
    """systemd stops a unit by signalling each process of its cgroup, which the job may have left for its own."""
    ours = try_read("/proc/self/cgroup")
    for pid in family.descendants():
        if try_read(f"/proc/{pid}/cgroup") != ours:
            send_signal(pid, number)


def _tell(control: socket.socket, *numbers: int) -> None:
    try:
        control.send(marshal.dumps(numbers), socket.MSG_NOSIGNAL)
    except ConnectionError:
        pass


class KeptChild:
    """A command that is held under a keeper."""

    pid: int
    keeper: int | None

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self.on_stop: Callable[[int], None] | None = None

    def ready(self) -> Op[None]:
        found = yield from self._receive()
        if not found:
            raise LaunchFailed("the job's keeper could not start it; is the limit on processes (ulimit -u) reached?")
        self.keeper, self.pid = found

    def fileno(self) -> int:
        return self._control.fileno()

    def go(self) -> None:
        if self.keeper:
            send_signal(self.keeper, signal.SIGCONT)
        self.signal(_GO)

    def signal(self, number: int) -> None:
        try:
            self._control.send(bytes([number]), socket.MSG_NOSIGNAL)
        except OSError:
            pass

    def wait(self) -> Op[Exit | None]:
        """None if the keeper was killed."""
        while len(found := (yield from self._receive())) == 1:
            if self.on_stop:
                self.on_stop(found[0])
        return Exit(*found) if found else None

    def leave(self) -> None:
        """What is still running may outlive this handle."""
        self.signal(_LEAVE)

    def close(self) -> None:
        self._control.close()

    def _receive(self) -> Op[tuple[int, ...]]:
        while True:
            yield Wait([self._control.fileno()])
            try:
                data = self._control.recv(256, socket.MSG_DONTWAIT)
            except (BlockingIOError, ConnectionResetError):  # a reset is reported once, ahead of what was sent
                continue
            return marshal.loads(data) if data else ()
