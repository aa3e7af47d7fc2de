"""The daemon's own child processes."""

import asyncio
import os
import subprocess
from typing import Any


def reap(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """Collects the child when it ends, with no thread. The future gives its return code."""
    loop, pidfd = asyncio.get_running_loop(), os.pidfd_open(process.pid)
    ended: asyncio.Future[int] = loop.create_future()

    def collect() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        code = process.wait()
        if not ended.done():
            ended.set_result(code)

    loop.add_reader(pidfd, collect)
    return ended


def as_user(uid: int, gid: int, groups: tuple[int, ...]) -> dict[str, Any]:
    """Popen's arguments for a caller's rights. Only root can take them on, and any other daemon has one user."""
    if os.geteuid() != 0 or (uid, gid, sorted(groups)) == (0, os.getegid(), sorted(os.getgroups())):
        return {}
    return {"user": uid, "group": gid, "extra_groups": groups}
