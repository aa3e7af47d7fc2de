"""The daemon's services, wired together, and how they take over what the last daemon left."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from admitd.core.events.durable import ScopesRestored
from admitd.core.events.host import Configured, Draining, Remembered
from admitd.core.events.requests import Adopted, Awaited
from admitd.core.job.endings import ABANDONED
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Job
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.binder import Binder
from admitd.daemon.jobs.callers import Callers
from admitd.daemon.jobs.claims import Claims
from admitd.daemon.jobs.early import EarlyChildren
from admitd.daemon.jobs.intake import Intake
from admitd.daemon.jobs.launcher import Launcher
from admitd.daemon.jobs.probes import Probes
from admitd.daemon.jobs.watch import Watch
from admitd.daemon.monitors.diskwatch import DiskWatch
from admitd.daemon.monitors.exits import Exits
from admitd.daemon.monitors.sampler import Sampler
from admitd.daemon.monitors.stalls import Stalls
from admitd.daemon.rpc.peer import Peer
from admitd.daemon.storage.cleanup import Cleanup
from admitd.daemon.storage.spool import Receipt, Spool
from admitd.daemon.storage.workspaces import Workspaces
from admitd.host import processes
from admitd.launch import drivers
from admitd.launch.rescue import rescue
from admitd.launch.tree import Tree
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
        self.early_children = EarlyChildren(engine, self.binder)
        self.cleanup = Cleanup(engine, self.workspaces, self.spool)
        Probes(engine)
        if site.system:
            Exits(engine, self.watch)

    @contextmanager
    def awaiting(self, job: Job, peer: Peer) -> Iterator[None]:
        """Tell the core while a job waits for a nested detached one, which then cannot wait for that job's end."""
        caller = None if job.parent is None else self.watch.enclosing(peer)
        inside = int(caller is not None and not caller.attempt.leftover)
        self.engine.send(Awaited(job, inside))
        try:
            yield
        finally:
            self.engine.send(Awaited(job, -inside))

    def adopt(self) -> None:
        engine, ledger = self.engine, self.engine.ledger
        engine.send(Remembered(dict(ledger.histories())))
        engine.send(Draining(ledger.setting("draining") == processes.boot_id()))
        engine.send(ScopesRestored(ledger.scopes()))
        engine.send(Adopted(jobs := ledger.live()))
        self.spool.remove_specs_except({job.spool for job in jobs})
        for job in jobs:
            engine.records.index(job)
            self.intake.weigh(job)
            self.disks.track(job)
            self.workspaces.track(job)
            if job.state in BOUND:
                self.watch.follow(job, adopted=True)
        bound = [job for job in jobs if job.state in BOUND]
        scopes = [job.attempt.unit for job in bound if not job.detached and job.boot_id == processes.boot_id()]
        engine.backend.recall_stops([scope for scope in scopes if scope])
        self._take_over_stops(bound)
        for job in jobs:
            self._take_over(job)
        engine.send(Configured(engine.core.policy))
        engine.flush()

    def _take_over_stops(self, jobs: list[Job]) -> None:
        table, state = rescue(), os.stat(self.site.state)
        table.succeed(f"stops-{state.st_dev}-{state.st_ino}-{self.engine.ledger.setting('tag')}")
        names = drivers.names(self.engine.config.builds.drivers)
        for job in jobs:
            tree = self.watch.watched[job.id].tree
            if job.attempt.suspended:
                tree.keep_paused()
            elif table.is_inherited or _may_be_stopped(tree, names):
                tree.take_over(names, guess=not table.is_inherited)
        table.release_unclaimed()

    def _take_over(self, job: Job) -> None:
        engine = self.engine
        rebooted = job.boot_id != processes.boot_id()
        if job.state in BOUND and job.attempt.gone:  # it only waits for its nested jobs
            self.watch.release(job)
        elif job.state in BOUND:
            if rebooted:
                self.callers.detach(job)
            if job.detached:
                with suppress(OSError):
                    self.watch.report(job, self.spool.receipt(job) or Receipt(0))
            if job.attempt.verdict:
                engine.stop(job, job.attempt.verdict)
            if not rebooted:
                self.watch.adopt_leftovers(job)
            self.callers.attach(job)
            self.watch.review(job)
        elif rebooted and not (job.detached or job.processless or job.caller):
            engine.stop(job, ABANDONED)
        else:
            self.callers.attach(job)
            self.launcher.adopt(job)


def _may_be_stopped(tree: Tree, names: frozenset[str]) -> bool:
    """By an earlier daemon. A build that was suspended together with its caller is left for `fg` to continue."""
    job = tree.job
    if job.pauses or (job.elastic and job.attempt.cgroup):
        return True
    if (caller := job.caller and processes.try_stat(job.caller.pid)) and caller.state == "T":
        return False
    if job.attempt.branches and job.attempt.branches.holds:
        return True
    return not job.request.launcher and (job.attempt.branches is not None or tree.has_stopped_driver(names))
