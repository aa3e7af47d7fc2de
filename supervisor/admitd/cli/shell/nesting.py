"""Tells whether admit-bash was called by a command that admit-bash is already running.

Such a call is part of that command. If it asked for admission again, a build could be refused halfway.
"""

import os

from admitd.host.files import try_read
from admitd.keeper import process

NAME = b"admit-bash"
VARIABLE = b"ADMIT_BASH_PIDNS"


def announce(environment: dict[bytes, bytes]) -> None:
    """Leave the two marks that `is_nested` looks for."""
    process.rename(NAME)  # it may have been called through a link
    if namespace := _pid_namespace():
        environment[VARIABLE] = namespace


def is_nested(environment: dict[bytes, bytes]) -> bool:
    """Ancestry decides, so that what outlives its command, such as a tmux server, has its own commands admitted.

    A sandbox inside the command can hide its ancestors. It shows as a change of PID namespace.
    """
    if VARIABLE in environment and environment[VARIABLE] != _pid_namespace():
        return True
    pid, child_name = os.getppid(), b""
    while pid > 0 and (stat := try_read(f"/proc/{pid}/stat")):
        head, _, fields = stat.rpartition(b") ")
        name = head.partition(b" (")[2]
        if name == NAME and child_name == process.KEEPER_NAME:
            return True
        pid, child_name = int(fields.split(maxsplit=2)[1]), name
    return False


def _pid_namespace() -> bytes | None:
    try:
        return os.readlink(b"/proc/self/ns/pid")
    except OSError:
        return None
