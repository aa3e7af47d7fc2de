"""The daemon's end of one worker process."""

import asyncio
import fcntl
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

from admitd import syscalls
from admitd.host.children import module_path

from .wire import HEADER, MAX_REPLY, Setup, frame

_COMMAND = (sys.executable, "-S", "-P", "-m", f"{__package__}.worker")
_INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "LD_LIBRARY_PATH")


class WorkerProcess:
    """Leads a process group of its own, which the kernel kills when the daemon dies.

    PR_SET_PDEATHSIG would reach neither git nor git's children. Instead the worker holds the read end of a pipe that is
    set to send SIGKILL to the whole group when the write end closes. Only the daemon holds that end, so it must not
    fork a lasting child without an exec.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._unsent = frame(setup)
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        with ExitStack() as theirs, ExitStack() as ours:
            self._socket, peer = socket.socketpair()
            ours.enter_context(self._socket).setblocking(False)
            theirs.enter_context(peer)
            lifeline, held = os.pipe()
            theirs.callback(os.close, lifeline)
            ours.callback(os.close, held)
            # With no preexec_fn, user or group this is a vfork, whose cost does not grow with the daemon.
            self._process = subprocess.Popen(
                _COMMAND,
                stdin=peer.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=[lifeline],
                start_new_session=True,
                cwd="/",
                env=_environment(),
            )
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._process.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            self._pidfd = syscalls.pidfd_open(self._process.pid)
            self._resources = ours.pop_all()
        self._loop.add_reader(self._pidfd, self._reap)

    async def exchange(self, request: bytes) -> bytes:
        """Sends a frame and gives the body of the reply. Raises OSError if the worker dies or says too much."""
        unsent, self._unsent = self._unsent, b""
        await self._loop.sock_sendall(self._socket, unsent + request)
        (size,) = HEADER.unpack(await self._receive(HEADER.size))
        if size > MAX_REPLY:
            raise ConnectionError(f"its reply of {size} bytes is too long")
        return await self._receive(size)

    def kill(self) -> None:
        """Kills the worker and all that it started. `ended` is done once it has been reaped."""
        if self._process.returncode is None:  # until it is reaped, its pid cannot be another's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Also closes the socket, so no exchange may be under way."""
        self.kill()
        self._resources.close()

    async def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            chunk = await self._loop.sock_recv(self._socket, size - len(data))
            if not chunk:
                raise ConnectionError("it ended without a reply")
            data += chunk
        return bytes(data)

    def _reap(self) -> None:
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)
        self.kill()
        self._process.poll()
        self.ended.set_result(None)


def _environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return inherited | {"PYTHONPATH": module_path(), "PYTHONUTF8": "1"}
