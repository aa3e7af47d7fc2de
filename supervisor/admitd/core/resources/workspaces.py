"""Workspaces: one job writes each at a time, and new ones are made at a bounded rate."""

from collections.abc import Hashable, Mapping

from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, Job
from admitd.core.quantities import format_time
from admitd.core.resources.base import Resource, Shortfall


def _to_create(job: Job) -> int:
    request, places = job.request, job.places
    return (request.scratch and not places.scratch) + bool(request.worktree and not places.worktree)


class Workspaces(Resource):
    kind = "workspace"
    _paid_until = 0.0  # the moment at which the whole burst is there again

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        return dict.fromkeys(job.places.workspaces, 1)

    def capacity(self, key: Hashable) -> int:
        return 1

    def shape(self, job: Job) -> Hashable:
        return _to_create(job), job.places.workspaces

    def check_possible(self, jobs: list[Job]) -> None:
        """Neither the members of a group nor a job and its ancestor can write it one after the other."""
        for id, count in self._wanted(jobs).items():
            if count > 1:
                raise NeverFits(f"one job writes a workspace at a time, so a group cannot share workspace {id}")
            for above in self.registry.ancestors(jobs[0]):
                if id in above.places.workspaces:
                    raise NeverFits(
                        f"workspace {id} is held by execution {above.id}, which this request is part of; "
                        "leave --workspace out"
                    )

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        found, policy = super().shortfalls(jobs, now), self.registry.policy
        if count := sum(map(_to_create, jobs)):
            burst, rate = policy.workspace_burst, policy.workspace_rate
            if (ready := self._paid_until - max(burst - count, 0) / rate) > now:
                message = f"workspaces are made at {rate:g} a second, after a burst of {burst}"
                remedy = f"its turn comes, in {format_time(ready - now)} or more"
                found.append(Shortfall(Blocker(self.kind, message, remedy), until=ready))
        return found

    def blocker(self, key: Hashable, needed: int, free: int) -> Blocker:
        message = f"execution {next(iter(self.holders(key)))} is writing workspace {key}"
        return Blocker(self.kind, message, "that job ends", needed, free)

    def allot(self, jobs: list[Job], now: float) -> None:
        if count := sum(map(_to_create, jobs)):
            self._paid_until = max(self._paid_until, now) + count / self.registry.policy.workspace_rate
