"""Forks keepers for a Python program, which may be too large or have too many threads to fork itself."""

from __future__ import annotations

import _signal
import _socket
import marshal
import os

from admitd.keeper import attached, inheritance, process
from admitd.keeper.family import GATE, Family, fork_held

DESCRIPTORS = 5  # with each request: the control socket, a file with the command, and stdin, stdout and stderr


def main() -> None:
    """Requests arrive on stdin. It ends when that is closed."""
    process.block_signals()
    process.close_all_but(0, 1, 2)
    os.chdir("/")
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    requests = _socket.socket(fileno=0)
    while True:
        data, ancillary, _, _ = requests.recvmsg(1, _socket.CMSG_SPACE(4 * DESCRIPTORS), _socket.MSG_CMSG_CLOEXEC)
        if not data:
            return
        fds = list(memoryview(ancillary[0][2]).cast("i"))
        try:
            if os.fork() == 0:
                try:
                    _keep(*fds)
                finally:
                    os._exit(0)
        except BlockingIOError:
            pass  # the caller sees its control socket close
        for fd in fds:
            os.close(fd)


def _keep(control: int, command: int, *stdio: int) -> None:
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    argv, environment, folder, inherited, holds_itself = marshal.loads(os.pread(command, os.fstat(command).st_size, 0))

    def prepare() -> None:
        for target, fd in enumerate(stdio):
            os.dup2(fd, target)
        inheritance.apply(inherited)

    def spawn(ours: _socket.socket, theirs: _socket.socket) -> int:
        """A third of the cost of forking this interpreter once more."""
        prepare()
        os.chdir(folder)
        gate = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), GATE)]
        return os.posix_spawn(
            argv[0], argv, environment, file_actions=gate, setsigmask=(), setsigdef=process.PYTHON_IGNORES
        )

    attached.keep(
        _socket.socket(fileno=control),
        Family(spawn) if holds_itself else fork_held(argv, environment, folder, set(), prepare),
    )
