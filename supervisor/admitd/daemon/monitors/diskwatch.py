"""Keeps the disk budget's figures current: free space, what each job has written, and paths that have gone."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from math import inf
from typing import NamedTuple

from admitd.core.effects import Recorded
from admitd.core.events.disk import SpaceRead, Surveyed, Written
from admitd.core.events.jobs import Gone, Noted
from admitd.core.job.lifecycle import BOUND, FINAL, HOLDING
from admitd.core.job.model import DiskClaim, Job, State
from admitd.core.quantities import GIB
from admitd.core.readings import Amount
from admitd.core.text import from_wire
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.claims import space_of
from admitd.daemon.jobs.watch import Watch
from admitd.daemon.monitors.attribution import Attribution, Writes
from admitd.daemon.storage.workspaces import Workspaces
from admitd.workspace import operations
from admitd.workspace.results import Failure, Presence, Problem

FASTEST, SLOWEST = 0.02, 1.0
WRITE_RATE = 8 * GIB  # what a host can write in a second
BASELINE_WAIT = 3.0  # how long a job's start may be put off to measure its folder
ENTRY_COST = 20e-6  # what a scan takes for each file, generously
_TRIES = 4  # paths by which a filesystem is looked for in one tick


def _within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer.rstrip('/')}/")


def _total(amounts: Iterable[Amount]) -> Amount:
    return Amount(*map(sum, zip(*amounts, strict=True)))


class _Measured(NamedTuple):
    when: float = 0
    cost: float = 0
    free: Amount | None = None


class _Holding:
    """A granted claim."""

    def __init__(self, job: Job, claim: DiskClaim, free: int | None) -> None:
        self.job, self.claim = job, claim
        self.first_free = free
        self.attributions = {folder: Attribution(has_past=folder in claim.shared) for folder in claim.folders}
        self.unread = Attribution()  # the whole filesystem stands in for a folder that cannot be measured
        self.measured = _Measured()
        self.task: asyncio.Task[None] | None = None
        self.prompt = False  # of that task


class _Disk:
    """One filesystem, with a task of its own so that a dead mount holds up no other."""

    def __init__(self) -> None:
        self.claims: dict[int, tuple[Job, DiskClaim]] = {}
        self.holdings: dict[int, _Holding] = {}
        self.poked = asyncio.Event()


class DiskWatch:
    def __init__(self, engine: Engine, workspaces: Workspaces, watch: Watch) -> None:
        self._engine, self._workspaces, self._watch = engine, workspaces, watch
        self._core = engine.core
        self._disks: dict[int, _Disk] = {}
        engine.on(Recorded, lambda effect: self.track(effect.job))
        workspaces.after_removal.append(self._poke)

    def track(self, job: Job) -> None:
        for claim in job.disks:
            if claim.device not in self._disks:
                self._disks[claim.device] = _Disk()
                self._engine.spawn(self._run(claim.device))
            disk = self._disks[claim.device]
            disk.claims[job.id] = job, claim
            if job.state in FINAL:
                del disk.claims[job.id]
            if job.state not in HOLDING or job.attempt.leftover:
                self._drop(disk, job)
            elif claim.folders and job.id not in disk.holdings:
                self._hold(job, claim)  # it was granted by an earlier daemon
            disk.poked.set()
        for holding in (holding for disk in self._disks.values() for holding in disk.holdings.values()):
            if job.state in HOLDING:
                self._introduce(holding, job)
            else:
                sizes = (claim.size for claim in job.disks if claim.device == holding.claim.device)
                budget = None if job.attempt.verdict else next(sizes, 0) or None
                for attribution in holding.attributions.values():
                    attribution.leave(job.id, budget)

    async def baseline(self, job: Job) -> None:
        """Note what the job's folders hold before it starts. What was not there yet counts from nothing."""
        if job.id not in self._core.disk_holders:
            return
        fresh, scans = job.attempt.number == 1 and not job.request.workspace, []
        for claim in job.disks:
            folders: dict[str, tuple[int, int] | None]
            folders = dict.fromkeys(self._workspaces.paths_on(job, claim.device), (0, 0) if fresh else None)
            if claim is job.disks[0] and not job.places.worktree:
                folders[claim.path] = None if claim.seen else (0, 0)
            self._engine.send(Surveyed(job, claim, folders))
            self._mark_shared(job, claim)
            holding = self._hold(job, claim)
            if None in claim.folders.values():
                scans.append(self._start_measuring(holding, prompt=True))
        if scans:
            await asyncio.wait(scans, timeout=BASELINE_WAIT)

    def _writers(self) -> dict[int, Job]:
        return {**self._core.running, **self._core.leftovers}

    def _poke(self) -> None:
        for disk in self._disks.values():
            disk.poked.set()

    def _hold(self, job: Job, claim: DiskClaim) -> _Holding:
        disk, seen = self._disks[claim.device], self._core.filesystem(claim.device)
        self._drop(disk, job)
        holding = disk.holdings[job.id] = _Holding(job, claim, seen.space.free.size if seen else None)
        for other in self._writers().values():
            self._introduce(holding, other)
        return holding

    @staticmethod
    def _drop(disk: _Disk, job: Job) -> None:
        if (holding := disk.holdings.pop(job.id, None)) and holding.task:
            holding.task.cancel()

    # Who else writes there

    def _mark_shared(self, job: Job, claim: DiskClaim) -> None:
        """Growth that two claims cover is credited to neither, unless it is in the workspace of one."""
        for other in self._disks[claim.device].holdings.values():
            if other.job is not job:
                for one, its, theirs in ((job, claim, other.claim), (other.job, other.claim, claim)):
                    if found := [folder for folder in its.folders if self._reached(one, folder, theirs.folders)]:
                        self._engine.send(Surveyed(one, its, shared=found))

    def _reached(self, job: Job, folder: str, places: Iterable[str]) -> bool:
        private = folder in (job.places.worktree, self._workspaces.scratch_of(job))
        return any(_within(place, folder) or (not private and _within(folder, place)) for place in places)

    def _introduce(self, holding: _Holding, other: Job) -> None:
        """A job with no disk budget is company too, but what a nested one writes is its parent's affair."""
        job = holding.job
        if other is job or (not other.disks and other.parent == job.id):
            return
        folders = other.directory, self._workspaces.scratch_of(other)
        places = [place for place in folders if place and other.state in BOUND]
        checkouts = self._workspaces.root if other.grant.preparing and other.places.commit else None
        for folder, attribution in holding.attributions.items():
            if self._reached(job, folder, places) or (checkouts and _within(checkouts, folder)):
                attribution.join(other.id)

    def _writes(self, job: Job, company: Iterable[int]) -> Writes:
        def written(id: int) -> int:
            watched = self._watch.watched.get(id)
            with suppress(OSError):
                return watched.tree.written() if watched else 0
            return 0

        return Writes(written(job.id), {id: written(id) for id in company if id != job.id})

    # Free space

    async def _run(self, device: int) -> None:
        disk = self._disks[device]
        while disk.claims:
            disk.poked.clear()
            pause = await self._tick(device, disk)
            await asyncio.sleep(FASTEST / 4)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await disk.poked.wait()
        del self._disks[device]

    async def _tick(self, device: int, disk: _Disk) -> float:
        if not await self._find(device, disk) or (seen := self._core.filesystem(device)) is None:
            return SLOWEST
        pause, at_risk = SLOWEST, seen.at_risk
        for holding in disk.holdings.values():
            job, last, free = holding.job, holding.measured, seen.space.free
            if job.grant.preparing or not (job.processless or job.state is State.ALLOCATED):
                continue
            spare = free.size - seen.floor.size
            pause = min(pause, 0.25 if job.processless else FASTEST if at_risk else max(spare / WRITE_RATE, FASTEST))
            urgent = at_risk and not job.processless
            gap = max(last.cost, FASTEST) if urgent else max(10 * last.cost, 0.5)
            age = self._engine.loop.time() - last.when
            if age >= gap and (free != last.free or age >= max(10 * gap, 2) or job.processless):
                self._start_measuring(holding, prompt=urgent)
        return pause

    async def _find(self, device: int, disk: _Disk) -> bool:
        """Nothing is granted on the last reading of a filesystem that no longer answers."""
        for id, (job, claim) in list(islice(disk.claims.items(), _TRIES)):
            if await self._read_space(job, claim):
                return True
            if id in disk.claims:
                disk.claims[id] = disk.claims.pop(id)  # to the back
        if disk.claims:
            self._engine.send(SpaceRead(device, None))
        return False

    async def _read_space(self, job: Job, claim: DiskClaim) -> bool:
        began = self._engine.now()
        found = await self._workspaces.attempt(job.owner, operations.Identify(from_wire(claim.path)))
        if isinstance(found, Failure) or found.filesystem.device != claim.device:
            return False
        self._engine.send(SpaceRead(claim.device, space_of(found.filesystem, began)))
        return True

    # What each job has written

    def _start_measuring(self, holding: _Holding, *, prompt: bool) -> asyncio.Task[None]:
        if holding.task and not holding.task.done():
            if holding.prompt or not prompt:
                return holding.task
            holding.task.cancel()  # at low priority it may be starved by the very job that it is to catch
        holding.task, holding.prompt = self._engine.spawn(self._measure(holding)), prompt
        return holding.task

    async def _measure(self, holding: _Holding) -> None:
        engine, core, job, claim = self._engine, self._core, holding.job, holding.claim
        if job.processless and await self._is_gone(job, claim):
            engine.send(Noted(job, "its path is gone"))
            engine.send(Gone(job))
            return
        began, freed, seen = engine.loop.time(), core.freed(claim.device), core.filesystem(claim.device)
        company = {id for attribution in holding.attributions.values() for id in attribution.company}
        before = self._writes(job, company) if holding.prompt and job.state is State.ALLOCATED else None
        growth = {folder: await self._growth(holding, folder) for folder in list(claim.folders)}
        if (scratch := self._workspaces.scratch_of(job)) and scratch != claim.path and _within(scratch, claim.path):
            outer, inner = growth.get(claim.path), growth.get(scratch)
            if outer and inner:  # as when the job runs in a home folder
                growth[claim.path] = outer.less(inner)
        # Free space is read after the folders, so that all which is credited has left it.
        if await self._read_space(job, claim):
            own = (amount for folder, amount in growth.items() if amount and folder not in claim.shared)
            engine.send(Written(job, claim, _total(own), freed))
            self._judge(holding, growth, before)
        now = engine.loop.time()
        # On a busy host most of a scan's time is spent waiting, which is no reason to scan less often.
        entries = (amount.inodes + (claim.folders[f] or (0, 0))[1] if amount else inf for f, amount in growth.items())
        holding.measured = _Measured(
            now, min(now - began, ENTRY_COST * sum(entries)), seen.space.free if seen else None
        )

    async def _growth(self, holding: _Holding, folder: str) -> Amount | None:
        scan = operations.MeasurePromptly if holding.prompt else operations.Measure
        usage = await self._workspaces.attempt(holding.job.owner, scan(from_wire(folder)))
        if isinstance(usage, Failure) and usage.problem is not Problem.MISSING:
            return None
        if not isinstance(usage, Failure):
            self._saw(holding.job, holding.claim)
        held = Amount() if isinstance(usage, Failure) else Amount(usage.bytes, usage.inodes)
        if (start := holding.claim.folders.get(folder)) is None:
            self._engine.send(Surveyed(holding.job, holding.claim, {folder: (start := (held.size, held.inodes))}))
        return held.less(Amount(*start))

    def _judge(self, holding: _Holding, growth: dict[str, Amount | None], before: Writes | None) -> None:
        job, claim, now = holding.job, holding.claim, self._engine.now()
        if (seen := self._core.filesystem(claim.device)) is None:
            return
        free, notable = seen.space.free.size, min(claim.size, seen.floor.size) // 2
        holding.first_free = free if holding.first_free is None else holding.first_free
        shares = {f: holding.attributions[f].certain(amount) if amount else Amount() for f, amount in growth.items()}
        for folder, amount in growth.items():
            if before and shares[folder] != amount:
                attribution = holding.attributions[folder] if amount else holding.unread
                elsewhere = sum(share.size for other, share in shares.items() if other != folder)
                size = amount.size if amount else holding.first_free - free - elsewhere
                after = self._writes(job, attribution.company if amount else self._writers())
                proved = min(attribution.proved(size, before, after, notable, now), after.own - elsewhere)
                shares[folder] = Amount(max(shares[folder].size, proved), shares[folder].inodes)
        # A worktree's estimate is no limit, so a job is stopped only for a kind that its caller put a figure on.
        request, (size, inodes) = job.request, _total([Amount(), *shares.values()])
        grown = Amount(size if request.disk or request.disk_percent else 0, inodes if request.inodes else 0)
        if job.state is State.ALLOCATED and not job.attempt.verdict and (verdict := self._core.overrun(claim, grown)):
            self._engine.stop(job, verdict, at_once=True)

    async def _is_gone(self, job: Job, claim: DiskClaim) -> bool:
        question = operations.ProveGone(from_wire(claim.path), claim.device, from_wire(claim.mount))
        proof = await self._workspaces.attempt(job.owner, question)
        presence = Presence.UNKNOWN if isinstance(proof, Failure) else proof.presence
        if presence is Presence.PRESENT:
            self._saw(job, claim)
        return claim.seen and presence is Presence.GONE

    def _saw(self, job: Job, claim: DiskClaim) -> None:
        if not claim.seen:
            self._engine.send(Surveyed(job, claim, seen=True))
