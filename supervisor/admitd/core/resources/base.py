"""The one interface of everything that a request can wait for."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, Job

if TYPE_CHECKING:
    from admitd.core.scheduling.registry import Registry


class Shortfall(NamedTuple):
    """One reason why a request cannot start. The scheduler acts on these fields, and never on the blocker's words."""

    blocker: Blocker  # with `needed` and `available`, if there is a resource
    resource: "Resource | None" = None  # None for a condition that no job's release would change
    key: Hashable = None
    load: bool = False  # it comes of the host being busy, so the short lane passes it
    unsure: bool = False  # a fresh sample of the running jobs may remove it
    until: float | None = None  # when it ends by itself

    @property
    def missing(self) -> int:
        return (self.blocker.needed or 0) - (self.blocker.available or 0)


class Resource:
    """Something that jobs hold in counted amounts, under one key or several, such as one for each filesystem.

    A subclass needs only `kind`, `demand` and `capacity`. A nested job is first lent what its ancestors hold.
    """

    kind = "resource"  # as in a blocker
    outlasts_command = False  # whether the processes that a command leaves running go on holding it

    def __init__(self, registry: "Registry") -> None:
        self.registry = registry
        self._holders: dict[Hashable, dict[int, int]] = {}
        self._taken: Counter[Hashable] = Counter()
        self._held: dict[int, dict[Hashable, dict[int | None, int]]] = {}  # by job, key and lender; None is the host

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        """How much the job needs of each key."""
        raise NotImplementedError

    def capacity(self, key: Hashable) -> int:
        raise NotImplementedError

    def holders(self, key: Hashable) -> Mapping[int, int]:
        """How much each job holds, less what it has lent."""
        return self._holders.get(key, {})

    def name(self, key: Hashable) -> str:
        return f"{self.kind} {key}"

    def shape(self, job: Job) -> Hashable:
        """Equal for requests that get the same answer, so that the queue need ask for only one of them."""
        return tuple(self.demand(job).items())

    def check_possible(self, jobs: list[Job]) -> None:
        """Raises NeverFits if no wait could help."""
        for key, amount in self._wanted(jobs).items():
            if amount > (capacity := self.capacity(key)):
                raise NeverFits(f"{amount} of {self.name(key)} can never fit: there are {capacity}. Ask for fewer")

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        """What keeps these from being granted together. It changes nothing."""
        found = []
        for key, amount in self._wanted(jobs).items():
            lendable = sum(self.holders(key).get(above.id, 0) for above in self.registry.ancestors(jobs[0]))
            if amount > (free := max(self.capacity(key) - self._taken[key], 0) + lendable):
                found.append(Shortfall(self.blocker(key, amount, free), self, key))
        return found

    def blocker(self, key: Hashable, needed: int, free: int) -> Blocker:
        ids = [str(id) for id, amount in self.holders(key).items() if amount][:8]
        message = f"needs {needed} of {self.name(key)}, and {free} of {self.capacity(key)} are free"
        return Blocker(self.kind, message, f"execution {' or '.join(ids)} ends", needed, free)

    def allot(self, jobs: list[Job], now: float) -> None:
        """Write into each job's grant whatever a restarted daemon could not work out. `acquire` follows."""

    def acquire(self, job: Job, now: float) -> None:
        """For a job that has just been granted, or that a restarted daemon has found holding."""
        for key, amount in self.demand(job).items():
            holders, sources = self._holders.setdefault(key, {}), self._held.setdefault(job.id, {}).setdefault(key, {})
            holders[job.id] = amount
            for lender in self.registry.ancestors(job):
                if part := min(holders.get(lender.id, 0), amount):
                    sources[lender.id], holders[lender.id], amount = part, holders[lender.id] - part, amount - part
            sources[None] = amount
            self._taken[key] += amount

    def release(self, job: Job, now: float) -> None:
        """What the job has lent stays with the borrower, and what it has borrowed goes back."""
        for key, sources in self._held.pop(job.id, {}).items():
            holders = self._holders[key]
            left = holders.pop(job.id)
            for lender, amount in sources.items():
                if lender is not None and lender in holders:
                    holders[lender] += (part := min(amount, left))
                    left -= part
            self._taken[key] -= left
            if not holders:
                del self._holders[key], self._taken[key]

    def _wanted(self, jobs: list[Job]) -> Mapping[Hashable, int]:
        return self.demand(jobs[0]) if len(jobs) == 1 else sum((Counter(self.demand(job)) for job in jobs), Counter())
