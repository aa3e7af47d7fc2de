"""Writes a line to the stderr of a process that is about to be killed, so that its parent learns why."""

import os
import subprocess
import threading
from contextlib import suppress

from admitd import syscalls
from admitd.core.job.model import Owner
from admitd.host import processes
from admitd.host.processes import Stat

_WAIT = 0.02
_LIFE = 5.0


def write(process: Stat, line: str, owner: Owner) -> None:
    """A child with the owner's rights does the writing, because it can block and the file is the owner's choice."""
    with suppress(OSError):
        copy = _copy_of_stderr(process)
        # Opening it anew needs no right to trace the process, but does not work for a socket.
        script = 'printf "%s\\n" "$0"' + ("" if copy else f" >>/proc/{process.pid}/fd/2")
        is_other = os.geteuid() != owner.uid
        try:
            writer = subprocess.Popen(
                ["/bin/sh", "-c", script, line],
                stdin=subprocess.DEVNULL,
                stdout=copy or subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
                user=owner.uid if is_other else None,
                group=owner.gid if is_other else None,
                extra_groups=owner.groups if is_other else None,
            )
        finally:
            if copy:
                os.close(copy)
        reaper = threading.Thread(target=_reap, args=[writer], daemon=True)
        reaper.start()
        reaper.join(_WAIT)


def _copy_of_stderr(process: Stat) -> int | None:
    with suppress(OSError):
        if (pidfd := processes.open_pidfd(process.holder)) is not None:
            try:
                return syscalls.pidfd_getfd(pidfd, 2)
            finally:
                os.close(pidfd)
    return None


def _reap(writer: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        writer.wait(_LIFE)
    writer.kill()
    writer.wait()
