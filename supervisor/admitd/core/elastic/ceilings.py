"""Quotas applied to growth: how far each elastic job may grow, who pauses at a quota, and who is then stopped.

Only the jobs that share a quota pay for it. A job keeps the quota that it was granted under, unless that is raised.
"""

from math import inf
from typing import NamedTuple

from admitd.core.elastic.estimator import ahead
from admitd.core.elastic.member import LASTING, UNSURE, Member
from admitd.core.elastic.tuning import TUNING
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Blocker, Job, Outcome, Verdict
from admitd.core.quantities import MAX_SIZE, format_size, format_time
from admitd.core.resources.quota import Account, Quota, kept_for_leader
from admitd.core.scheduling.registry import Registry


class _Excess(NamedTuple):
    """Why one job may not go on."""

    account: Account
    limit: int
    others: int  # what the account's other jobs hold, or have kept for them
    bound: float  # how long its pause may last


class Ceilings:
    def __init__(self, registry: Registry, quota: Quota) -> None:
        self._registry, self._quota = registry, quota
        self.sizes: dict[int, int] = {}  # by job: the most that may now be reserved for it
        self.over: dict[int, _Excess] = {}  # the jobs that must be paused
        self.room = MAX_SIZE  # the least that is left of any quota under which a job can grow

    def review(self, now: float) -> None:
        """Work out the ceilings, and stop a job where a pause has reached its bound."""
        self.sizes, self.over, self.room = {}, {}, MAX_SIZE
        quotas = self._registry.policy.quotas
        for account in self._quota.accounts if quotas else ():
            if account.kind in quotas:
                members = self._quota.members(account)
                self._share(account, members)
                self._stop_overdue(account, members, now)

    def blocker(self, job: Job) -> Blocker:
        account, limit, others, bound = self.over[job.id]
        use, room = job.attempt.use, max(limit - others, 0)
        message = f"needs over {format_size(use)}, and {account.describe(limit)} leaves it {format_size(room)}"
        helps = f"that {account.kind}'s other jobs release memory, or " if use < limit else ""
        remedy = f"{helps}[quota] {account.kind} is raised; after {format_time(bound)} of pause, a job is stopped"
        return Blocker("quota", message, remedy, use, room)

    def stop(self, job: Job, now: float) -> None:
        if job.state in BOUND and not job.attempt.gone:
            self._registry.condemn(job, _verdict(job, self.over[job.id], now), now, at_once=True)

    def _share(self, account: Account, members: list[Member]) -> None:
        """The largest job is served first, and room is kept for it while it grows, so that one at least can finish."""
        jobs, current = self._registry.jobs, self._quota.capacity(account)
        held = sum(member.held for member in members)
        elastic = [each for each in members if not each.fixed and account.kind in jobs[each.id].grant.quotas]
        elastic.sort(key=lambda member: (-member.use, member.id))
        leader, for_leader = kept_for_leader(members, current)
        kept = 0
        for member in elastic:
            job, before = jobs[member.id], held
            limit = max(current, job.grant.quotas[account.kind])
            self.room = min(self.room, max(limit - held, 0))
            others = held - member.held + (0 if member.use <= job.grant.protected else kept)
            use = member.use + member.swapped
            step = ahead(use) if member.paused is None else max(ahead(use), int(use * (1 + TUNING.step)))
            ceiling = min(limit - others, max(step, member.estimate.mean), self.sizes.get(member.id, MAX_SIZE))
            if member.paused is not None and ceiling < min(ahead(use), limit):
                ceiling = 0  # it would soon be paused again
            ceiling = self.sizes[member.id] = max(ceiling, member.reserved)
            if member.use > ceiling:
                self.over.setdefault(member.id, _Excess(account, limit, others, self._bound(member, members, limit)))
            elif ahead(use) > member.reserved or member.paused is not None:
                held += max(ceiling - member.held, 0)
            if member is leader:
                kept = max(for_leader - (held - before), 0)

    def _bound(self, member: Member, members: list[Member], limit: int) -> float:
        patience = self._registry.policy.pause
        ending = [each for each in members if each is not member and each.paused is None and each.rank != LASTING]
        if member.use >= limit or not ending:
            return patience
        siblings = (each for each in ending if each.kind.lineage and each.kind.closest == member.kind.closest)
        if any(each.rank < UNSURE for each in ending) or any(each.idle < patience for each in siblings):
            return max(patience, TUNING.sibling_wait)
        return max(patience, member.work)

    def _stop_overdue(self, account: Account, members: list[Member], now: float) -> None:
        """One at a time, because each stop may give the others their room."""
        jobs = self._registry.jobs
        held = [each for each in members if each.id in self.over and self.over[each.id].account == account]
        held = [each for each in held if not jobs[each.id].attempt.suspended]
        is_due = any(each.paused is not None and now - each.paused >= self.over[each.id].bound for each in held)
        if not is_due or any(jobs[each.id].attempt.verdict for each in members):
            return

        def cost(member: Member) -> tuple[bool, float, int]:
            """A job that can never fit goes first, and one inside its learned size last."""
            is_protected = member.use <= jobs[member.id].grant.protected
            return member.use < self.over[member.id].limit, inf if is_protected else member.age, -member.id

        self.stop(jobs[min(held, key=cost).id], now)


def _verdict(job: Job, excess: _Excess, now: float) -> Verdict:
    account, attempt = excess.account, job.attempt
    where = f"at {account.describe(excess.limit)}, using {format_size(attempt.use)}"
    pause = "" if attempt.paused is None else f", after a pause of {format_time(now - attempt.paused)}"
    advice = f"or have [quota] {account.kind} raised"
    if attempt.use >= excess.limit:
        return Verdict(Outcome.MEMORY_LIMIT, f"stopped {where}{pause}. Make the job smaller, {advice}")
    return Verdict(
        Outcome.EVICTED,
        f"evicted {where} while that {account.kind}'s other jobs needed the rest{pause}. "
        f"Run it again with --retry 1, reserve its room with -m, {advice}",
    )
