"""The memory budget. The kernel reports what is used; this adds only the growth that is promised and still to come."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from admitd.core.effects import Changed, Relimit
from admitd.core.elastic.estimator import Basis, Estimate, Estimator
from admitd.core.elastic.growth import Cause, Growth, Obstacle
from admitd.core.elastic.kinds import Kind, kind_of
from admitd.core.elastic.member import LASTING, Member, due_of, rank_of
from admitd.core.elastic.tuning import TUNING
from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, Job
from admitd.core.quantities import format_size, size_class
from admitd.core.resources.base import Resource, Shortfall
from admitd.core.resources.totals import Totals

if TYPE_CHECKING:
    from admitd.core.scheduling.registry import Registry


class Offer(NamedTuple):
    """What a request, or a group of them, would be given now."""

    sizes: list[int]
    borrowed: int = 0
    obstacle: Obstacle | None = None


class Memory(Resource):
    kind = "memory"
    outlasts_command = True

    def __init__(self, registry: "Registry") -> None:
        super().__init__(registry)
        self.totals = Totals(registry.policy)
        self.estimator = Estimator()
        self.growth = Growth()
        self.short_lane: dict[int, Job] = {}
        self._kinds: dict[int, Kind] = {}

    # As a resource

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        return {} if job.weightless else {None: job.fixed or min(TUNING.smallest, self.capacity(None))}

    def capacity(self, key: Hashable) -> int:
        return self.registry.policy.pool

    def holders(self, key: Hashable) -> Mapping[int, int]:
        return {id: member.held for id, member in self.growth.members.items()}

    def shape(self, job: Job) -> Hashable:
        if not job.elastic:
            return size_class(job.fixed or 0), job.detached or job.request.max_wait is not None
        estimate = self.estimate(job)
        if estimate.basis is Basis.LEARNED or job.least or self.registry.queue.is_varied:
            return max(estimate.mean, job.least).bit_length(), rank_of(estimate), estimate.short
        # One program's requests learn from each other as they wait, but `git status` must not wait behind `git gc`.
        return self.kind_of(job).lineage[-1:], estimate.short

    def check_possible(self, jobs: list[Job]) -> None:
        policy, partners = self.registry.policy, self.registry.partners(jobs[0])
        if (size := self._wanted([*jobs, *partners]).get(None, 0)) > policy.pool:
            whose = f", with execution {partners[0].id} at the other end of its pipe," if partners else ""
            raise NeverFits(
                f"{format_size(size)} of memory{whose} can never fit: the pool is {format_size(policy.pool)}, with "
                f"{format_size(policy.headroom)} of headroom kept for the host. Ask for less, or raise [memory] pool"
            )

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        if (obstacle := self.offer(jobs, now).obstacle) is None:
            return []
        totals = self.totals
        blockers = totals.blockers(obstacle.needed) if obstacle.cause is Cause.FULL else [explain(obstacle)]
        unsure = totals.stale and (totals.host_room < totals.pool_room or self._may_trim() or not self.growth.members)
        return [Shortfall(blocker, self, load=True, unsure=unsure) for blocker in blockers]

    def allot(self, jobs: list[Job], now: float) -> None:
        sizes, borrowed, _ = self.offer(jobs, now)
        for job, size in zip(jobs, sizes, strict=True):
            estimate = self.estimate(job)
            job.grant.reserved = _lane_size(estimate) if job.grant.short_lane else size
            if job.elastic:
                learned = estimate.peak if estimate.basis is Basis.LEARNED else 0
                job.grant.protected = min(max(learned, job.least), self.capacity(None))
            if not job.grant.short_lane:
                borrowed -= self.borrow(job, min(borrowed, size))

    def acquire(self, job: Job, now: float) -> None:
        if job.weightless:
            return
        if job.grant.short_lane:
            self.short_lane[job.id] = job
            return
        partners = self.registry.partners(job)
        member = Member(
            id=job.id,
            kind=self.kind_of(job),
            estimate=(estimate := self.estimate(job)),
            group=min(each.id for each in (job, *partners)),
            fixed=not job.elastic,
            guessed=estimate.basis is not Basis.LEARNED,
            leftover=job.attempt.leftover,
            least=0 if job.attempt.leftover else min(job.least, self.capacity(None)),
            rank=rank_of(estimate),
            due=due_of(estimate, job.grant.time or now),
            age=job.attempt.ran_for(now),
            peak=job.attempt.peak,
        )
        self.growth.add(member)
        if job.elastic and not job.attempt.leftover:
            self.estimator.see_start(member.kind, job.grant.reserved)
        self.recount(job)
        for partner in partners:
            if other := self.growth.members.get(partner.id):
                other.group = member.group
                self.recount(partner)

    def release(self, job: Job, now: float) -> None:
        for id, amount in job.grant.loans.items():
            if lender := self.registry.running.get(id):
                self._adjust(lender, amount)
        job.grant.loans = {}
        self.short_lane.pop(job.id, None)
        self.growth.remove(job.id)
        self.totals.forget(job)

    # Sizes

    def estimate(self, job: Job, shown: int = 0, reached: int = 0) -> Estimate:
        """It is made anew at each look, so a waiting job learns from siblings that start or end meanwhile."""
        policy = self.registry.policy
        found = self.estimator.estimate(self.kind_of(job), policy.default, policy.pool, shown, reached)
        if not policy.quotas:
            return found
        # No room is kept for it beyond its quota.
        is_granted = job.grant.time is not None
        most = (
            min(job.grant.quotas.values(), default=policy.pool) if is_granted else policy.most_for(job.request.tenant)
        )
        return found._replace(peak=min(found.peak, most), mean=min(found.mean, most))

    def offer(self, jobs: list[Job], now: float) -> Offer:
        pool, free, job = self.capacity(None), self.totals.room, jobs[0]
        if job.weightless:  # such members come last in a group, so all of them are
            return Offer([0] * len(jobs))
        estimate = self.estimate(job)
        elastic = [each for each in jobs if each.elastic and not each.weightless]
        most = (pool - sum(each.fixed or 0 for each in jobs)) // max(len(elastic), 1)
        guesses = {each.id: min(max(self.estimate(each).mean, each.least), most) for each in elastic}
        sizes = [each.fixed or guesses.get(each.id, 0) for each in jobs]
        borrowed = min(self.lendable(job, estimate), sum(sizes))
        if elastic != [job] or len(jobs) > 1:
            needed = sum(sizes) - borrowed
            obstacle = self.growth.obstacle(needed, estimate._replace(peak=needed, doubtful=False), free, now)
            return Offer(sizes, borrowed, obstacle if needed else None)
        is_uncontended = estimate.basis is Basis.LEARNED and len(self.registry.queue) <= 1
        if is_uncontended and estimate.peak > sizes[0] and not self.growth.obstacle(estimate.peak, estimate, free, now):
            return Offer([estimate.peak], borrowed)
        needed = sizes[0] - borrowed
        obstacle = self.growth.obstacle(needed, estimate, free, now) if needed else None
        least = min(
            TUNING.smallest, self.totals.pool_room + self.totals.residue + borrowed
        )  # it may remove the residue
        if obstacle and least > 0 and not self.totals.stale and self._would_wait_in_vain(job):
            size = min(sizes[0], max(borrowed + free, least))
            return Offer([size], min(borrowed, size))
        return Offer(sizes, borrowed, obstacle)

    def fits_short_lane(self, job: Job) -> bool:
        if not job.elastic or job.least or job.weightless or job.group or not (estimate := self.estimate(job)).short:
            return False
        policy, taken = self.registry.policy, sum(each.claim for each in self.short_lane.values())
        size = _lane_size(estimate)
        return taken + size <= policy.short_lane and self.totals.available - size >= policy.floor

    def recount(self, job: Job) -> None:
        """Call after any change to a running job's figures, or to whom it waits for."""
        if member := self.growth.members.get(job.id):
            member.reserved, member.use = job.grant.reserved, job.attempt.use
            member.lasting = self.registry.waits_for_others(job)
            member.rank = member.judge_rank(self.registry.policy.pause)
            self.growth.changed()
            self.totals.count(job)

    def forget_kind(self, job: Job) -> None:
        self._kinds.pop(job.id, None)

    def kind_of(self, job: Job) -> Kind:
        if not job.id:  # a request that is only planned
            return kind_of(job)
        return self._kinds.get(job.id) or self._kinds.setdefault(job.id, kind_of(job))

    def _may_trim(self) -> bool:
        return bool(self.growth.paused) or (len(self.registry.queue) <= 1 and any(self.growth.trims(contended=True)))

    def _would_wait_in_vain(self, job: Job) -> bool:
        """Nothing runs whose end this request could wait for, so it starts in whatever room there is."""
        members = self.growth.members
        if any(partner.id in members for partner in self.registry.partners(job)):
            return True
        others = members if job.parent is None else self.registry.children.get(job.parent, {})
        return all(id not in members or members[id].rank == LASTING for id in others) and not self.growth.paused

    # A nested job borrows what its ancestors have reserved and not used, so that a family is not counted twice.

    def lendable(self, job: Job, estimate: Estimate) -> int:
        """A guess takes only half, which leaves its ancestors and siblings room to work. Stale use lends nothing."""
        if job.parent is None or self.totals.stale:
            return 0
        spare = sum(map(self._spare, self.registry.ancestors(job)))
        return spare // 2 if job.elastic and estimate.basis is not Basis.LEARNED else spare

    def borrow(self, job: Job, amount: int) -> int:
        """Nearest ancestor first. The caller adds what is returned to the job's own reservation."""
        left = amount
        for lender in self.registry.ancestors(job):
            if part := min(self._spare(lender), left):
                left -= part
                job.grant.loans[lender.id] = job.grant.loans.get(lender.id, 0) + part
                self._adjust(lender, -part)
        return amount - left

    def _spare(self, lender: Job) -> int:
        use = lender.attempt.use
        return 0 if lender.grant.short_lane else max(lender.grant.reserved - use - max(use // 4, TUNING.smallest), 0)

    def _adjust(self, lender: Job, change: int) -> None:
        lender.grant.reserved += change
        self.recount(lender)
        self.registry.effects.append(Changed(lender))
        if not lender.elastic:
            self.registry.effects.append(Relimit(lender))


def _lane_size(estimate: Estimate) -> int:
    """A job in the lane is not paused at its reservation, so that need not be ahead of its use."""
    return max(estimate.mean - TUNING.smallest, TUNING.everyday_memory)


def explain(obstacle: Obstacle) -> Blocker:
    """In the same words for a request that waits and a job that is paused."""
    needed, left, other = format_size(obstacle.needed), format_size(max(obstacle.available, 0)), obstacle.other
    kind, remedy = "guesses", f"execution {other} ends, or other jobs release memory"
    match obstacle.cause:
        case Cause.FULL:
            kind, message, remedy = "pool", f"needs {needed} more, and {left} is free", "running jobs release memory"
        case Cause.KEPT:
            message = f"needs {needed}, and {left} is left beside the room kept for execution {other} to reach its peak"
        case Cause.PROBING:
            message = f"needs {needed}, and {left} is left beside the room kept for execution {other}, of unknown size"
            remedy = f"execution {other} ends or stops growing, or other jobs release memory"
        case Cause.RISING:
            message = (
                f"needs {needed}, and {left} is left beside the room kept for running jobs that are expected to grow"
            )
            remedy = "those jobs end, stop growing or release memory"
        case Cause.PEAK:
            message = f"is expected to reach {needed}, and only {left} is free or held by jobs that end before it"
            remedy = "running jobs release memory"
        case Cause.PAUSED:
            kind, message = "paused", f"it would take room that the paused execution {other} waits for"
            remedy = f"execution {other} is resumed"
    return Blocker(kind, message, remedy, obstacle.needed, obstacle.available)
