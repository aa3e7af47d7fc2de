"""Applies the policy to the running jobs at each sample: reservations, pauses, paging out and, last, eviction."""

from collections.abc import Mapping

from admitd.core.effects import Changed, Learned, PageOut, Pause, Resume
from admitd.core.elastic.ceilings import Ceilings
from admitd.core.elastic.estimator import ahead, starting_size
from admitd.core.elastic.growth import Cause, Obstacle, Ruling
from admitd.core.elastic.member import Member
from admitd.core.elastic.paging import Paging
from admitd.core.elastic.tuning import TUNING
from admitd.core.history import Run
from admitd.core.job import causes
from admitd.core.job.lifecycle import BOUND, FOR_MEMORY
from admitd.core.job.model import Attempt, Blocker, Happening, Job, Outcome
from admitd.core.quantities import format_size, format_time
from admitd.core.readings import Usage
from admitd.core.resources.memory import Memory, explain
from admitd.core.scheduling.registry import Registry

TRACE_POINTS = 64


class Guard:
    def __init__(self, registry: Registry, memory: Memory, ceilings: Ceilings) -> None:
        self._registry, self._memory, self._growth, self._ceilings = registry, memory, memory.growth, ceilings
        self._obstacles: dict[int, Obstacle | None] = {}  # of the paused jobs; None for one paused with its partner
        self._paging = Paging()
        self.began = self.grew = -TUNING.alert_for  # when a job last started, and when one last grew
        self.growing = False  # an elastic job has not settled

    def started(self, job: Job, now: float) -> None:
        self.began, self.growing = now, self.growing or job.elastic
        self._paging.forget(job.id)
        if member := self._growth.members.get(job.id):
            member.sampled = now

    def observe(self, samples: Mapping[int, Usage], now: float) -> None:
        registry, growth = self._registry, self._growth
        jobs = [job for id in sorted(samples) if (job := registry.jobs.get(id)) and job.state in BOUND]
        for job in jobs:
            self._note(job, samples[job.id], now)
        members = growth.members
        self._memory.estimator.see_running(
            member.sighting
            for member in members.values()
            if member.sampled and not member.fixed and not member.leftover
        )
        for job in jobs:
            if member := members.get(job.id):
                if not member.fixed:
                    member.estimate = self._memory.estimate(job, member.shown, member.peak)
                self._memory.recount(job)
                if job.parent is not None and job.elastic and (short := ahead(member.use) - member.reserved) > 0:
                    loan = self._memory.borrow(job, min(short, self._memory.lendable(job, member.estimate)))
                    self._reserve(job, member.reserved + loan)
        contended = bool(registry.queue or growth.paused) or self._memory.totals.room < TUNING.smallest
        for member, size in list(growth.trims(contended=contended)):
            job = registry.jobs[member.id]
            self._reserve(job, max(size, sum(job.grant.loans.values())))
        self._steer(now)
        self._keep_the_line(samples, now)
        self.growing = any(not (member.fixed or member.settled) for member in members.values())

    def spare(self, job: Job, now: float, seconds: float) -> None:
        """Let a paused job run for a moment, to handle a signal."""
        if job.attempt.paused is not None and (member := self._growth.members.get(job.id)):
            member.spared_until = now + seconds
            self._growth.set_paused(member, None)
            self._thaw(job, "to handle a signal", now)

    def suspend(self, job: Job, why: str, now: float) -> None:
        """Pause a job by hand. From now on it is work that is not expected to end, and no room is kept for it."""
        if job.grant.short_lane:
            self._leave_short_lane(job, now)
        member = self._growth.members[job.id]
        self._growth.set_paused(member, None)
        self._set_suspended(job, True)
        member.spared_until = 0
        self._freeze(job, why, now)

    def unsuspend(self, job: Job, why: str, now: float) -> None:
        self._set_suspended(job, False)
        if job.id in self._paging.out:  # it gave its room back, and must wait for it
            self._growth.set_paused(self._growth.members[job.id], now)
        else:
            self._thaw(job, why, now)
        self._registry.effects.append(Changed(job, urgent=True))

    def _set_suspended(self, job: Job, suspended: bool) -> None:
        job.attempt.suspended = suspended
        for each in (job, *self._registry.partners(job)):
            self._memory.recount(each)

    def why_paused(self, job: Job) -> list[Blocker]:
        if job.attempt.suspended:
            return [Blocker("suspended", "it was paused by hand", f"`admit pause --undo {job.id}` is run")]
        if (member := self._growth.paused.get(job.id)) is None:
            return []
        if job.id in self._ceilings.over:
            return [self._ceilings.blocker(job)]
        if (obstacle := self._obstacles.get(job.id)) is None:
            return [Blocker("paused", "its partner in a pipeline is paused", "that job is resumed")]
        blocker, bound = explain(obstacle), format_time(max(self._registry.policy.pause, member.work))
        remedy = f"{blocker.remedy}; {bound} at most, unless a job that holds the room is expected to end"
        return [Blocker(blocker.kind, blocker.message, remedy, blocker.needed, blocker.available)]

    def learn(self, job: Job, now: float) -> None:
        attempt, outcome = job.attempt, job.attempt.outcome
        if job.processless or attempt.exec_failed or not (attempt.peak or outcome is Outcome.SUCCEEDED):
            return
        complete = outcome is Outcome.SUCCEEDED or (outcome is Outcome.UNKNOWN and not attempt.supervised)
        seconds, kind = attempt.ran_for(now), self._memory.kind_of(job)
        mean = starting_size(attempt.peak, attempt.trace if complete else [], seconds)
        if outcome in FOR_MEMORY and attempt.peak > 0.9 * self._registry.policy.pool:
            kind = kind._replace(lineage=())  # or one runaway would make its relatives wait for an empty pool
        by_itself = complete or outcome is Outcome.FAILED
        # A build can run its branches one at a time, so it need not wait for the room that it happened to take.
        peak = min(attempt.peak, (attempt.branches and attempt.branches.serial_peak) or attempt.peak)
        run = Run(
            peak, min(mean, ahead(peak)), seconds if by_itself else None, attempt.cpu / max(seconds, 0.01), complete
        )
        self._registry.effects += (Learned(*each) for each in self._memory.estimator.learn(kind, run).items())

    def _note(self, job: Job, usage: Usage, now: float) -> None:
        attempt, member = job.attempt, self._growth.members.get(job.id)
        if usage.memory is None and member and job.elastic:  # taken as zero, its reservation would be given away
            usage = usage._replace(memory=member.use + member.swapped, swapped=member.swapped, cpu=member.cpu)
        use = usage.memory or 0
        is_governed = usage.build and member and member.fixed
        if use - attempt.use > TUNING.stir // 2 and not is_governed:  # a build sets its own pace
            self.grew = now
        if not attempt.leftover:
            attempt.peak, attempt.cpu = max(attempt.peak, use), max(attempt.cpu, usage.cpu)
            attempt.io_read = max(attempt.io_read, usage.io_read)
            attempt.io_written = max(attempt.io_written, usage.io_written)
            _extend_trace(attempt, use, now)
        # A job that was paged out for its room has given that back, and must ask for it again.
        attempt.use = use - usage.swapped if job.id in self._paging.roomless else use
        if job.grant.short_lane and (use > TUNING.short_memory or attempt.ran_for(now) > TUNING.short_stay):
            self._leave_short_lane(job, now)
        if member := self._growth.members.get(job.id):
            if attempt.suspended:  # its time stands still
                member.sampled = now
            member.observe(attempt.use, usage.cpu, now)
            member.swapped = use - attempt.use
            if attempt.suspended and attempt.paused is None and now >= member.spared_until:
                self._freeze(job, "again, as it was paused by hand", now)
        is_over = not job.elastic and use > job.grant.reserved  # a kernel limit misses what another cgroup is charged
        if is_over and not (attempt.verdict or attempt.gone):
            self._registry.condemn(job, causes.over_limit(job, self._registry.policy.pool), now, at_once=True)

    def _leave_short_lane(self, job: Job, now: float) -> None:
        self._memory.release(job, now)
        job.grant.short_lane = False
        self._memory.acquire(job, now)
        self._registry.effects.append(Changed(job))

    def _steer(self, now: float) -> None:
        registry, policy = self._registry, self._registry.policy
        self._ceilings.review(now)
        rulings = self._growth.steer(
            self._memory.totals.room, policy.tolerance * 4 // 5, policy.pause, self._ceilings.sizes, now
        )
        for id in self._ceilings.over:
            member = self._growth.members[id]
            member.lacks, member.forced = 0, False  # it waits for none of the pool's room
            rulings.append(Ruling(member, member.reserved, now >= member.spared_until, None))
        for member, size, paused, obstacle in self._take_turns(rulings, now):
            if (job := registry.jobs[member.id]).attempt.suspended:
                continue
            self._reserve(job, size)
            if not paused:
                why = "as no wait would give it room" if member.forced else f"with {format_size(size)} reserved"
                self._resume(job, member, why, now)
            elif job.state in BOUND and not (job.attempt.verdict or job.attempt.gone):
                self._pause(job, member, obstacle, now)

    def _take_turns(self, rulings: list[Ruling], now: float) -> list[Ruling]:
        """A job that is paged out comes back when it has room, or else only when its turn comes."""
        paging, ready = self._paging, set[int]()
        for member, size, paused, _ in rulings if paging.roomless else ():
            if paused or self._registry.jobs[member.id].attempt.suspended:
                continue
            if size >= member.use + member.swapped:
                paging.forget(member.id)
            elif member.id in paging.out and now >= member.spared_until:
                ready.add(member.id)
        ready -= {paging.bring_back(ready, self._registry.policy.pause, now)}
        return [ruling._replace(paused=True) if ruling.member.id in ready else ruling for ruling in rulings]

    def _reserve(self, job: Job, size: int) -> None:
        if size != job.grant.reserved:
            job.grant.reserved = size
            self._memory.recount(job)
            self._registry.effects.append(Changed(job))

    def _pause(self, job: Job, member: Member, obstacle: Obstacle | None, now: float) -> None:
        self._obstacles[job.id] = obstacle
        if member.paused is None and not job.attempt.suspended:
            self._growth.set_paused(member, now)
            self._freeze(job, f"uses {format_size(member.use)}; {self.why_paused(job)[0].message}", now)

    def _resume(self, job: Job, member: Member, why: str, now: float) -> None:
        if member.paused is not None:
            self._growth.set_paused(member, None)
            self._thaw(job, why, now)

    def _freeze(self, job: Job, why: str, now: float) -> None:
        if job.attempt.paused is None:
            job.attempt.paused, job.pauses = now, job.pauses + 1
            self._registry.effects.append(Pause(job))
        self._registry.record(job, Happening.PAUSED, why, now)

    def _thaw(self, job: Job, why: str, now: float) -> None:
        self._paging.thawed(job.id)
        if job.attempt.paused is not None:  # a job that is being stopped has been thawed already
            job.attempt.end_pause(now)
            self._registry.effects.append(Resume(job))
            self._registry.record(job, Happening.RESUMED, why, now)

    def _keep_the_line(self, samples: Mapping[int, Usage], now: float) -> None:
        """Pausing has not been enough if jobs go on past the pool's line, or the host is nearly out of memory."""
        registry, totals, policy = self._registry, self._memory.totals, self._registry.policy
        self._obstacles = {id: obstacle for id, obstacle in self._obstacles.items() if id in self._growth.paused}
        self._paging.keep_only(self._growth.members)
        if totals.pool_room >= 0 and totals.available >= policy.floor:
            return
        live = [(registry.jobs[id], member) for id, member in self._growth.members.items() if id in samples]
        leaving = sum(
            job.attempt.use
            for job, member in live
            if job.attempt.verdict or self._paging.is_leaving(job.id, member.swapped, now)
        )
        live = [(job, member) for job, member in live if job.elastic and not job.attempt.verdict]
        past = [job for job, member in live if member.is_past_reservation]
        use = totals.elastic_use + totals.fixed - leaving
        excess, is_growing = use - policy.pool, any(job.attempt.paused is None for job in past)
        if past and excess > policy.tolerance * (1 if is_growing else 3):
            why, last_resort = f"jobs were using {format_size(use)} of the {format_size(policy.pool)} pool", []
        elif past and (excess := policy.floor - totals.available - leaving) > 0:
            why = f"the host had only {format_size(totals.available)} left"
            last_resort = [job for job, member in live if member.forced]
        else:
            return
        if whole := next((job for job in past if job.attempt.use > policy.pool), None):
            registry.condemn(whole, causes.over_pool(whole, policy.pool), now, at_once=True)
            return

        def cost(job: Job) -> float:
            """The work that is lost for each byte that is needed and won."""
            return (job.attempt.ran_for(now) + 1) / max(min(job.attempt.use, excess), 1)

        spared = {above.id for job in past for above in registry.ancestors(job)}
        spared.update(job.id for job, _ in live if job.request.launcher)
        candidates = [job for job, _ in live if job.id not in spared and job.attempt.use > TUNING.smallest // 4]
        if over := [job for job in candidates if job.id in self._ceilings.over and not _is_protected(job)]:
            self._ceilings.stop(min(over, key=cost), now)  # before anyone who keeps to a quota
        elif pageable := self._worth_paging_out([job for job in candidates if samples[job.id].pageable], past, now):
            self._page_out(min(pageable, key=cost), why, now)
        elif victims := [job for job in candidates if not _is_protected(job)] or last_resort:
            victim = min(victims, key=cost)
            registry.condemn(victim, causes.evicted(victim, why, policy.pool), now, at_once=True)

    def _worth_paging_out(self, jobs: list[Job], past: list[Job], now: float) -> list[Job]:
        """Paging out the only pipeline that wants the room helps nobody. A job that has had its pause goes last."""
        members, paging = self._growth.members, self._paging
        wanting = {members[job.id].group for job in past if job.id not in paging.out}
        jobs = [
            job
            for job in jobs
            if job.id not in paging.out
            and not paging.has_turn(job.id, self._registry.policy.pause, now)
            and (wanting != {members[job.id].group} or job.attempt.suspended)
        ]
        return [job for job in jobs if not members[job.id].forced] or jobs

    def _page_out(self, job: Job, why: str, now: float) -> None:
        member = self._growth.members[job.id]
        self._pause(job, member, Obstacle(Cause.FULL, job.attempt.use, 0), now)
        self._paging.begin(job.id, now)
        self._reserve(job, 0)
        self._registry.effects.append(PageOut(job))
        self._registry.record(job, Happening.PAUSED, f"is paged out, because {why}", now)


def _is_protected(job: Job) -> bool:
    return max(job.attempt.peak, job.attempt.use) <= job.grant.protected


def _extend_trace(attempt: Attempt, use: int, now: float) -> None:
    """Pauses are left out. When the trace is full, each two points become one."""
    trace, index = attempt.trace, int(max(attempt.ran_for(now), 0) / attempt.trace_step)
    while index >= TRACE_POINTS:
        trace[:] = [max(trace[i : i + 2]) for i in range(0, len(trace), 2)]
        attempt.trace_step, index = attempt.trace_step * 2, index // 2
    if index >= len(trace):
        trace += [attempt.use] * (index - len(trace)) + [use]
    trace[-1] = max(trace[-1], use)
