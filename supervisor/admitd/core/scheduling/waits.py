"""Ends the waits that have run out of time, and those that nothing could end."""

from collections.abc import Iterable

from admitd.core.effects import TimeUp
from admitd.core.errors import NeverFits
from admitd.core.job import endings
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Blocker, Job, Outcome, State, Verdict
from admitd.core.quantities import format_time
from admitd.core.scheduling import timers
from admitd.core.scheduling.admission import Held
from admitd.core.scheduling.scheduler import Scheduler
from admitd.core.scheduling.timers import Limit

DEADLOCK_AFTER = 1.0  # the jobs that wait for each other may be about to end


def refuse_impossible(scheduler: Scheduler, jobs: Iterable[Job], now: float) -> None:
    """End the waits that began under a more generous policy, or on a larger filesystem."""
    for job in {job.group or job.id: job for job in jobs if job.state is State.WAITING}.values():
        # An earlier refusal also ends the jobs that were to run after it.
        if job.state is State.WAITING and (found := _impossible(scheduler, [job])):
            scheduler.stop(*found, now)


def _impossible(scheduler: Scheduler, jobs: Iterable[Job]) -> tuple[Job, Verdict] | None:
    for job in jobs:
        try:
            scheduler.check_possible(scheduler.registry.group(job))
        except NeverFits as error:
            return job, Verdict(Outcome.REFUSED, error.message)
    return None


def give_up(scheduler: Scheduler, held: list[Held], now: float) -> bool:
    """End one wait that no running job's end will end."""
    short = [each for each in held if any(shortfall.resource for shortfall in each.shortfalls)]
    found = _deadlocked(scheduler, short, now) or _circular(scheduler, now) or _unhelped(scheduler, short, now)
    # A request that is back in the queue, or that counted on a parent's loan, may have outlived a larger policy.
    narrow = (each.job for each in short if any(lack.resource and lack.resource.narrow for lack in each.shortfalls))
    found = found or _impossible(scheduler, narrow)
    if found:
        scheduler.stop(*found, now)
    return found is not None


def expire(scheduler: Scheduler, now: float) -> bool:
    registry, expired = scheduler.registry, False
    while (id := scheduler.timers.pop_due(now)) is not None:
        if (job := registry.jobs.get(id)) is None:
            continue
        if (verdict := overdue(scheduler, job, now)) is None:
            scheduler.timers.arm(job, registry.policy)
        elif job.state in BOUND:
            registry.effects.append(TimeUp(job, verdict))
        else:
            scheduler.stop(job, verdict, now)
            expired = True
    return expired


def overdue(scheduler: Scheduler, job: Job, now: float) -> Verdict | None:
    due = timers.first_limit(job, scheduler.registry.policy)
    return _out_of_time(scheduler, job, due[1], now) if due and due[0] <= now else None


def _holds_up_others(scheduler: Scheduler, job: Job) -> bool:
    """A detached job can wait for its parent's end, unless the parent is waiting for it."""
    return scheduler.registry.joins_running(job) and (not job.detached or scheduler.awaited[job.id] > 0)


def _deadlocked(scheduler: Scheduler, short: list[Held], now: float) -> tuple[Job, Verdict] | None:
    """The youngest nested request that lacks what only waiting families hold."""
    registry = scheduler.registry
    nested = [each for each in short if _holds_up_others(scheduler, each.job)]

    def family(job: Job) -> set[int]:
        return {each.id for each in (*registry.ancestors(job), *registry.partners(job))}

    def is_stuck(id: int, stuck: list[Held]) -> bool:
        """It waits for one of these, and none of the work below it is running."""
        below = registry.children.get(id, {}).keys() & registry.running.keys()
        return any(id in family(each.job) for each in stuck) and all(is_stuck(child, stuck) for child in below)

    def is_hopeless(request: Held, stuck: list[Held]) -> bool:
        lacks = ((each.resource, each.key) for each in request.shortfalls if each.resource)
        return any(
            all(id in registry.leftovers or is_stuck(id, stuck) for id, amount in its.holders(key).items() if amount)
            for its, key in lacks
        )

    while len(still := [each for each in nested if is_hopeless(each, nested)]) < len(nested):
        nested = still
    youngest = max(nested, key=lambda each: each.job.id, default=None)
    if youngest is None or now - youngest.job.attempt.queued < DEADLOCK_AFTER:
        return None
    reason = f"every job that holds what it needs waits for a nested one, and it {endings.reasons(youngest.blockers)}"
    # A parent's size holds room against other families only: it lends its own all it can spare.
    advice = "give its parent more" if len(nested) > 1 else "run it after its parent has ended"
    return youngest.job, Verdict(Outcome.REFUSED, f"{reason}. Ask for less, or {advice}")


def _circular(scheduler: Scheduler, now: float) -> tuple[Job, Verdict] | None:
    """A nested request can be `--after` work that waits for the room of that request's own family."""
    registry, seen = scheduler.registry, set[int]()
    waiters = [job for jobs in registry.children.values() for job in jobs.values() if job.pending]
    if not waiters or not all(map(registry.waits_for_others, registry.running.values())):
        return None
    for job in sorted(waiters, key=lambda job: -job.id):
        is_due = _holds_up_others(scheduler, job) and now - job.attempt.queued >= DEADLOCK_AFTER
        ids = list(job.pending) if is_due else []
        while ids:
            other = registry.jobs.get(id := ids.pop())
            if id in seen or other is None or other.state is not State.WAITING:
                continue
            seen.add(id)
            ids += other.pending
            found = [] if other.pending else scheduler.admission.explain(registry.group(other), now)
            if any(each.resource for each in found) or (found and registry.draining):
                reason = f"it runs after execution {id}, which cannot start while this request's parent runs"
                why = endings.reasons([each.blocker for each in found])
                return job, Verdict(Outcome.REFUSED, f"{reason}: {why}. Ask for it outside its parent")
    return None


def _unhelped(scheduler: Scheduler, short: list[Held], now: float) -> tuple[Job, Verdict] | None:
    """A foreground request that has waited its time on a host where no admitted job runs."""
    registry = scheduler.registry
    for each in short if not registry.running else ():
        job, queued = each.job, each.job.attempt.queued
        waited = now - max(queued, registry.idle_since)
        if not job.detached and job.request.max_wait is None and waited >= registry.policy.idle_wait:
            return job, endings.not_admitted(now - queued, each.blockers)
    return None


def _out_of_time(scheduler: Scheduler, job: Job, limit: Limit, now: float) -> Verdict:
    if limit is Limit.LAPSE:
        return endings.lapsed(scheduler.registry.policy.lapse)
    blockers: list[Blocker] = []
    if job.state is State.WAITING:
        blockers = [each.blocker for each in scheduler.admission.explain(scheduler.registry.group(job), now)]
    if limit is Limit.MAX_WAIT:
        return endings.not_admitted(now - job.attempt.queued, blockers)
    seconds = job.request.timeout if limit is Limit.TIMEOUT else job.request.deadline
    doing = "stopped" if job.state in BOUND else "not admitted"
    why = f": {endings.reasons(blockers)}" if blockers else ""
    return Verdict(Outcome.DEADLINE_EXCEEDED, f"{doing} at its --{limit} of {format_time(seconds or 0)}{why}")
