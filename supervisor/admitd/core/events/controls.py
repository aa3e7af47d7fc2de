"""Events by which a person steers a request or a job."""

from msgspec.structs import replace

from admitd.core.errors import WrongState
from admitd.core.events import Event
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Happening, Job, State
from admitd.core.scheduling.scheduler import Scheduler


class Reprioritised(Event, frozen=True):
    """A group stands in the queue as one, so all its requests change."""

    job: Job
    priority: int

    def apply(self, core: Scheduler, now: float) -> None:
        job, registry = self.job, core.registry
        if job.state is not State.WAITING:
            raise WrongState(f"execution {job.id} is {job.state}; a priority only orders requests that wait", job.id)
        for member in registry.group(job):
            if (before := member.request.priority) != self.priority:
                member.request = replace(member.request, priority=self.priority)
                registry.line_up(member)
                registry.record(member, Happening.REORDERED, f"priority {self.priority}, was {before}", now)


class Suspended(Event, frozen=True):
    """A job is paused by hand, or with `undo` let go again, and so are the nested jobs that end with it."""

    job: Job
    by: str
    undo: bool = False

    def apply(self, core: Scheduler, now: float) -> None:
        job = self.job
        if not _runs(job):
            advice = f"; `admit priority {job.id} N` moves it in the queue" if job.state is State.WAITING else ""
            state = "ending" if job.state in BOUND else job.state
            raise WrongState(f"execution {job.id} is {state}, and only a running job can be paused{advice}", job.id)
        if self.undo and job.attempt.paused is not None and not job.attempt.suspended:
            raise WrongState(f"execution {job.id} is paused for lack of memory; see `admit why {job.id}`", job.id)
        family = [job]
        for each in family:
            nested = core.registry.children.get(each.id, {}).values()
            family += (child for child in nested if _runs(child) and not child.detached)
            if each.attempt.suspended == self.undo:
                (core.guard.unsuspend if self.undo else core.guard.suspend)(each, f"by {self.by}", now)


def _runs(job: Job) -> bool:
    return job.state in BOUND and not (job.attempt.verdict or job.attempt.gone)
