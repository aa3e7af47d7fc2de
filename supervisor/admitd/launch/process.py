"""The backend for hosts without a service manager: a keeper holds each tree together, and memory is sampled.

A new interpreter takes 10 ms, so the keepers of each owner's detached jobs are forked from one.
"""

import asyncio
import os
import socket
import subprocess
from contextlib import suppress

from admitd import keeper
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Job, Owner
from admitd.host.children import as_user, reap
from admitd.launch.backend import Backend, HostFailure, KeeperFiles
from admitd.launch.unconfined import OwnManager

LINGER = 5.0


class Forker:
    """It runs with the owner's rights, for as long as the owner has detached jobs."""

    def __init__(self, owner: Owner, manager: OwnManager | None = None) -> None:
        self._owner, self._manager = owner, manager
        self._requests: socket.socket | None = None
        self.jobs: set[int] = set()
        self.retirement: asyncio.TimerHandle | None = None

    def open(self) -> socket.socket:
        if self._requests is None:
            owner, manager, command = self._owner, self._manager, keeper.command("detached-server")
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with ours, theirs:
                process = subprocess.Popen(
                    manager.command(owner, command) if manager else command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=manager.environment() if manager else {},
                    start_new_session=True,
                    **({} if manager else as_user(owner.uid, owner.gid, owner.groups)),
                )
                reap(process)
                self._requests = socket.socket(fileno=ours.detach())
            self._requests.setblocking(False)
        return self._requests

    def close(self) -> None:
        if self._requests:
            self._requests.close()
        self._requests = None

    def send(self, orders: bytes, fds: list[int]) -> None:
        """One that is dead, or so far behind that its socket is full, is replaced. It ends when it has caught up."""
        try:
            socket.send_fds(self.open(), [orders], fds)
        except (BlockingIOError, ConnectionError):
            self.close()
            socket.send_fds(self.open(), [orders], fds)


class ProcessBackend(Backend):
    name = "process"

    def __init__(self) -> None:
        self._forkers: dict[Owner, Forker] = {}
        self._manager = OwnManager.if_confined()

    @property
    def launcher(self) -> int:
        return self._manager.pid if self._manager else os.getpid()

    def lack(self, controller: str) -> str:
        return f"the process backend has no {controller} controller. Run admitd under systemd with admitd[systemd]"

    def track(self, job: Job) -> None:
        """A forker is started while the job still waits."""
        if not job.detached:
            return
        if job.state not in FINAL and job.attempt.started is None:
            with suppress(OSError):  # `start_keeper` tries again, and reports it
                self._serving(job).open()
        elif job.state in FINAL and (forker := self._forkers.get(job.owner)) and job.id in forker.jobs:
            forker.jobs.remove(job.id)
            if not forker.jobs:
                forker.retirement = asyncio.get_running_loop().call_later(LINGER, self._retire, job.owner)

    async def start_keeper(self, job: Job, orders: str, files: KeeperFiles) -> asyncio.Future[None]:
        try:
            return self._fork(job, orders, *files)
        except OSError as error:
            raise HostFailure(f"could not start the job's keeper: {error}", job.id) from None

    def _fork(self, job: Job, orders: str, spec: str, output: str) -> asyncio.Future[None]:
        """The future is done when the keeper has ended. Cancel it once that is of no interest."""
        loop, (lifeline, theirs) = asyncio.get_running_loop(), os.pipe()
        ended: asyncio.Future[None] = loop.create_future()

        def let_go(_: object) -> None:
            loop.remove_reader(lifeline)
            os.close(lifeline)

        def closed() -> None:
            if not ended.done():
                ended.set_result(None)

        ended.add_done_callback(let_go)
        loop.add_reader(lifeline, closed)
        try:
            with open(spec, "rb", buffering=0) as stdin, open(output, "r+b", buffering=0) as stdout:
                self._serving(job).send(orders.encode(), [stdin.fileno(), stdout.fileno(), theirs])
        except BaseException:
            ended.cancel()
            raise
        finally:
            os.close(theirs)
        return ended

    async def set_backstop(self, size: int) -> None:
        """Only sampling limits the elastic jobs here."""

    async def forget_unit(self, unit: str) -> None:
        """There are no units."""

    def close(self) -> None:
        for forker in self._forkers.values():
            forker.close()

    def _serving(self, job: Job) -> Forker:
        forker = self._forkers.get(job.owner) or self._forkers.setdefault(job.owner, Forker(job.owner, self._manager))
        forker.jobs.add(job.id)
        if forker.retirement:
            forker.retirement.cancel()
            forker.retirement = None
        return forker

    def _retire(self, owner: Owner) -> None:
        self._forkers.pop(owner).close()
