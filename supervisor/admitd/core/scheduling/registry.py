"""The live executions, the indexes over them, and the one place where a job changes state."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from admitd.core.effects import Changed, Effect, Recorded, Stop
from admitd.core.job import lifecycle
from admitd.core.job.lifecycle import FINAL, HOLDING
from admitd.core.job.model import Happening, Job, State, Verdict
from admitd.core.policy import Policy
from admitd.core.scheduling.pipes import Pipes
from admitd.core.scheduling.queue import Queue

if TYPE_CHECKING:
    from admitd.core.resources.base import Resource


class Registry:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.queue = Queue()
        self.resources: list[Resource] = []
        self.effects: list[Effect] = []
        self.jobs: dict[int, Job] = {}
        self.running: dict[int, Job] = {}  # they hold memory, bound or not
        self.leftovers: dict[int, Job] = {}  # their commands have ended, and left processes running
        self.children: dict[int, dict[int, Job]] = {}
        self.waiting = 0
        self.idle_since = 0.0
        self.draining = False
        self._pipes = Pipes()

    def enter(self, job: Job, now: float) -> None:
        """Take in a new, resumed or adopted job in the state that it has."""
        self.jobs[job.id] = job
        self._pipes.add(job)
        self._join_parent(job)
        self._index(job, now)

    def move(self, job: Job, state: State, detail: str, now: float) -> None:
        before = job.state
        event = lifecycle.move(job, state, detail, now)
        self.effects.append(Recorded(job, event, job.attempt.outcome))
        if before in HOLDING and state in HOLDING:
            return
        self._unindex(job, before, now)
        if state not in FINAL:
            self._index(job, now)
            return
        job.attempt.ended = now if job.attempt.leftover else job.attempt.ended_unseen or now
        del self.jobs[job.id]
        self._pipes.remove(job)
        self._leave_parent(job)

    def record(self, job: Job, what: Happening, detail: str, now: float) -> None:
        self.effects.append(Recorded(job, lifecycle.record(job, what, detail, now), job.attempt.outcome))

    def condemn(self, job: Job, verdict: Verdict, now: float, *, at_once: bool = False) -> None:
        """Have a bound job stopped. The first verdict stands."""
        attempt = job.attempt
        if attempt.verdict is None:
            attempt.verdict = verdict
            self.record(job, Happening.STOPPING, f"{verdict.outcome}: {verdict.reason}", now)
        attempt.suspended = False
        attempt.end_pause(now)
        self.effects.append(Stop(job, at_once))

    def mark_leftover(self, job: Job, use: int, now: float) -> None:
        """The job gives up all that it was granted, and takes again only what outlasts a command."""
        self._pipes.remove(job)
        self._unindex(job, job.state, now)
        job.attempt.leftover, job.grant.short_lane, job.grant.protected = True, False, 0
        job.grant.reserved = job.attempt.use = use
        self._index(job, now)

    def reparent(self, job: Job, parent: int | None) -> None:
        """A nested job outlives its parent. What it had borrowed from that parent becomes its own."""
        job.grant.loans.pop(job.parent or 0, None)
        self._leave_parent(job)
        job.parent = parent
        self._join_parent(job)
        self.line_up(job)
        self.effects.append(Changed(job))

    def line_up(self, job: Job) -> None:
        """Put a waiting job in the lane where it now belongs."""
        if job.state is State.WAITING and not job.pending and (not job.group or job.group[0] == job.id):
            is_alone = job.group or not self.queue  # most requests find no queue, and leave it at once
            shape: Hashable = job.id if is_alone else tuple(resource.shape(job) for resource in self.resources)
            self.queue.add(job, shape, urgent=self.joins_running(job))

    # Relations

    def group(self, job: Job) -> list[Job]:
        return [self.jobs[id] for id in job.group if id in self.jobs] if job.group else [job]

    def ancestors(self, job: Job) -> list[Job]:
        found = []
        while job.parent is not None and job.parent in self.running:
            job = self.running[job.parent]
            found.append(job)
        return found

    def partners(self, job: Job) -> list[Job]:
        """The other live jobs of its pipeline."""
        return self._pipes.partners(job)

    def joins_running(self, job: Job) -> bool:
        """Running work waits for this request, so it must not queue behind the host's other work."""
        return job.parent is not None or any(partner.id in self.running for partner in self.partners(job))

    def waits_for_others(self, job: Job) -> bool:
        """It has nested jobs or a partner that has not started, or it or a partner is paused by hand."""
        if job.request.launcher and not (job.attempt.branches and job.attempt.branches.running):
            return True  # for something to do
        if job.id in self.children and any(not child.attempt.leftover for child in self.children[job.id].values()):
            return True
        return job.attempt.suspended or any(
            each.state is State.WAITING or each.attempt.suspended for each in self.partners(job)
        )

    def _index(self, job: Job, now: float) -> None:
        if job.state is State.WAITING:
            self.waiting += 1
            self.line_up(job)
            return
        for resource in self.resources:
            if resource.outlasts_command or not job.attempt.leftover:
                resource.acquire(job, now)
        if job.attempt.leftover:
            self.leftovers[job.id] = job
        elif not job.weightless:
            self.running[job.id] = job
            for partner in self.partners(job):
                self.line_up(partner)

    def _unindex(self, job: Job, state: State, now: float) -> None:
        if state is State.WAITING:
            self.waiting -= 1
            self.queue.remove(job)
            return
        for resource in self.resources:
            if resource.outlasts_command or not job.attempt.leftover:
                resource.release(job, now)
        job.attempt.end_pause(now)
        job.attempt.suspended, job.attempt.use = False, 0
        self.leftovers.pop(job.id, None)
        if self.running.pop(job.id, None) and not self.running:
            self.idle_since = now

    def _join_parent(self, job: Job) -> None:
        if job.parent is not None:
            self.children.setdefault(job.parent, {})[job.id] = job

    def _leave_parent(self, job: Job) -> None:
        if job.parent is not None:
            siblings = self.children[job.parent]
            del siblings[job.id]
            if not siblings:
                del self.children[job.parent]
