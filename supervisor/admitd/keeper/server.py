"""The keeper of a job of a Python program, which may be too large or have too many threads to fork itself."""

from __future__ import annotations

import marshal
import os

from admitd.cpython import socket
from admitd.keeper import attached, inheritance, process
from admitd.keeper.family import GATE, Family, fork_held


def keep(_: bytes, control: int, command: int, *stdio: int) -> None:
    """`command` is a file that describes it."""
    argv, environment, folder, inherited, holds_itself = marshal.loads(os.pread(command, os.fstat(command).st_size, 0))

    def prepare() -> None:
        for target, fd in enumerate(stdio):
            os.dup2(fd, target)
        inheritance.apply(inherited)

    def spawn(ours: socket.socket, theirs: socket.socket) -> int:
        """A third of the cost of forking this interpreter once more."""
        prepare()
        os.chdir(folder)
        gate = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), GATE)]
        return os.posix_spawn(
            argv[0], argv, environment, file_actions=gate, setsigmask=(), setsigdef=process.PYTHON_IGNORES
        )

    attached.keep(
        socket.socket(fileno=control),
        Family(spawn) if holds_itself else fork_held(argv, environment, folder, set(), prepare),
    )
