"""Turns at workspaces: one job writes each at a time, and new ones are made at a bounded rate."""

from collections.abc import Hashable

from admitd.core.books import Books
from admitd.core.errors import NeverFits
from admitd.core.model import Blocker, Job
from admitd.core.quantities import format_time


def _to_create(job: Job) -> int:
    return (job.request.scratch and not job.scratch) + bool(job.request.worktree and not job.worktree)


class WorkspaceTurns:
    def __init__(self, books: Books) -> None:
        self.books = books
        self.writers: dict[int, int] = {}  # by workspace
        self.due: float | None = None  # when a request that the rate holds back can go
        self._paid_until = 0.0  # the moment at which the whole burst is there again

    def check_possible(self, jobs: list[Job]) -> None:
        """Neither the members of a group nor a job and its ancestor can take turns."""
        wanted = [id for job in jobs for id in job.workspaces]
        if not wanted:
            return
        for id in wanted:
            if wanted.count(id) > 1:
                raise NeverFits(f"one job writes a workspace at a time, so a group cannot share workspace {id}")
        for above in self.books.ancestors(jobs[0]):
            for id in set(wanted) & set(above.workspaces):
                raise NeverFits(
                    f"workspace {id} is held by execution {above.id}, which this request is part of; "
                    "leave --workspace out"
                )

    def shape(self, job: Job) -> Hashable:
        return _to_create(job), tuple(job.workspaces)

    def blockers(self, jobs: list[Job], now: float) -> list[Blocker]:
        found = []
        for id in (id for job in jobs for id in job.workspaces):
            if writer := self.writers.get(id):
                found.append(Blocker("workspace", f"execution {writer} is writing workspace {id}", "that job ends"))
        if count := sum(map(_to_create, jobs)):
            burst, rate = self.books.policy.workspace_burst, self.books.policy.workspace_rate
            ready = self._paid_until - max(burst - count, 0) / rate
            if ready > now:
                self.due = min(self.due or ready, ready)
                message = f"workspaces are made at {rate:g} a second, after a burst of {burst}"
                found.append(Blocker("workspace", message, f"its turn comes, in {format_time(ready - now)} or more"))
        return found

    def hold(self, job: Job, now: float) -> None:
        self.writers.update(dict.fromkeys(job.workspaces, job.id))
        if count := _to_create(job):
            self._paid_until = max(self._paid_until, now) + count / self.books.policy.workspace_rate

    def let_go(self, job: Job, now: float) -> None:
        for id in job.workspaces:
            self.writers.pop(id, None)
