"""Children that come with their request, held before their exec, so that one call and one commit start a job."""

from collections.abc import Awaitable
from contextlib import suppress

from admitd.core.errors import BadHolder, Requeued
from admitd.core.job.model import Job, State
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.binder import Binder
from admitd.daemon.rpc.peer import Peer
from admitd.host import processes
from admitd.protocol.methods import Child

MOST_WAITING = 32  # a held child and its keeper take some 4M, which a long queue must not multiply


class EarlyChildren:
    def __init__(self, engine: Engine, binder: Binder) -> None:
        self._engine, self._binder = engine, binder
        self._unprepared: dict[int, tuple[Peer, int]] = {}  # the pids of those that wait, by execution
        self._waiting = 0
        engine.after_changes.append(self._prepare_next)

    @property
    def are_too_many(self) -> bool:
        return self._waiting >= MOST_WAITING

    async def start(self, job: Job, peer: Peer, child: Child, decision: Awaitable[None]) -> None:
        """Wait for the `decision` on the request, and start the child if it can. If not, the caller calls Start."""
        is_due = job.state is not State.WAITING
        found = None if is_due or not peer.shares_pid_namespace else processes.try_stat(child.pid)
        if found and self._engine.backend.capabilities.cgroups:
            self._unprepared[job.id] = peer, child.pid
            self._prepare_next()
        self._waiting += 1
        try:
            await decision
        finally:
            self._waiting -= 1
            self._unprepared.pop(job.id, None)
        if found and self._is_attended(job, peer):
            now = processes.try_stat(child.pid)
            is_due = now is not None and now.holder == found.holder and not now.exiting
        is_plain = not (job.grant.preparing or job.places.workspaces or job.grant.variables or job.detached)
        if is_due and is_plain and job.state in (State.RESERVED, State.ALLOCATED):
            with suppress(BadHolder, Requeued):
                await self._binder.start(job, peer, child.pid, child.keeper)

    def _prepare_next(self) -> None:
        """The kernel takes some ten milliseconds to move a process into a cgroup, and that can pass in the queue."""
        if self._unprepared and (job := self._engine.core.first_in_line) and job.id in self._unprepared:
            self._engine.spawn(self._binder.prepare(job, *self._unprepared.pop(job.id)))

    def _is_attended(self, job: Job, peer: Peer) -> bool:
        """A stopped or frozen caller would not let its child go. Its grant must lapse, and its timeout not run."""
        if job.request.timeout is not None or any(above.attempt.paused for above in self._engine.core.ancestors(job)):
            return False
        caller = processes.try_stat(peer.pid)
        return caller is not None and caller.state not in "Tt"
