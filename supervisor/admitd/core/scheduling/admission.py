"""Who may start now. `decide` is the only judge: granting, planning and `admit why` all show its answer."""

from collections.abc import Hashable
from typing import NamedTuple

from admitd.core.job.model import Blocker, Job, State
from admitd.core.quantities import format_size, format_time
from admitd.core.resources.base import Resource, Shortfall
from admitd.core.resources.memory import Memory
from admitd.core.resources.slots import Slots
from admitd.core.scheduling.pressure import Gate
from admitd.core.scheduling.registry import Registry

_Wanted = tuple[Resource, Hashable]


class Decision(NamedTuple):
    shortfalls: list[Shortfall]
    short_lane: bool = False


class Held(NamedTuple):
    """A request at the head of its lane that cannot start."""

    job: Job
    shortfalls: list[Shortfall]

    @property
    def blockers(self) -> list[Blocker]:
        return [shortfall.blocker for shortfall in self.shortfalls]


class Admission:
    def __init__(self, registry: Registry, memory: Memory, slots: Slots) -> None:
        self._registry, self._memory, self._slots = registry, memory, slots
        self.gate = Gate()
        self.wants_sample = False  # a request was held back that a fresh sample might let in
        self.due: float | None = None  # when a wait ends by itself
        self.first = 0  # the id of the request that was first refused in the last round
        self._firsts: dict[int, float] = {}  # the first in line for each resource, and since when
        self._first_waits_for_room = False
        self._closed: dict[_Wanted, tuple[int, Shortfall]] = {}  # what nobody may take before that request does

    def decide(self, jobs: list[Job], now: float) -> Decision:
        registry, job = self._registry, jobs[0]
        found = [shortfall for resource in registry.resources for shortfall in resource.shortfalls(jobs, now)]
        if job.pending:
            ids = ", ".join(map(str, job.pending[:8])) + (", ..." if len(job.pending) > 8 else "")
            found.append(Shortfall(Blocker("after", f"runs after execution {ids}", "that work succeeds")))
        if not registry.joins_running(job):
            if registry.draining:
                remedy = "the operator runs `admit drain --undo`"
                found.append(Shortfall(Blocker("draining", "the daemon is draining", remedy)))
            if self.gate.closed and not job.weightless:
                found += self.gate.shortfalls(job.attempt.queued, now, idle=not registry.running)
            found += self._passing(job)
        if any(shortfall.load for shortfall in found) and self._memory.fits_short_lane(job):
            return Decision([shortfall for shortfall in found if not shortfall.load], short_lane=True)
        return Decision(found)

    def explain(self, jobs: list[Job], now: float) -> list[Shortfall]:
        """The decision, and the queue's own reason if nothing else holds a waiting request."""
        found = self.decide(jobs, now).shortfalls
        if not found and jobs[0].id in self._registry.jobs:
            return [Shortfall(Blocker("queue", "earlier requests go first", "they are admitted"))]
        return found

    def run(self, now: float) -> list[Held]:
        """Grant all that can go. Returns the heads of the queue that cannot."""
        while (held := self._grant_next(now)) is None:
            pass
        self.first = held[0].job.id if held else 0
        self.due = min((each.until for _, found in held for each in found if each.until), default=None)
        return held

    def _grant_next(self, now: float) -> list[Held] | None:
        registry, totals = self._registry, self._memory.totals
        self.wants_sample, self._closed = False, {}
        held: list[Held] = []
        firsts: dict[int, float] = {}
        lined_up: set[_Wanted] = set()
        room = max(totals.pool_room, 0) if self._slots.taken < registry.policy.max_running else -1
        for id in registry.queue.heads(totals, self._firsts, room if self._first_waits_for_room else None):
            job = registry.jobs[id]
            if job.parent is not None and totals.stale:
                self.wants_sample = True  # a loan needs to know what the lender has used
                return held
            jobs = registry.group(job)
            shortfalls, short_lane = self.decide(jobs, now)
            if not shortfalls:
                self._grant(jobs, now, short_lane=short_lane)
                return None
            held.append(Held(job, shortfalls))
            if all(shortfall.unsure for shortfall in shortfalls):
                self.wants_sample = True
                return held  # nobody passes a request that may well fit
            # A request that a condition of its own holds back, such as a breaker, is not in line for any resource.
            if not all(each.resource or each.load for each in shortfalls):
                continue
            # Nor is it in line for what all need, such as memory, while it lacks a lock or the like.
            shortfalls = [each for each in shortfalls if each.resource and each.resource.narrow] or shortfalls
            wanted = {(each.resource, each.key) for each in shortfalls if each.resource}
            if wanted and (wanted := wanted.union(self._narrow_keys(job))) - lined_up:
                lined_up |= wanted
                firsts[id] = job.attempt.queued if registry.joins_running(job) else self._firsts.get(id, now)
                self._stop_passing(job, shortfalls, firsts[id], now)
        self._firsts = firsts
        self._first_waits_for_room = not lined_up.isdisjoint([(self._memory, None), (self._slots, None)])
        return held

    def _stop_passing(self, first: Job, shortfalls: list[Shortfall], since: float, now: float) -> None:
        """After a while, passing stops whenever what the passers hold would let the first in line start."""
        if now - since < self._registry.policy.passing:
            return
        jobs, wanted = self._registry.jobs, []
        for shortfall in shortfalls:
            if resource := shortfall.resource:
                holders = resource.holders(shortfall.key).items()
                if sum(amount for id, amount in holders if (jobs[id].grant.time or 0) > since) < shortfall.missing:
                    return
                wanted.append((resource, shortfall.key))
        message = f"execution {first.id} has been first in line for {format_time(now - since)}, so nothing passes it"
        reason = Shortfall(Blocker("queue", message, f"execution {first.id} starts"), load=True)
        for resource, key in (*wanted, *self._narrow_keys(first)):
            is_load = resource is self._memory or resource.is_load
            self._closed.setdefault((resource, key), (first.id, reason._replace(load=is_load)))

    def _narrow_keys(self, job: Job) -> list[_Wanted]:
        """The first in line is kept these even while they are free, or two busy locks could starve it in turn."""
        return [
            (resource, key) for resource in self._registry.resources if resource.narrow for key in resource.demand(job)
        ]

    def _passing(self, job: Job) -> list[Shortfall]:
        for (resource, key), (first, reason) in self._closed.items():
            if first != job.id and key in resource.demand(job):
                return [reason]
        return []

    def _grant(self, jobs: list[Job], now: float, *, short_lane: bool) -> None:
        registry, totals = self._registry, self._memory.totals
        figures = (
            f"with {format_size(totals.available)} available, {format_size(totals.promised)} promised and "
            f"{format_size(totals.claimed)} of the {format_size(registry.policy.pool)} pool claimed"
        )
        registry.queue.served(jobs[0])
        if not short_lane:
            self.gate.went_through(now)
        jobs[0].grant.short_lane = short_lane
        for resource in registry.resources:
            resource.allot(jobs, now)
        for job in jobs:
            grant, request = job.grant, job.request
            kind = f"elastic, {self._memory.estimate(job).basis}" if job.elastic else "fixed"
            kind += ", in the short lane" * short_lane
            if grant.loans:
                kind += f", {format_size(sum(grant.loans.values()))} borrowed"
            grant.time = now
            grant.preparing = bool(
                job.detached or job.disks or job.places.workspaces or request.scratch or request.worktree
            )
            registry.move(job, State.RESERVED, f"reserved {format_size(grant.reserved)} ({kind}) {figures}", now)
