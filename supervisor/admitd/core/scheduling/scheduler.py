"""The core's state, and the changes that touch more than one job: arrivals, endings and what follows from them."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from random import Random

from admitd.core.breaker.circuit import Breaker
from admitd.core.builds.governor import Governor
from admitd.core.effects import Changed, Relimit
from admitd.core.elastic.ceilings import Ceilings
from admitd.core.elastic.guard import Guard
from admitd.core.job import endings, lifecycle
from admitd.core.job.lifecycle import BOUND, FINAL, FOR_MEMORY
from admitd.core.job.model import Happening, Job, Outcome, State, Verdict
from admitd.core.job.request import MAX_ATTEMPTS
from admitd.core.policy import Policy
from admitd.core.quantities import format_size
from admitd.core.resources.base import Resource
from admitd.core.resources.disk import Disk
from admitd.core.resources.memory import Memory
from admitd.core.resources.named import Counted, Locks
from admitd.core.resources.quota import Quota
from admitd.core.resources.slots import Slots
from admitd.core.resources.workspaces import Workspaces
from admitd.core.scheduling.admission import Admission
from admitd.core.scheduling.registry import Registry
from admitd.core.scheduling.timers import Timers


class Scheduler:
    def __init__(self, policy: Policy, random: Random, more: Iterable[Callable[[Registry], Resource]]) -> None:
        registry = self.registry = Registry(policy)
        self.breaker, self.disk = Breaker(registry, random), Disk(registry)
        self.memory, self.slots = Memory(registry), Slots(registry)
        self.workspaces = Workspaces(registry)
        registry.resources += [self.breaker, self.disk, self.workspaces, self.slots, self.memory]
        self.counted, self.locks, self.quota = Counted(registry), Locks(registry), Quota(registry, self.memory)
        registry.resources += [self.counted, self.locks, self.quota]
        registry.resources += (make(registry) for make in more)
        self.admission = Admission(registry, self.memory, self.slots)
        self.ceilings = Ceilings(registry, self.quota)
        self.guard = Guard(registry, self.memory, self.ceilings)
        self.builds = Governor(registry, self.memory, self.quota)
        self.timers = Timers()
        self.dependents: dict[int, dict[int, Job]] = {}  # by execution: the requests that run after it
        self.awaited: Counter[int] = Counter()  # by execution: the calls from inside a job that wait for its end
        self._ended: deque[Job] = deque()

    # Arrivals

    def check_possible(self, jobs: list[Job]) -> None:
        for resource in self.registry.resources:
            resource.check_possible(jobs)

    def enter(self, job: Job, now: float) -> None:
        self.registry.enter(job, now)
        for id in job.pending:
            self.dependents.setdefault(id, {})[job.id] = job
        self._recount_around(job)

    def requeue(self, job: Job, detail: str, now: float) -> None:
        """Put a job that holds a grant back in the queue, for a new attempt."""
        job.group = ()
        self.registry.move(job, State.WAITING, detail, now)
        endings.reset(job, now)

    # Endings

    def stop(self, job: Job, verdict: Verdict, now: float, *, at_once: bool = False) -> None:
        """Cancel a job that is not bound, or have a bound one stopped. The latter is released only on proof."""
        if job.state in BOUND:
            self.registry.condemn(job, verdict, now, at_once=at_once)
        elif job.state not in FINAL:
            self._cancel(job, verdict, now)
            self._pass_on_endings(now)

    def leave_behind(self, job: Job, use: int, names: str, now: float) -> None:
        registry = self.registry
        self._conclude(job, now)
        for child in list(registry.children.get(job.id, {}).values()):
            registry.reparent(child, job.parent)
        registry.mark_leftover(job, use, now)
        registry.record(job, Happening.REPORTED, f"{job.attempt.outcome}, and left running: {names}", now)
        if job.fixed is not None:
            registry.effects.append(Relimit(job))
        self._ended.append(job)
        self._pass_on_endings(now)

    def release(self, job: Job, now: float) -> None:
        """It waits for the nested jobs that must end with it."""
        registry, job.attempt.gone = self.registry, True
        verdict = Verdict(Outcome.STOPPED, f"its parent, execution {job.id}, ended")
        for child in list(registry.children.get(job.id, {}).values()):
            is_running = child.state in BOUND
            if child.detached or (is_running and not child.attempt.verdict and lifecycle.keeps_background(job)):
                registry.reparent(child, job.parent)
            elif is_running:
                registry.condemn(child, verdict, now)
            elif child.state not in FINAL:
                self._cancel(child, verdict, now)
        if job.id not in registry.children:
            self._release(job, now)
        self._pass_on_endings(now)

    def _cancel(self, job: Job, verdict: Verdict, now: float) -> None:
        for member in self.registry.group(job) if job.state is State.WAITING else [job]:
            member.attempt.verdict, member.attempt.outcome = verdict, verdict.outcome
            for id in member.pending:
                self.dependents.get(id, {}).pop(member.id, None)
            self.registry.move(member, State.CANCELLED, f"{verdict.outcome}: {verdict.reason}", now)
            self._ended.append(member)

    def _conclude(self, job: Job, now: float) -> None:
        """Fix the attempt's outcome, and learn from it."""
        registry, gate = self.registry, self.admission.gate
        job.attempt.outcome = lifecycle.outcome_of(job)
        self.builds.conclude(job, now)
        self.guard.learn(job, now)
        if gate.closed and job.attempt.started is not None and not job.grant.short_lane:
            working = sum(member.is_working for member in self.memory.growth.members.values() if member.id != job.id)
            gate.make_way(working / registry.policy.cores, registry.waiting)

    def _release(self, job: Job, now: float) -> None:
        attempt = job.attempt
        if not attempt.leftover:
            self._conclude(job, now)
        if (retry := self._may_retry(job)) and attempt.input_spent:
            retry = False
            attempt.notes.append(endings.INPUT_SPENT)
        if retry:
            ended = f"attempt {attempt.number} ended as {attempt.outcome}, with a peak of {format_size(attempt.peak)}"
            job.retries, job.spent = job.retries + 1, job.spent + 1
            endings.double_room(job, self.registry.policy.most_for(job.request.tenant))
            self.requeue(
                job,
                detail := f"{ended}; retrying with {format_size(job.fixed or job.least or job.grant.reserved)}",
                now,
            )
            job.attempt.notes.append(detail)
        else:
            self.registry.move(job, State.RELEASED, endings.summary(job), now)
            self._ended.append(job)

    def _may_retry(self, job: Job) -> bool:
        pool, attempt = self.registry.policy.most_for(job.request.tenant), job.attempt
        return (
            attempt.outcome in FOR_MEMORY
            and (attempt.outcome is not Outcome.MEMORY_LIMIT or (job.fixed or pool) < pool)  # or no more room is left
            and not attempt.interrupted
            and job.state is State.ALLOCATED
            and attempt.supervised
            and (job.detached or job.caller is not None)
            and job.retries < job.request.retry
            and job.spent < MAX_ATTEMPTS
            and not any(ancestor.attempt.gone for ancestor in self.registry.ancestors(job))
        )

    def _pass_on_endings(self, now: float) -> None:
        """To the jobs that depend on each. A loop, because `--after` chains can be long."""
        registry = self.registry
        while self._ended:
            job = self._ended.popleft()
            for waiter in self.dependents.pop(job.id, {}).values():
                if waiter.state is not State.WAITING or job.id not in waiter.pending:
                    continue
                if job.attempt.outcome is Outcome.SUCCEEDED:
                    waiter.pending.remove(job.id)
                    registry.effects.append(Changed(waiter))
                    registry.line_up(waiter)
                else:
                    self._cancel(waiter, endings.failed_dependency(job), now)
            if job.state in FINAL:
                self.memory.forget_kind(job)
            self._recount_around(job)
            parent = registry.running.get(job.parent or 0)
            if parent and parent.attempt.gone and parent.id not in registry.children:
                self._release(parent, now)

    def _recount_around(self, job: Job) -> None:
        """Whether its parent or its partners wait for it has changed."""
        for other in (*self.registry.ancestors(job)[:1], *self.registry.partners(job)):
            self.memory.recount(other)
