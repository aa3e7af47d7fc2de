"""The most memory that one user, or one tenant of a user, may hold. elastic/ceilings.py applies it to growth."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, cast

from admitd.core.elastic.estimator import Basis, ahead
from admitd.core.elastic.member import LASTING, Member
from admitd.core.elastic.tuning import TUNING
from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, Job
from admitd.core.quantities import format_size
from admitd.core.resources.base import Resource, Shortfall
from admitd.core.resources.memory import Memory
from admitd.core.scheduling.registry import Registry


class Account(NamedTuple):
    """Whose jobs count together: a user's, or those of one of that user's tenants."""

    uid: int
    tenant: str | None = None

    @property
    def kind(self) -> str:
        """Its key under [quota]."""
        return "user" if self.tenant is None else "tenant"

    def describe(self, limit: int) -> str:
        whose = "" if self.tenant is None else f" for {self.tenant!r}"
        return f"the {self.kind} quota of {format_size(limit)}{whose}"


def accounts_of(job: Job) -> list[Account]:
    uid, tenant = job.owner.uid, job.request.tenant
    return [] if job.weightless else [Account(uid)] if tenant is None else [Account(uid), Account(uid, tenant)]


def kept_for_leader(members: list[Member], limit: int) -> tuple[Member | None, int]:
    """The largest job that still grows, and the part of the quota that is kept so that it at least can finish."""
    growing = [each for each in members if not each.fixed and each.rank != LASTING]
    growing = [each for each in growing if each.paused is not None or not each.is_flat_for(TUNING.trim_after)]
    leader = max(growing, key=lambda member: (member.use, -member.id), default=None)
    if leader is None or leader.use >= limit:
        return None, 0
    whole = limit - sum(each.held for each in members) + sum(each.held for each in growing)
    peak = int(whole * TUNING.unknown_share) if leader.probing else leader.estimate.reach
    return leader, max(max(peak, ahead(leader.use)) - leader.held, 0)


class Quota(Resource):
    """A key is an Account."""

    kind = "quota"
    outlasts_command = True
    narrow = True
    is_load = True

    def __init__(self, registry: Registry, memory: Memory) -> None:
        super().__init__(registry)
        self._memory = memory
        self.accounts: dict[Account, set[int]] = {}  # also without a quota, because a reload can bring one

    def members(self, account: Account) -> list[Member]:
        members = self._memory.growth.members
        return [members[id] for id in self.accounts.get(account, ()) if id in members]

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        quotas = self.registry.policy.quotas
        limited = [account for account in accounts_of(job) if account.kind in quotas] if quotas else ()
        return {account: job.fixed or min(TUNING.smallest, quotas[account.kind]) for account in limited}

    def capacity(self, key: Hashable) -> int:
        return self.registry.policy.quotas[cast("Account", key).kind]

    def holders(self, key: Hashable) -> Mapping[int, int]:
        return {member.id: _expected(member) for member in self.members(cast("Account", key))}

    def shape(self, job: Job) -> Hashable:
        return None  # a lane already has one owner, one tenant and one size

    def check_possible(self, jobs: list[Job]) -> None:
        for key, size in self._wanted(jobs).items():
            account, limit = cast("Account", key), self.capacity(key)
            if size > limit and size > sum(above.grant.reserved for above in self.registry.ancestors(jobs[0])):
                raise NeverFits(
                    f"{format_size(size)} of memory can never fit {account.describe(limit)}. "
                    f"Ask for less, or have [quota] {account.kind} raised"
                )

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        found, parents = [], self.registry.ancestors(jobs[0])[:1]
        for key, least in self._wanted(jobs).items():
            account, limit, needed = cast("Account", key), self.capacity(key), least
            room = limit - sum(self.holders(key).values())
            if len(jobs) == 1 and jobs[0].elastic and self._may_wait(account, jobs[0]):
                estimate = self._memory.estimate(jobs[0])
                expected = estimate.peak if estimate.basis is Basis.LEARNED else estimate.mean
                needed = min(max(expected, jobs[0].least, least), limit)
                leader, kept = kept_for_leader(self.members(account), limit)
                room -= max(leader.held + kept - _expected(leader), 0) if leader else 0
            room = max(room, 0)
            if any(account in accounts_of(parent) for parent in parents):
                room += self._memory.offer(jobs, now).borrowed
            if needed > room:
                message = (
                    f"needs {format_size(needed)} of memory, and {format_size(room)} of "
                    f"{account.describe(limit)} is left"
                )
                remedy = f"that {account.kind}'s jobs release {format_size(needed - room)}"
                found.append(Shortfall(Blocker(self.kind, message, remedy, needed, room), self, key, load=True))
        return found

    def allot(self, jobs: list[Job], now: float) -> None:
        """Memory has been allotted. What was guessed for elastic jobs is cut to what the quota leaves."""
        for key in self._wanted(jobs):
            account, limit = cast("Account", key), self.capacity(key)
            own = [job for job in jobs if account in accounts_of(job)]
            room = limit - sum(member.held for member in self.members(account)) - sum(job.fixed or 0 for job in own)
            for job in own:
                grant = job.grant
                grant.quotas[account.kind] = limit
                if job.elastic and not grant.short_lane:
                    share = room // sum(each.elastic for each in own)
                    grant.reserved = max(min(grant.reserved, share), sum(grant.loans.values()))

    def acquire(self, job: Job, now: float) -> None:
        for account in accounts_of(job):
            self.accounts.setdefault(account, set()).add(job.id)

    def release(self, job: Job, now: float) -> None:
        for account in accounts_of(job):
            self.accounts[account].remove(job.id)
            if not self.accounts[account]:
                del self.accounts[account]

    def _may_wait(self, account: Account, job: Job) -> bool:
        """Otherwise no end would give an elastic request more room, so it starts in what there is."""
        return not self.registry.joins_running(job) and any(each.rank != LASTING for each in self.members(account))


def _expected(member: Member) -> int:
    """New requests leave a job the room for its learned peak, and a paused one the room to go on."""
    if member.paused is not None:
        return max(member.held, ahead(member.use))
    is_known = not member.fixed and member.estimate.basis is Basis.LEARNED and member.rank != LASTING
    return max(member.held, member.estimate.peak) if is_known else member.held
