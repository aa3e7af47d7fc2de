"""The daemon's own child processes."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any

from admitd import syscalls


def reap(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """Collects the child when it ends, with no thread. The future gives its return code."""
    loop, pidfd = asyncio.get_running_loop(), syscalls.pidfd_open(process.pid)
    ended: asyncio.Future[int] = loop.create_future()

    def collect() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        code = process.wait()
        if not ended.done():
            ended.set_result(code)

    loop.add_reader(pidfd, collect)
    return ended


def start_helper(
    module: str, *arguments: str, kind: int = socket.SOCK_STREAM
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Run one of our modules, with the other end of the returned socket as its stdin."""
    ours, theirs = socket.socketpair(type=kind)
    try:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
            )
        reap(process)
    except OSError:
        ours.close()
        raise
    ours.setblocking(False)
    return process, ours


def end_helper(process: subprocess.Popen[bytes]) -> None:
    """It takes a moment to die, and one that outlived the daemon would be logged as left over from its unit."""
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.25)


def as_user(uid: int, gid: int, groups: tuple[int, ...]) -> dict[str, Any]:
    """Popen's arguments for a caller's rights. Only root can take them on, and any other daemon has one user."""
    if os.geteuid() != 0 or (uid, gid, sorted(groups)) == (0, os.getegid(), sorted(os.getgroups())):
        return {}
    return {"user": uid, "group": gid, "extra_groups": groups}


def module_path() -> str:
    """A child's PYTHONPATH. It stands in for `site`, which is slow and depends on the user."""
    source_root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    return os.pathsep.join([*(entry for entry in sys.path if os.path.isabs(entry)), source_root])
