"""What a request names: the config's resources, such as GPUs, and its owner's locks."""

from collections.abc import Hashable, Mapping
from typing import cast

from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, Items, Job
from admitd.core.policy import Stock
from admitd.core.resources.base import Resource

_NONE = Stock(0)


class Counted(Resource):
    """The `[resources.NAME]` of the config. A key is the name. Each grant records which items it was given."""

    kind = "resource"
    outlasts_command = True
    narrow = True

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        return cast("Mapping[Hashable, int]", job.request.take)

    def capacity(self, key: Hashable) -> int:
        return self._stock(key).total

    def name(self, key: Hashable) -> str:
        return str(key)

    def check_possible(self, jobs: list[Job]) -> None:
        known = self.registry.policy.resources
        for key in self._wanted(jobs):
            if key not in known and not self.held_above(key, jobs[0]):
                choices = f"it has {', '.join(sorted(known))}" if known else "it has none"
                raise NeverFits(
                    f"this host has no resource {key!r}; {choices}. The operator declares one as [resources.NAME]"
                )
        super().check_possible(jobs)

    def free(self, key: Hashable, job: Job) -> int:
        if not self._has_items(key, job):
            return super().free(key, job)
        jobs = self.registry.jobs  # a job that was granted while the resource was a plain count has no items
        unnamed = sum(amount for id, amount in self.holders(key).items() if key not in jobs[id].grant.items)
        return max(len(self._open_items(key, job)) - unnamed, 0)

    def allot(self, jobs: list[Job], now: float) -> None:
        for name in map(str, self._wanted(jobs)):
            if self._has_items(name, jobs[0]):
                items, variable = self._open_items(name, jobs[0]), self._variable(name, jobs[0])
                for job in jobs:
                    if count := job.request.take.get(name):
                        job.grant.items[name], items = Items(tuple(items[:count]), variable), items[count:]

    def _has_items(self, key: Hashable, job: Job) -> bool:
        return bool(self._stock(key).items) or any(key in each.grant.items for each in self.registry.ancestors(job))

    def _variable(self, name: str, job: Job) -> str | None:
        """A resource that has left the config can still be lent."""
        lent = (each.grant.items[name] for each in self.registry.ancestors(job) if name in each.grant.items)
        return self._stock(name).variable or next((each.variable for each in lent), None)

    def _stock(self, key: Hashable) -> Stock:
        return self.registry.policy.resources.get(str(key), _NONE)

    def _open_items(self, key: Hashable, job: Job) -> list[str]:
        """The items that nobody holds but the job's ancestors, with theirs first."""
        name, above = str(key), {each.id: each for each in self.registry.ancestors(job)}
        others = (self.registry.jobs[id] for id in self.holders(key) if id not in above)
        busy = {item for other in others for item in other.grant.names(name)}
        lendable = [item for each in above.values() for item in each.grant.names(name)]
        return [item for item in dict.fromkeys([*lendable, *self._stock(key).items]) if item not in busy]


class Locks(Resource):
    """A key is a uid and a name."""

    kind = "lock"
    narrow = True

    @property
    def held(self) -> int:
        return len(self._amounts)

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        return {(job.owner.uid, name): 1 for name in job.request.lock}

    def capacity(self, key: Hashable) -> int:
        return 1

    def name(self, key: Hashable) -> str:
        return f"the lock {cast('tuple[int, str]', key)[1]!r}"

    def check_possible(self, jobs: list[Job]) -> None:
        for key, count in self._wanted(jobs).items():
            if count > 1:
                raise NeverFits(f"one job holds {self.name(key)} at a time, so a group cannot share it")

    def blocker(self, key: Hashable, needed: int, free: int) -> Blocker:
        holder = next(id for id, amount in self.holders(key).items() if amount)
        return Blocker(self.kind, f"execution {holder} holds {self.name(key)}", "its command ends", needed, free)
