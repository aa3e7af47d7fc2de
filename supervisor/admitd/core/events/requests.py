"""Events in the life of a request, up to its bind."""

from collections.abc import Sequence

from msgspec.structs import replace

from admitd.core.effects import Changed, Recorded
from admitd.core.events import Event
from admitd.core.job import endings, lifecycle
from admitd.core.job.lifecycle import FOR_MEMORY
from admitd.core.job.model import Happening, Holder, Job, Owner, Placement, Places, State
from admitd.core.quantities import format_size
from admitd.core.scheduling import waits
from admitd.core.scheduling.scheduler import Scheduler


class Requested(Event, frozen=True):
    """One new request, or a group that is granted all together or not at all."""

    jobs: Sequence[Job]

    def apply(self, core: Scheduler, now: float) -> None:
        jobs = list(self.jobs)
        core.check_possible(jobs)
        # The first member stands for the group in the queue, so those that only hold space for a path come last.
        group = tuple(job.id for job in sorted(jobs, key=lambda job: (job.weightless, job.processless)))
        for job in jobs:
            job.group = group if len(jobs) > 1 else ()
            job.created = job.attempt.queued = now
            size = "elastic memory" if job.fixed is None else f"{format_size(job.fixed)} of memory"
            core.registry.record(job, Happening.QUEUED, f"asked for {'disk space' if job.processless else size}", now)
            core.enter(job, now)


class Adopted(Event, frozen=True):
    """The live jobs, as the last daemon left them in the ledger. Only a pause by hand goes on."""

    jobs: Sequence[Job]

    def apply(self, core: Scheduler, now: float) -> None:
        core.registry.idle_since = now
        for job in self.jobs:
            attempt = job.attempt
            if job.state is State.RESERVED and (job.detached or job.caller):
                job.grant.time = now  # it could not be bound while there was no daemon
                job.grant.preparing |= job.detached
            attempt.end_pause(now)
            attempt.use, attempt.paused = 0, now if attempt.suspended else None
            core.enter(job, now)
            core.timers.arm(job, core.registry.policy)


class Reopened(Event, frozen=True):
    """An ended execution is resumed. `again` is a copy of it, with what is new about the call that resumes it."""

    job: Job
    again: Job

    def apply(self, core: Scheduler, now: float) -> None:
        job, again = self.job, self.again
        core.check_possible([again])
        for name in ("request", "owner", "caller", "parent", "detached", "spool", "pending", "places"):
            setattr(job, name, getattr(again, name))
        if job.attempt.outcome in FOR_MEMORY:
            endings.double_room(job, core.registry.policy.most_for(job.request.tenant))
        endings.reset(job, now)
        job.created, job.group, job.spent, job.retries, job.ticket = now, (), job.spent + 1, 0, None
        core.registry.effects.append(
            Recorded(job, lifecycle.move(job, State.WAITING, "resumed by its owner", now), None)
        )
        core.enter(job, now)


class Spooled(Event, frozen=True):
    """The file that it takes to run the job detached was stored for this owner, or without a `spool`, removed."""

    job: Job
    spool: str | None
    owner: Owner

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.spool, self.job.owner = self.spool, self.owner
        if self.spool:
            core.registry.effects.append(Changed(self.job, urgent=True))


class Unattached(Event, frozen=True):
    """The job no longer ends with its caller."""

    job: Job

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.caller = None


class Abandoned(Event, frozen=True):
    """Its caller has gone. A request that was also submitted goes on detached, and any other ends.

    A caller that no daemon answers ends its job and itself when the time is up, so then the limit is the cause. That is
    not assumed of one that went `unwatched`, since it may have been killed long before.
    """

    job: Job
    unwatched: bool = False

    def apply(self, core: Scheduler, now: float) -> None:
        job = self.job
        job.caller = None
        if job.detached:
            return
        if job.spool and job.state in (State.WAITING, State.RESERVED):
            job.request = replace(job.request, attached=False, token=None, max_wait=None)
            job.detached, detail = True, "its caller went away, and it goes on detached, as it was also submitted"
            if job.state is State.RESERVED:
                core.requeue(job, detail, now)
            else:
                core.registry.line_up(job)
                core.registry.record(job, Happening.QUEUED, detail, now)
        elif not (job.attempt.reported or job.attempt.leftover):
            overdue = None if self.unwatched else waits.overdue(core, job, now)
            core.stop(job, overdue or endings.ABANDONED, now, at_once=True)


class Awaited(Event, frozen=True):
    """A call from inside a job has begun to wait for this nested one (1), or has ended (-1)."""

    job: Job
    change: int

    def apply(self, core: Scheduler, now: float) -> None:
        core.awaited[self.job.id] += self.change
        if not core.awaited[self.job.id]:
            del core.awaited[self.job.id]


class Placed(Event, frozen=True):
    """A workspace was planned or made for a granted job, which is its one writer from now on."""

    job: Job
    places: Places

    def apply(self, core: Scheduler, now: float) -> None:
        core.workspaces.release(self.job, now)
        self.job.places = self.places
        if self.job.state is State.RESERVED:
            core.workspaces.acquire(self.job, now)
        core.registry.effects.append(Changed(self.job, urgent=True))


class Prepared(Event, frozen=True):
    """All is ready for the job, so its time to be bound starts now. Without `ready`, that time is put off again."""

    job: Job
    ready: bool = True

    def apply(self, core: Scheduler, now: float) -> None:
        job = self.job
        if job.state is State.RESERVED:
            job.grant.preparing, job.grant.time = not self.ready, now if self.ready else job.grant.time
            core.registry.effects.append(Changed(job))
            core.timers.arm(job, core.registry.policy)


class Requeued(Event, frozen=True):
    """A granted job's command was not started, and it is to wait again."""

    job: Job
    detail: str

    def apply(self, core: Scheduler, now: float) -> None:
        core.requeue(self.job, self.detail, now)


class Bound(Event, frozen=True):
    """With `kept`, the first holder is the job's keeper. `members` are descendants outside its cgroup."""

    job: Job
    holders: Sequence[Holder]
    placement: Placement = Placement()
    members: Sequence[Holder] = ()
    supervised: bool = True
    kept: bool = False

    def apply(self, core: Scheduler, now: float) -> None:
        job, attempt = self.job, self.job.attempt
        attempt.unit, attempt.cgroup, attempt.enforcement, notes = self.placement
        place = f" in {attempt.unit}" if attempt.unit else ""
        detail = f"bound to pid {self.holders[-1].pid}{place}, enforcement {attempt.enforcement}"
        core.registry.move(job, State.ALLOCATED, detail, now)
        attempt.holders, attempt.members, attempt.started = list(self.holders), list(self.members), now
        attempt.supervised, attempt.kept = self.supervised, self.kept
        attempt.notes += notes
        job.boot_id, job.has_run = self.holders[0].boot_id, True
        core.guard.started(job, now)
