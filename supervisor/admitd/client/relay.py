"""Passes on the output of processes that outlive both their command and the caller that collected its output."""

import os
from contextlib import suppress

from admitd.client.spawning import SHELL, spawn_with
from admitd.keeper.process import inheritable_descriptors

_SCRIPT = "exec 3<&0; cat <&3 3<&- &"  # the shell ends at once, so that the caller has no child to collect later


def relay(pipe: int, target: int) -> None:
    """Copy `pipe` to `target` for as long as something holds its other end, and close it here.

    The copier stands in for the writers' own descriptor: it ends when they do, and passes a broken pipe back to them.
    It has a process group of its own, so that a Ctrl-C which they survive does not cut them off.
    """
    os.set_blocking(pipe, True)
    environment = {b"PATH": os.fsencode(os.defpath) + b":" + os.environb.get(b"PATH", b"")}
    try:
        pid = spawn_with(
            [SHELL, "-c", _SCRIPT], environment, {0: pipe, 1: target}, inheritable_descriptors(), setpgroup=0
        )
    finally:
        os.close(pipe)
    with suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(pid, 0)
