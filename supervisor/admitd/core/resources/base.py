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
    narrow = False  # only some requests want each key, so a wait for it must not hold up the others
    is_load = False  # it is a measure of memory, so the short lane passes it

    def __init__(self, registry: "Registry") -> None:
        self.registry = registry
        self._amounts: dict[Hashable, dict[int, int]] = {}  # by key and job, with what is borrowed and what is lent
        self._totals: Counter[Hashable] = Counter()
        self._keys: dict[int, list[Hashable]] = {}  # by job
        self._nested: dict[int, Job] = {}  # the holders that may have borrowed

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        """How much the job needs of each key."""
        raise NotImplementedError

    def capacity(self, key: Hashable) -> int:
        raise NotImplementedError

    def holders(self, key: Hashable) -> Mapping[int, int]:
        """How much each job holds, less what it has lent."""
        amounts, lent = self._amounts.get(key, {}), self._lent(key)
        return {id: amount - lent[id] for id, amount in amounts.items()} if lent else amounts

    def in_use(self, key: Hashable) -> int:
        """A loan counts once."""
        return self._totals[key] - self._lent(key).total()

    def held_above(self, key: Hashable, job: Job) -> int:
        """What the job's ancestors were granted."""
        return max((self._amounts.get(key, {}).get(above.id, 0) for above in self.registry.ancestors(job)), default=0)

    def free(self, key: Hashable, job: Job) -> int:
        """How much this job could be given now."""
        lendable = sum(self.holders(key).get(above.id, 0) for above in self.registry.ancestors(job))
        return max(self.capacity(key) - self.in_use(key), 0) + lendable

    def name(self, key: Hashable) -> str:
        return f"{self.kind} {key}"

    def shape(self, job: Job) -> Hashable:
        """Equal for requests that get the same answer, so that the queue need ask for only one of them."""
        return tuple(self.demand(job).items())

    def check_possible(self, jobs: list[Job]) -> None:
        """Raises NeverFits if no wait could help."""
        for key, amount in self._wanted(jobs).items():
            if amount > (capacity := self.capacity(key)) and amount > self.held_above(key, jobs[0]):
                raise NeverFits(f"{amount} of {self.name(key)} can never fit: there are {capacity}. Ask for fewer")

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        """What keeps these from being granted together. It changes nothing."""
        found = []
        for key, amount in self._wanted(jobs).items():
            if amount > (free := self.free(key, jobs[0])):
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
            self._amounts.setdefault(key, {})[job.id] = amount
            self._totals[key] += amount
            self._keys.setdefault(job.id, []).append(key)
            if job.parent is not None:
                self._nested[job.id] = job

    def release(self, job: Job, now: float) -> None:
        """What the job has lent stays with the borrower, and what it has borrowed goes back."""
        self._nested.pop(job.id, None)
        for key in self._keys.pop(job.id, ()):
            self._totals[key] -= self._amounts[key].pop(job.id)
            if not self._amounts[key]:
                del self._amounts[key], self._totals[key]

    def _lent(self, key: Hashable) -> Counter[int]:
        """By lender. Loans follow from who holds what, so they stay right when a lender ends or the daemon restarts."""
        amounts, lent = self._amounts.get(key, {}), Counter[int]()
        for job in self._nested.values():
            if amount := amounts.get(job.id):
                for lender in self.registry.ancestors(job):
                    part = min(amounts.get(lender.id, 0) - lent[lender.id], amount)
                    lent[lender.id] += part
                    amount -= part
        return lent

    def _wanted(self, jobs: list[Job]) -> Mapping[Hashable, int]:
        return self.demand(jobs[0]) if len(jobs) == 1 else sum((Counter(self.demand(job)) for job in jobs), Counter())
