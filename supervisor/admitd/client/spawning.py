"""Starts held children for a Python program, without forking it."""

import errno
import marshal
import os
import resource
import shlex
import signal
import socket
import threading
from array import array
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from typing import Any

from admitd import keeper, syscalls
from admitd.client.request import current_folder
from admitd.core.errors import LaunchFailed
from admitd.keeper import inheritance
from admitd.keeper.attached import KeptChild, control_pair
from admitd.keeper.family import Exit, spent_by
from admitd.keeper.launch import GATE, Launch
from admitd.keeper.process import PYTHON_IGNORES, inheritable_descriptors
from admitd.protocol.ops import Op, Wait

SHELL = b"/bin/sh"
_SHELL_OWNS = frozenset({b"IFS", b"OPTIND", b"PPID", b"LINENO", b"admit_gate"})


def spawn_with(
    argv: Sequence[bytes | str], environment: dict[bytes, bytes], fds: dict[int, int], others: list[int], **options: Any
) -> int:
    """`fds` gives each of the child's descriptors its source, and `others` are those that it must not inherit."""
    high = max(*fds.values(), GATE) + 1  # they are first moved clear of each other
    actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, fd, high + i) for i, fd in enumerate(fds.values())]
    for i, target in enumerate(fds):
        actions += [(os.POSIX_SPAWN_DUP2, high + i, target), (os.POSIX_SPAWN_CLOSE, high + i)]
    limit = os.sysconf("SC_OPEN_MAX")  # the C library refuses to close one that was opened before this was lowered
    actions += [(os.POSIX_SPAWN_CLOSE, fd) for fd in others if fd not in fds and fd < limit]
    return os.posix_spawn(argv[0], list(argv), environment, file_actions=actions, setsigdef=PYTHON_IGNORES, **options)


class GatedChild:
    """A shell that reads one line and then becomes the command. Its cgroup keeps its tree together."""

    keeper: int | None = None

    def __init__(self, command: Launch, inheritable: list[int]) -> None:
        self._gate, theirs = control_pair(socket.SOCK_STREAM)
        try:
            fds = {**dict(enumerate(command.streams)), GATE: theirs.fileno()}
            self.pid = spawn_with(self.argv(command), dict(command.environment), fds, inheritable)
        except BaseException:
            self._gate.close()
            raise
        finally:
            theirs.close()
        self._pidfd = syscalls.pidfd_open(self.pid)
        self._exit: Exit | None = None
        self._reaped = False

    @staticmethod
    def can_start(command: Launch) -> bool:
        """A shell drops or resets some variables. That is no loss only if the command is for a shell anyway."""
        if _is_shell_line(command):
            return True
        return (
            _shell_is_dash()
            and not command.argv[0].startswith(b"-")
            and b"PATH" in command.environment
            and all(
                name.isascii() and name.decode().isidentifier() and name not in _SHELL_OWNS
                for name in command.environment
            )
        )

    @staticmethod
    def argv(command: Launch) -> list[bytes]:
        script = f"read -r admit_gate <&{GATE} || exit 125; "
        if command.folder:
            script += f"cd -P -- {shlex.quote(os.fsdecode(command.folder))} || exit 125; "
        if _is_shell_line(command):
            return [SHELL, b"-c", os.fsencode(f"{script}exec {GATE}<&-\n") + command.argv[2], SHELL]
        for name in ("PWD", "OLDPWD"):
            value = command.environment.get(name.encode())
            script += f"unset {name}; " if value is None else f"{name}={shlex.quote(os.fsdecode(value))}; "
        # The trap runs only if the exec fails.
        script += f"trap 'echo >&{GATE}' EXIT; {{ exec \"$@\"; }} {GATE}>&-"
        return [SHELL, b"-c", os.fsencode(script), b"admit", *command.argv]

    def fileno(self) -> int:
        return self._pidfd

    def go(self) -> None:
        with suppress(ConnectionError, ProcessLookupError):
            syscalls.pidfd_send_signal(self._pidfd, signal.SIGCONT)  # a stop during the wait may have outlasted ours
            self._gate.send(b"\n", socket.MSG_NOSIGNAL)

    def wait(self) -> Op[Exit | None]:
        while not self._reaped:
            if (yield Wait([self._pidfd])):
                self._reap()
        return self._exit

    def leave(self) -> None:
        pass

    def close(self) -> None:
        if not self._reaped:
            with suppress(OSError):
                syscalls.pidfd_send_signal(self._pidfd, signal.SIGKILL)
            self._reap()
        self._gate.close()
        os.close(self._pidfd)

    def _reap(self) -> None:
        self._reaped = True
        with suppress(ChildProcessError):  # the program ignores SIGCHLD, so the status is lost
            _, status, usage = os.wait4(self.pid, 0)
            # The kernel starts a child's peak at its parent's, so a figure within ours says nothing of the command.
            is_its_own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self._exit = Exit(status, usage.ru_maxrss * 1024 if is_its_own else 0, 0, *spent_by(usage))
            with suppress(OSError):
                if self._gate.recv(1, socket.MSG_DONTWAIT):
                    self._exit.error = errno.ENOENT if self._exit.returncode == 127 else errno.EACCES


def _is_shell_line(command: Launch) -> bool:
    return len(command.argv) == 3 and list(command.argv[:2]) == [SHELL, b"-c"] and len(command.argv[2]) < 100_000


@cache
def _shell_is_dash() -> bool:
    return os.path.basename(os.path.realpath(SHELL)) == b"dash"


def _for_another_process(command: Launch) -> Launch:
    """With the folder and limits that a child of this process would inherit."""
    folder = command.folder or current_folder() or b"/proc/%d/cwd" % os.getpid()
    command = command.replace(enters_at_once=not command.folder)
    if _is_shell_line(command) and os.access(folder, os.X_OK):
        command = command.replace(argv=GatedChild.argv(command), holds_itself=True)
    return command.replace(folder=folder, limits=inheritance.capture())


class KeeperServer:
    """A small process that forks a keeper for each command. It starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: tuple[int, socket.SocketType] | None = None
        self.backend: str | None = None  # the daemon's, as its last grant named it
        self.early: set[object] = set()  # the runs that hold a child before they are admitted

    def spawn(self, command: Launch) -> Op[KeptChild]:
        control, theirs = control_pair()
        child = KeptChild(control)
        try:
            with open(syscalls.memfd_create("command"), "wb") as file:
                marshal.dump(vars(_for_another_process(command)), file)
                file.flush()
                try:
                    self._send([theirs.fileno(), file.fileno(), *command.streams])
                finally:
                    theirs.close()
            yield from child.ready()
        except BaseException:
            child.close()
            raise
        return child

    def close(self, *, own: bool = True) -> None:
        """After a fork, the server is not the child's `own` to end."""
        if not own:
            self._lock = threading.Lock()  # another thread may have held it at the fork
        if self._server:
            (pid, requests), self._server = self._server, None
            with closing(requests), suppress(ChildProcessError):
                if own:
                    requests.shutdown(socket.SHUT_RDWR)
                    os.waitpid(pid, 0)

    def _send(self, fds: list[int]) -> None:
        with self._lock:
            for _ in range(2):
                try:
                    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds)
                    self._requests().sendmsg([b"k"], [rights], socket.MSG_NOSIGNAL)
                except ConnectionError:
                    self.close()
                else:
                    return
        raise LaunchFailed("the process that forks keepers does not start")

    def _requests(self) -> socket.SocketType:
        if self._server is None:
            ours, theirs = control_pair()
            with closing(theirs), open(os.devnull, "wb") as null:
                fds = {0: theirs.fileno(), 1: null.fileno(), 2: null.fileno()}
                self._server = spawn_with(keeper.command("server"), {}, fds, inheritable_descriptors()), ours
        return self._server[1]
