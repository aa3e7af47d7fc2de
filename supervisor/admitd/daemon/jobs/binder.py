"""Makes a process the holder of a reservation: checks it, has it put under the limits, and checks it again."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from admitd.core.errors import AdmitError, BadHolder, LedgerFailed, Requeued, WrongState
from admitd.core.events import requests
from admitd.core.events.jobs import Transferred, Unstarted
from admitd.core.events.requests import Bound
from admitd.core.job import endings
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Holder, Job, Outcome, Placement, State, Verdict
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.callers import Callers
from admitd.daemon.jobs.launcher import Launcher
from admitd.daemon.jobs.watch import Watch
from admitd.daemon.rpc.peer import Peer
from admitd.host import cgroups, processes
from admitd.host.files import write
from admitd.host.processes import Stat
from admitd.launch.meter import Meter
from admitd.launch.tree import descend

MAX_HOLDERS = 64


class Binder:
    def __init__(self, engine: Engine, watch: Watch, callers: Callers, launcher: Launcher) -> None:
        self._engine, self._watch, self._callers, self._launcher = engine, watch, callers, launcher
        self._binding: dict[int, asyncio.Event] = {}  # by execution
        self._taken: set[int] = set()  # the pids of those binds

    async def finished(self, job: Job) -> None:
        """Wait for a bind of this job that is under way."""
        while event := self._binding.get(job.id):
            await event.wait()

    async def bind(self, job: Job, peer: Peer, pid: int) -> None:
        """For a process that is already running."""
        await self.finished(job)
        if job.attempt.holders and job.attempt.holders[0].pid == pid:
            return
        self._check_reserved(job)
        if job.detached:
            raise WrongState(f"execution {job.id} is detached, so the daemon starts it", job.id)
        _check_namespace(peer, job)
        await self._bind(job, self._check_process(job, peer, pid), None, supervised=False)

    async def prepare(self, job: Job, peer: Peer, pid: int) -> None:
        """Give the held child of a waiting request its unit. If that fails, the start tries again and tells."""
        if job.state is State.WAITING and job.id not in self._binding:
            with suppress(AdmitError):
                self._check_process(job, peer, pid)
                with self._under_way(job, pid):
                    await self._engine.backend.enclose(job, [pid])

    @contextmanager
    def _under_way(self, job: Job, pid: int) -> Iterator[None]:
        done = self._binding[job.id] = asyncio.Event()
        self._taken.add(pid)
        try:
            yield
        finally:
            del self._binding[job.id]
            self._taken.discard(pid)
            done.set()

    async def start(self, job: Job, peer: Peer, pid: int, keeper: int | None) -> None:
        """For a child that is held before its exec, so that a refusal here means that nothing has run."""
        await self.finished(job)
        if not peer.shares_pid_namespace:
            pid, keeper = _translate(peer, pid), keeper and _translate(peer, keeper)
        if job.state is State.ALLOCATED and job.attempt.holders[-1].pid == pid and not job.attempt.verdict:
            return
        if job.state is State.WAITING:
            raise Requeued(f"execution {job.id} is waiting again", job.id)
        self._check_reserved(job)
        if blockers := self._engine.core.breaker_blockers(job, self._engine.now()):
            self._engine.send(requests.Requeued(job, endings.reasons(blockers)))
            raise Requeued(f"execution {job.id} is waiting again: {endings.reasons(blockers)}", job.id)
        child, had_run, grant = self._check_process(job, peer, pid), job.has_run, job.grant.time
        if keeper and child.ppid != keeper:
            raise BadHolder(f"pid {keeper} is not the parent of pid {pid}", job.id)
        in_tree = keeper and (job.detached or not self._engine.backend.capabilities.cgroups)
        try:
            await self._bind(
                job, child, self._check_process(job, peer, child.ppid) if in_tree else None, supervised=True
            )
            await self._engine.synced()
        except LedgerFailed as error:
            self._engine.send(Unstarted(job, had_run))
            if not job.detached:  # a detached one is queued again when its keeper gives up
                self._engine.stop(job, Verdict(Outcome.REFUSED, error.message), at_once=True)
            raise
        except AdmitError as error:
            if job.state is State.RESERVED and job.grant.time == grant:
                self._launcher.fail(job, error)
            raise

    def transfer(self, job: Job, peer: Peer, pid: int) -> None:
        if job.state not in BOUND or job.id not in self._watch.watched:
            raise WrongState(f"execution {job.id} is {job.state}; only a bound one can take a further holder", job.id)
        _check_namespace(peer, job)
        if self._watch.holders.get(pid) == job.id:
            return
        process = self._check_process(job, peer, pid)
        try:
            is_member = pid in self._watch.watched[job.id].tree.processes()
        except OSError:
            is_member = False
        if not is_member:
            raise BadHolder(f"pid {pid} is not a descendant of execution {job.id}'s holders", job.id)
        if len(job.attempt.holders) >= MAX_HOLDERS:
            raise BadHolder(f"execution {job.id} already has {MAX_HOLDERS} holders", job.id)
        self._watch.holders[pid] = job.id
        self._engine.send(Transferred(job, process.holder))

    async def _bind(self, job: Job, process: Stat, keeper: Stat | None, *, supervised: bool) -> None:
        engine, grant = self._engine, job.grant.time
        oom_counts = self._watch.kills.counts()
        with self._under_way(job, process.pid):
            placement = await self._place(job, process, keeper, supervised=supervised)
        self._check_reserved(job)
        now = processes.try_stat(process.pid) if placement.cgroup else process  # only a move takes time
        if job.grant.time != grant or now is None or now.holder != process.holder:
            raise BadHolder(f"pid {process.pid} ended while it was being bound", job.id)
        if not supervised and placement.enforcement == "kernel" and self._brings_much(job, now):
            placement = placement._replace(enforcement="sampled")
        holders = [each.holder for each in (keeper, process) if each]
        members = [] if supervised else self._stragglers(job, now, placement.cgroup)
        engine.send(Bound(job, holders, placement, members, supervised, kept=keeper is not None))
        if not supervised:
            self._callers.detach(job)
        self._watch.follow(job, oom_counts=oom_counts)
        self._watch.review(job, seen=job.attempt.holders[0])

    async def _place(self, job: Job, process: Stat, keeper: Stat | None, *, supervised: bool) -> Placement:
        backend = self._engine.backend
        if job.detached:
            return await backend.place_keeper(job, (keeper or process).pid)
        if job.elastic:
            await backend.set_backstop(self._engine.core.budget.backstop)
        if supervised or not backend.capabilities.cgroups:
            return await backend.enclose(job, [process.pid])
        try:
            return await backend.enclose(job, [process.pid, *(each.pid for each in self._below(job, process))])
        except BadHolder:  # one of them ended meanwhile; the others are collected as stragglers
            return await backend.enclose(job, [process.pid])

    def _below(self, job: Job, process: Stat) -> list[Stat]:
        try:
            found = descend([process], self._watch.holders, job.id)
        except OSError:
            return []
        return [stat for pid, stat in found.items() if pid != process.pid]

    def _brings_much(self, job: Job, process: Stat) -> bool:
        """The kernel's limit does not cover the memory that a process had before it was moved."""
        tree = {stat.pid: stat for stat in (process, *self._below(job, process))}
        return (Meter().read(tree) or 0) > job.grant.reserved // 10

    def _stragglers(self, job: Job, process: Stat, cgroup: str | None) -> list[Holder]:
        """Descendants that are not in the job's cgroup, and cannot be moved there."""
        procs = f"{cgroups.directory(cgroup)}/cgroup.procs" if cgroup else None
        return [
            stat.holder
            for stat in self._below(job, process)
            if not procs or (cgroups.path_of(stat.pid) != cgroup and not write(procs, str(stat.pid)))
        ]

    def _check_reserved(self, job: Job) -> None:
        if job.state is State.CANCELLED:
            raise endings.refusal(job)
        if job.processless:
            raise WrongState(f"execution {job.id} holds space for a path, and takes no process", job.id)
        if job.state is not State.RESERVED or (job.grant.preparing and not job.detached):
            advice = "it can be bound only once" if job.attempt.holders else "bind it once it is RESERVED"
            raise WrongState(f"execution {job.id} is {job.state}; {advice}", job.id)

    def _check_process(self, job: Job, peer: Peer, pid: int) -> Stat:
        process = processes.try_stat(pid)
        uids, thread_group = processes.status_lines(pid, b"Uid:", b"Tgid:")
        if process is None or not uids:
            raise BadHolder(f"there is no running process with pid {pid}", job.id)
        if set(uids) != {peer.uid}:
            raise BadHolder(f"pid {pid} is not yours: all of its uids must be {peer.uid}", job.id)
        if pid in (1, os.getpid(), self._engine.backend.launcher) or thread_group != [pid]:
            raise BadHolder(f"pid {pid} is the daemon, the service manager or a thread, and cannot be bound", job.id)
        if (other := self._watch.holding(process.holder)) or pid in self._taken:
            raise BadHolder(f"pid {pid} already holds {f'execution {other.id}' if other else 'an execution'}", job.id)
        return process


def _check_namespace(peer: Peer, job: Job) -> None:
    if not peer.shares_pid_namespace:
        raise BadHolder(
            "you are in another pid namespace than the daemon, so a pid is ambiguous; use `admit run`", job.id
        )


def _translate(peer: Peer, pid: int) -> int:
    """The daemon's number for one of the caller's descendants."""
    caller = processes.try_stat(peer.pid) if peer.pid else None
    depth = len(processes.status_numbers(peer.pid, b"NSpid:"))
    for own in descend([caller], {}, 0) if caller else ():
        if processes.status_numbers(own, b"NSpid:")[depth - 1 : depth] == [pid]:
            return own
    raise BadHolder(f"the daemon cannot see pid {pid} of your pid namespace; use a daemon in it, or above it")
