"""Keeps the disk budget's figures current: free space, what each job has written, and paths that have gone."""

import asyncio
from contextlib import suppress

from admitd.core.disk import Amount
from admitd.core.effects import Recorded
from admitd.core.lifecycle import FINAL
from admitd.core.model import DiskClaim, Job, State
from admitd.core.quantities import GIB
from admitd.core.text import from_wire
from admitd.daemon.claims import space_of
from admitd.daemon.engine import Engine
from admitd.daemon.watch import Watch
from admitd.daemon.workspaces import Workspaces
from admitd.workspace import operations
from admitd.workspace.results import Failure, Presence, Problem

FASTEST, SLOWEST = 0.02, 1.0
WRITE_RATE = 8 * GIB  # what a host can write in a second
BASELINE_WAIT = 1.0  # how long a job's start may be put off to measure its folder


def _within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer.rstrip('/')}/")


class DiskWatch:
    def __init__(self, engine: Engine, workspaces: Workspaces, watch: Watch) -> None:
        self._engine, self._workspaces, self._watch = engine, workspaces, watch
        self._budget = engine.scheduler.disks
        self._jobs: dict[int, Job] = {}
        self._measuring: dict[int, asyncio.Task[None]] = {}
        self._measured: dict[int, tuple[float, float, object]] = {}  # when, at what cost, and the free space then
        self._poked = asyncio.Event()
        engine.on(Recorded, lambda effect: self.track(effect.job))
        workspaces.after_removal.append(self._poked.set)
        engine.spawn(self._run())

    def track(self, job: Job) -> None:
        if job.disks:
            self._jobs[job.id] = job
            if job.state in FINAL:
                del self._jobs[job.id]
            if job.id not in self._budget.holders:
                self._measured.pop(job.id, None)
                if task := self._measuring.pop(job.id, None):
                    task.cancel()
            self._poked.set()

    async def baseline(self, job: Job) -> None:
        """Note what the job's folders hold before it starts. A new workspace counts from nothing."""
        if job.id not in self._budget.holders:
            return
        fresh = job.attempt == 1 and not job.request.workspace
        for claim in job.disks:
            ours = [path for path in (job.worktree, job.scratch) if path]
            claim.folders = {path: (0, 0) if fresh else None for path in ours if _within(path, claim.mount)}
            if claim is job.disks[0] and not job.worktree:
                claim.folders = {p: held for p, held in claim.folders.items() if not _within(p, claim.path)}
                claim.folders[claim.path] = None
            self._mark_shared(claim)
        if any(None in claim.folders.values() for claim in job.disks):
            await asyncio.wait([self._start_measuring(job)], timeout=BASELINE_WAIT)

    def _mark_shared(self, claim: DiskClaim) -> None:
        for other in self._neighbours(claim):
            for ours, theirs in ((a, b) for a in claim.folders for b in other.folders):
                if _within(ours, theirs) or _within(theirs, ours):
                    claim.shared, other.shared = sorted({*claim.shared, ours}), sorted({*other.shared, theirs})

    def _neighbours(self, claim: DiskClaim) -> list[DiskClaim]:
        return [other for other in self._budget.claims(claim.device) if other is not claim]

    async def _run(self) -> None:
        while True:
            self._poked.clear()
            pause = await self._tick() if self._jobs else None
            await asyncio.sleep(FASTEST / 4)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._poked.wait()

    async def _tick(self) -> float:
        budget, pause = self._budget, SLOWEST
        read: set[int] = set()
        for job in list(self._jobs.values()):
            for claim in job.disks:
                if claim.device not in read and await self._read_space(job, claim):
                    read.add(claim.device)
        at_risk = {device for device in read if any(budget.at_risk(device))}
        for job in list(budget.holders.values()):
            if job.preparing or not (job.processless or job.state is State.ALLOCATED):
                continue
            for claim in (claim for claim in job.disks if claim.device in read):
                spare = budget.spaces[claim.device].free.size - budget.floor(claim.device).size
                pause = min(pause, 0.25 if job.processless else max(spare / WRITE_RATE, FASTEST))
            when, cost, free = self._measured.get(job.id, (0, 0, None))
            urgent = not job.processless and any(claim.device in at_risk for claim in job.disks)
            gap = max(cost, FASTEST) if urgent else max(10 * cost, 0.5)
            age = self._engine.loop.time() - when
            if age >= gap and (free != self._free(job) or age >= 10 * gap or job.processless):
                self._start_measuring(job)
        self._engine.settle()
        return pause

    def _free(self, job: Job) -> object:
        return [space.free for claim in job.disks if (space := self._budget.spaces.get(claim.device))]

    async def _read_space(self, job: Job, claim: DiskClaim) -> bool:
        began = self._engine.now()
        found = await self._workspaces.attempt(job.owner, operations.Identify(from_wire(claim.path)))
        if isinstance(found, Failure) or found.filesystem.device != claim.device:
            return False
        self._budget.observe(claim.device, space_of(found.filesystem, began))
        return True

    def _start_measuring(self, job: Job) -> asyncio.Task[None]:
        if job.id not in self._measuring or self._measuring[job.id].done():
            self._measuring[job.id] = self._engine.spawn(self._measure(job))
        return self._measuring[job.id]

    async def _measure(self, job: Job) -> None:
        began, free = self._engine.loop.time(), self._free(job)
        for claim in job.disks:
            if job.processless and await self._is_gone(job, claim):
                job.notes.append("its path is gone")
                self._engine.scheduler.release(job, self._engine.now())
                self._engine.settle()
                return
            growth = {folder: await self._growth(job, claim, folder) for folder in list(claim.folders)}
            # Free space is read after the folders, so that all which is credited has left it.
            if await self._read_space(job, claim):
                self._apply(job, claim, growth)
        now = self._engine.loop.time()
        self._measured[job.id] = now, now - began, free
        self._engine.records.save(job, lazy=True)
        self._engine.settle()

    async def _growth(self, job: Job, claim: DiskClaim, folder: str) -> Amount | None:
        usage = await self._workspaces.attempt(job.owner, operations.Measure(from_wire(folder)))
        if isinstance(usage, Failure) and usage.problem is not Problem.MISSING:
            return None
        held = Amount() if isinstance(usage, Failure) else Amount(usage.bytes, usage.inodes)
        before = claim.folders[folder] = claim.folders.get(folder) or (held.size, held.inodes)
        return Amount(max(held.size - before[0], 0), max(held.inodes - before[1], 0))

    def _apply(self, job: Job, claim: DiskClaim, growth: dict[str, Amount | None]) -> None:
        own = [amount for folder, amount in growth.items() if amount and folder not in claim.shared]
        claim.size_credit, claim.inodes_credit = sum(a.size for a in own), sum(a.inodes for a in own)
        if (
            job.verdict
            or not (watched := self._watch.watched.get(job.id))
            or not any(self._budget.at_risk(claim.device))
        ):
            return
        grown = Amount(claim.size_credit, claim.inodes_credit)
        if unclear := [amount for folder, amount in growth.items() if not amount or folder in claim.shared]:
            # Growth in a shared or unreadable folder is this job's only as far as its own processes have written.
            written = watched.tree.written()
            size = min(written, sum(amount.size if amount else written for amount in unclear))
            # Nothing tells who made a file, so a job answers for inodes only when all the budgets there are spent.
            promised = sum(other.inodes for other in self._neighbours(claim) if other.shared)
            inodes = sum(amount.inodes for amount in unclear if amount) - promised if written else 0
            grown = Amount(grown.size + size, grown.inodes + max(inodes, 0))
        if verdict := self._budget.overrun(claim, grown):
            self._engine.stop(job, verdict, at_once=True)

    async def _is_gone(self, job: Job, claim: DiskClaim) -> bool:
        question = operations.ProveGone(from_wire(claim.path), claim.device, from_wire(claim.mount))
        proof = await self._workspaces.attempt(job.owner, question)
        presence = Presence.UNKNOWN if isinstance(proof, Failure) else proof.presence
        claim.seen |= presence is Presence.PRESENT
        return claim.seen and presence is Presence.GONE
