"""Starting a private daemon. Of many racing callers, one does it and the others wait."""

from __future__ import annotations

import fcntl
import os
import sys
import time

from admitd.protocol import addresses
from admitd.protocol.link import Unreachable
from admitd.protocol.ops import Wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from admitd.cpython import socket
    from admitd.protocol.ops import Op

PATIENCE = 120.0


def start_daemon(
    state: str, connect: Callable[[], Op[socket.socket | None]], on_notice: Callable[[str], None] | None
) -> Op[socket.socket]:
    try:
        os.makedirs(state, 0o700, exist_ok=True)
        start_lock = os.open(state, os.O_RDONLY)
    except OSError as error:
        message = (
            f"cannot start a daemon in {state}: {error.strerror}. Set XDG_STATE_HOME to a folder that you can write"
        )
        raise Unreachable(message) from None
    failure = f"{state}/{addresses.STARTUP_ERROR}"
    began, again, started = time.monotonic(), 0.0, False
    try:
        while (connection := (yield from connect())) is None:
            waited = time.monotonic() - began
            if started and os.path.islink(failure):
                raise Unreachable(f"the daemon could not start: {os.readlink(failure)}")
            if waited > PATIENCE:
                raise Unreachable(f"the daemon did not answer within {PATIENCE:.0f}s; run `admitd` by hand to see why")
            if _is_locked(f"{state}/{addresses.LOCK}"):
                again = waited + 0.05  # it is starting or exiting
            elif waited >= again and _take(start_lock):
                if started and not os.statvfs(state).f_bavail:  # so it could not even leave its error
                    raise Unreachable(f"the daemon could not start, and the disk of {state} is full; free some space")
                if os.path.islink(failure):
                    os.unlink(failure)
                if (notice := (yield from _spawn())) and on_notice:
                    on_notice(notice)
                started, again = True, 4 * (time.monotonic() - began) + 2
            yield Wait(timeout=min(0.005 + waited / 20, 0.25))
    finally:
        os.close(start_lock)
    return connection


def _take(start_lock: int) -> bool:
    try:
        fcntl.flock(start_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(path: str) -> bool:
    try:
        with open(path, "r+b") as lock:
            os.lockf(lock.fileno(), os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return os.access(path, os.W_OK)
    except OSError:
        pass
    return False


def _spawn() -> Op[str]:
    import subprocess

    command = [sys.executable, "-P", "-m", "admitd.daemon.spawn"]
    environment = dict(os.environ)
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    if os.path.basename(root) not in ("site-packages", "dist-packages") or "PYTHONPATH" in environment:
        paths = [root, *environment.get("PYTHONPATH", "").split(os.pathsep)]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, paths)))
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=environment,
        start_new_session=True,
    ) as process:
        assert process.stdout
        pipe = process.stdout.fileno()
        said = b""
        while (yield Wait([pipe], timeout=PATIENCE)) and (data := os.read(pipe, 4096)):
            said += data
    if process.returncode:
        raise Unreachable(f"the daemon could not be started: {said.decode(errors='replace').strip()[-500:]}")
    return said.decode(errors="replace").strip()
