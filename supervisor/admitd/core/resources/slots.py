"""The cap on how many jobs run at once."""

from collections.abc import Hashable, Mapping

from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, Job
from admitd.core.resources.base import Resource


class Slots(Resource):
    kind = "slots"

    @property
    def taken(self) -> int:
        return self.in_use(None)

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        return {} if job.weightless or self.registry.joins_running(job) else {None: 1}

    def capacity(self, key: Hashable) -> int:
        return self.registry.policy.max_running

    def check_possible(self, jobs: list[Job]) -> None:
        if (count := sum(not job.weightless for job in jobs)) > (most := self.capacity(None)):
            raise NeverFits(f"a group of {count} can never fit: [queue] max_running is {most}")

    def blocker(self, key: Hashable, needed: int, free: int) -> Blocker:
        message = f"{self.taken} jobs are running, and max_running is {self.capacity(key)}"
        return Blocker(self.kind, message, "a running job ends", needed, free)
