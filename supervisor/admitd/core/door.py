"""The one way into the core. Events go in with the time, effects come out, and queries change nothing."""

from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import NamedTuple

from admitd.core.breaker.scopes import Scope, ScopeKey
from admitd.core.effects import Effect, Recorded
from admitd.core.elastic.pace import Pace
from admitd.core.elastic.tuning import TUNING
from admitd.core.events import Event
from admitd.core.job.model import Blocker, DiskClaim, Job, State, Verdict
from admitd.core.policy import Policy
from admitd.core.readings import Amount, Space
from admitd.core.resources.base import Resource
from admitd.core.scheduling.pressure import REOPEN_BELOW
from admitd.core.scheduling.registry import Registry
from admitd.core.scheduling.scheduler import Scheduler

FASTEST_SAMPLE = TUNING.fastest


class Budget(NamedTuple):
    """The memory figures at the last reading."""

    available: int
    claimed: int
    used: int
    room: int  # the most that could be granted
    backstop: int
    residue: int


class Filesystem(NamedTuple):
    """One filesystem at its last reading."""

    space: Space
    floor: Amount
    at_risk: bool


class Core:
    """The jobs that queries return belong to the core. Read them freely, and change them only through events."""

    def __init__(self, policy: Policy, random: Random, more: Iterable[Callable[[Registry], Resource]] = ()) -> None:
        """`more` makes further resources."""
        self._scheduler = Scheduler(policy, random, more)
        self._registry = self._scheduler.registry
        self.jobs: Mapping[int, Job] = self._registry.jobs  # all that are live
        self.running: Mapping[int, Job] = self._registry.running  # they hold memory, bound or not
        self.leftovers: Mapping[int, Job] = self._registry.leftovers
        self.disk_holders: Mapping[int, Job] = self._scheduler.disk.jobs
        self.scopes: Mapping[ScopeKey, Scope] = self._scheduler.breaker.scopes

    def handle(self, event: Event, now: float) -> tuple[Effect, ...]:
        """An event that raises an AdmitError has changed nothing."""
        registry = self._registry
        event.apply(self._scheduler, now)
        effects, registry.effects = tuple(registry.effects), []
        for effect in effects:
            if isinstance(effect, Recorded):
                self._scheduler.timers.arm(effect.job, registry.policy)
        return effects

    # The queue

    @property
    def policy(self) -> Policy:
        return self._registry.policy

    @property
    def draining(self) -> bool:
        return self._registry.draining

    @property
    def waiting(self) -> int:
        return self._registry.waiting

    @property
    def has_candidates(self) -> bool:
        """Whether a request waits for anything but other jobs' success."""
        return bool(self._registry.queue)

    @property
    def first_in_line(self) -> Job | None:
        return self.jobs.get(self._scheduler.admission.first)

    def check_possible(self, jobs: list[Job]) -> None:
        """Raises NeverFits if these could never be granted together."""
        self._scheduler.check_possible(jobs)

    def plan(self, job: Job, now: float) -> int:
        """The memory that a request would be given now."""
        return self._scheduler.memory.offer([job], now).sizes[0]

    def why(self, job: Job, now: float) -> list[Blocker]:
        """Why a request waits or would wait, or why a job is paused."""
        if job.state is not State.WAITING:
            return self._scheduler.guard.why_paused(job)
        return [each.blocker for each in self._scheduler.admission.explain(self._registry.group(job), now)]

    def position(self, job: Job) -> int | None:
        return self._registry.queue.position(job)

    def breaker_blockers(self, job: Job, now: float) -> list[Blocker]:
        return [each.blocker for each in self._scheduler.breaker.shortfalls([job], now)]

    def group(self, job: Job) -> list[Job]:
        return self._registry.group(job)

    def ancestors(self, job: Job) -> list[Job]:
        return self._registry.ancestors(job)

    def has_dependents(self, job: Job) -> bool:
        return bool(self._scheduler.dependents.get(job.id))

    # Memory, pressure and time

    @property
    def budget(self) -> Budget:
        totals = self._scheduler.memory.totals
        return Budget(totals.available, totals.claimed, totals.use, totals.room, totals.backstop, totals.residue)

    @property
    def paused(self) -> list[Job]:
        """For lack of memory, or by hand."""
        jobs = (self.jobs[id] for id in self._scheduler.memory.growth.members)
        return [job for job in jobs if job.attempt.paused is not None]

    @property
    def calm_room(self) -> int:
        """How much the running jobs may grow before any could have to pause, as long as their estimates hold."""
        memory = self._scheduler.memory
        return min(memory.growth.unkept(memory.totals.room), self._scheduler.ceilings.room)

    def outgrows_at(self, job: Job) -> int | None:
        """The use at which a running job would prove its estimate wrong, unless it has done so."""
        member = self._scheduler.memory.growth.members.get(job.id)
        return member.estimate.holds_until + 1 if member and member.peak < member.estimate.holds_until else None

    @property
    def closed_gates(self) -> list[str]:
        return sorted(self._scheduler.admission.gate.closed)

    @staticmethod
    def is_raised(resource: str, level: float) -> bool:
        """Whether pressure is high enough for each job's share of it to matter."""
        return level >= REOPEN_BELOW[resource]

    @property
    def wants_sample(self) -> bool:
        """A request is held back that a fresh sample might let in."""
        return self._scheduler.admission.wants_sample and self.has_candidates

    def next_due(self) -> float | None:
        """When a sample is needed at the latest, because something runs out."""
        scheduler = self._scheduler
        dues = scheduler.timers.next(), scheduler.breaker.next_due(), self.has_candidates and scheduler.admission.due
        return min(filter(None, dues), default=None)

    def pace(self, now: float) -> Pace:
        memory, guard, builds = self._scheduler.memory, self._scheduler.guard, self._scheduler.builds
        return Pace(
            room=min(memory.totals.room, self._scheduler.ceilings.room),
            cores=self.policy.cores,
            growing=guard.growing,
            paused=bool(memory.growth.paused) or now < builds.bursts_until,
            waiting=self.has_candidates,
            fixed=bool(memory.totals.fixed),
            started=now < guard.began + TUNING.alert_for,
            grew=now < guard.grew + TUNING.alert_for,
            slack=builds.slack,
        )

    # What is shared by name

    def in_use(self, resource: str) -> int:
        return self._scheduler.counted.in_use(resource)

    @property
    def locks_held(self) -> int:
        return self._scheduler.locks.held

    def held_by(self, uid: int) -> int:
        """The memory that counts against this user's quota."""
        return self._scheduler.memory.totals.by_owner.get(uid, 0)

    # Disk

    def filesystem(self, device: int) -> Filesystem | None:
        disk = self._scheduler.disk
        space = disk.spaces.get(device)
        return space and Filesystem(space, disk.floor(device), any(disk.at_risk(device)))

    def freed(self, device: int) -> Amount:
        """All the space that has been seen to come back there."""
        return self._scheduler.disk.freed(device)

    def overrun(self, claim: DiskClaim, grown: Amount) -> Verdict | None:
        """The verdict on a job that has written this much, if it must be stopped."""
        return self._scheduler.disk.overrun(claim, grown)
