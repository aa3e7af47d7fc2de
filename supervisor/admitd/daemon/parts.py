"""The daemon's parts, wired together, and how they take over what the last daemon left."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from admitd.core.endings import ABANDONED
from admitd.core.lifecycle import BOUND
from admitd.core.model import Job, State
from admitd.daemon.binder import Binder
from admitd.daemon.callers import Callers
from admitd.daemon.claims import Claims
from admitd.daemon.cleanup import Cleanup
from admitd.daemon.diskwatch import DiskWatch
from admitd.daemon.engine import Engine
from admitd.daemon.exits import Exits
from admitd.daemon.intake import Intake
from admitd.daemon.launcher import Launcher
from admitd.daemon.peer import Peer
from admitd.daemon.probes import Probes
from admitd.daemon.sampler import Sampler
from admitd.daemon.spool import Receipt, Spool
from admitd.daemon.stalls import Stalls
from admitd.daemon.watch import Watch
from admitd.daemon.workspaces import Workspaces
from admitd.host import processes
from admitd.protocol.types import Problem


class Site(NamedTuple):
    """Where this daemon lives."""

    system: bool
    config: str
    state: str
    sockets: list[str]  # the first is the one to name; keepers call the last


class Daemon:
    def __init__(self, engine: Engine, site: Site, problems: list[Problem]) -> None:
        self.engine, self.site, self.problems = engine, site, problems
        self.started = engine.now()
        self.exit = asyncio.Event()
        self.spool = Spool(site.state)
        self.watch = Watch(engine, self.spool)
        self.callers = Callers(engine)
        self.stalls = Stalls(engine)
        self.sampler = Sampler(engine, self.watch, self.stalls)
        self.workspaces = Workspaces(engine, site.state)
        self.disks = DiskWatch(engine, self.workspaces, self.watch)
        self.launcher = Launcher(engine, self.spool, self.workspaces, self.disks, site.sockets[-1])
        self.intake = Intake(engine, self.watch, self.callers, Claims(engine, self.workspaces), self.spool)
        self.binder = Binder(engine, self.watch, self.callers, self.launcher)
        self.cleanup = Cleanup(engine, self.workspaces, self.spool)
        Probes(engine)
        if site.system:
            Exits(engine, self.watch)

    @contextmanager
    def awaiting(self, job: Job, peer: Peer) -> Iterator[None]:
        """Tell the core while a job waits for a nested detached one, which then cannot wait for that job's end."""
        awaited = self.engine.scheduler.awaited
        inside = job.parent is not None and (caller := self.watch.enclosing(peer)) is not None and not caller.leftover
        awaited[job.id] += inside
        try:
            yield
        finally:
            awaited[job.id] -= inside
            if not awaited[job.id]:
                del awaited[job.id]

    def adopt(self) -> None:
        engine, ledger, now = self.engine, self.engine.ledger, self.engine.now()
        engine.books.sizes.peaks.update(ledger.sizes())
        engine.books.draining = ledger.setting("draining") == processes.boot_id()
        engine.books.idle_since = now
        for scope in ledger.scopes():
            engine.scheduler.breaker.restore(scope)
        jobs = ledger.live()
        self.spool.remove_specs_except({job.spool for job in jobs})
        paused = [job for job in jobs if job.state in BOUND and job.elastic and (job.pauses or job.cgroup)]
        for job in jobs:
            if job.state is State.RESERVED and (job.detached or job.caller):
                job.granted = now  # it could not be bound while there was no daemon
                job.preparing |= job.detached  # nor does it lapse while it waits for a keeper
            if job.paused is not None:
                job.paused_for += now - job.paused
            engine.scheduler.adopt(job, now)
            engine.records.index(job)
            self.intake.weigh(job)
            self.disks.track(job)
            self.workspaces.track(job)
            if job.state in BOUND:
                self.watch.follow(job, adopted=True)
        for job in paused:
            self.watch.watched[job.id].tree.resume()
        with engine.one_change():
            for job in jobs:
                self._take_over(job)
            engine.scheduler.refuse_impossible(now)

    def _take_over(self, job: Job) -> None:
        engine, now = self.engine, self.engine.now()
        rebooted = job.boot_id != processes.boot_id()
        if job.state in BOUND and job.gone:  # it only waits for its nested jobs
            self.watch.release(job)
        elif job.state in BOUND:
            if rebooted:
                self.callers.detach(job)
            if job.detached:
                with suppress(OSError):
                    self.watch.report(job, self.spool.receipt(job) or Receipt(0))
            if job.verdict:
                engine.books.condemn(job, job.verdict, now)
            if not rebooted:
                self.watch.adopt_leftovers(job)
            self.callers.attach(job)
            self.watch.review(job)
        elif rebooted and not (job.detached or job.processless or job.caller):
            engine.scheduler.stop(job, ABANDONED, now)
        else:
            self.callers.attach(job)
            self.launcher.adopt(job)
