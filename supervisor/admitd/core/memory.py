"""The memory budget. The kernel reports what is used; this counts only growth that is promised and still to come."""

from admitd.core.model import Blocker, Job
from admitd.core.policy import Policy
from admitd.core.quantities import format_size

# Pausing frees nothing, so a pool full of guesses can be cleared only by killing. All unsettled elastic jobs but the
# largest therefore stay within a share of their room: the small one while nothing tells how large one of them may get,
# and otherwise what the largest expectation leaves, up to the large one.
GUESS_SHARE = 0.40
KNOWN_SHARE = 0.80


class MemoryBudget:
    """Running totals over the jobs that hold memory, so that no decision has to visit them."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.available = 0
        self.fresh = False  # credit and `available` are from one moment; stale credit would over-admit
        self.reserved = 0
        self.credit = 0
        self.claimed = 0
        self.fixed = 0
        self.elastic_credit = 0
        self.left_behind = 0  # by ended jobs; it holds back new work and growth, but no job is evicted for it
        self.leftover = 0  # the claims of what ended commands left running
        self.moving: dict[int, int] = {}  # claims of the elastic jobs that have not settled
        self.moving_total = 0
        self.expected: dict[int, int] = {}  # of the same jobs
        self.by_tenant: dict[tuple[int, str | None], int] = {}
        self.by_owner: dict[int, int] = {}
        self._counted: dict[int, tuple[int, int]] = {}

    def count(self, job: Job, *, steady: bool = False) -> None:
        """Take in the job's current figures. A steady job is not expected to grow."""
        self.forget(job)
        self._counted[job.id] = job.reserved, job.credit
        self._add(job, job.reserved, job.credit, 1)
        if job.elastic and not job.settled and not steady:
            self.moving[job.id] = job.claim
            self.moving_total += job.claim
            self.expected[job.id] = job.expected or self.policy.pool

    def forget(self, job: Job) -> None:
        if counted := self._counted.pop(job.id, None):
            self._add(job, *counted, -1)
            self.moving_total -= self.moving.pop(job.id, 0)
            self.expected.pop(job.id, None)

    def _add(self, job: Job, reserved: int, credit: int, sign: int) -> None:
        claim = sign * max(reserved, credit)
        self.reserved += sign * reserved
        self.credit += sign * credit
        self.claimed += claim
        self.leftover += claim * job.leftover
        if job.elastic:
            self.elastic_credit += sign * credit
        else:
            self.fixed += claim
        uid = job.owner.uid
        tenant = uid, job.request.tenant
        self.by_owner[uid] = self.by_owner.get(uid, 0) + claim
        if held := self.by_tenant.pop(tenant, 0) + claim:
            self.by_tenant[tenant] = held

    @property
    def outstanding(self) -> int:
        return self.claimed - self.credit

    @property
    def promised(self) -> int:
        """What the host must still find. Without a fresh sample no job gets credit."""
        return self.outstanding if self.fresh else self.reserved

    @property
    def pool_room(self) -> int:
        return self.policy.pool - self.claimed - self.left_behind

    @property
    def host_room(self) -> int:
        return self.available - self.promised - self.policy.headroom

    @property
    def room(self) -> int:
        return min(self.pool_room, self.host_room)

    @property
    def backstop(self) -> int:
        """The kernel's limit for all elastic jobs together. Their slice is still charged for what ended ones left."""
        allowed = max(self.policy.pool - self.fixed, self.elastic_credit)
        return allowed + self.left_behind + self.policy.backstop_margin

    def share_room(self, expected: int) -> int:
        """How much more the unsettled jobs other than the largest may claim, for one of which this is `expected`."""
        whole = self.moving_total + self.room
        left = whole - max(expected or whole, max(self.expected.values(), default=0))
        others = self.moving_total - max(self.moving.values(), default=0)
        return int(min(max(left, GUESS_SHARE * whole), KNOWN_SHARE * whole)) - others

    def blockers(self, size: int) -> list[Blocker]:
        found = []
        if size > self.pool_room:
            message = (
                f"needs {format_size(size)} of memory, and {format_size(max(self.pool_room, 0))} of the "
                f"{format_size(self.policy.pool)} pool is unclaimed"
            )
            if self.leftover:
                message += f" ({format_size(self.leftover)} is held by leftover processes; see `admit list`)"
            remedy = f"running jobs release {format_size(size - self.pool_room)}"
            if self.left_behind:
                message += f" (ended jobs left {format_size(self.left_behind)} in tmpfs files; see `admit status`)"
                remedy += ", or those files are removed"
            found.append(Blocker("pool", message, remedy, size, self.pool_room))
        if size > self.host_room:
            message = (
                f"needs {format_size(size)} of memory, and the host can spare {format_size(max(self.host_room, 0))} "
                f"({format_size(self.available)} available, less {format_size(self.promised)} promised and "
                f"{format_size(self.policy.headroom)} of headroom)"
            )
            remedy = f"{format_size(size - self.host_room)} more becomes available on the host"
            found.append(Blocker("memory", message, remedy, size, self.host_room))
        return found

    def guess_blockers(self, size: int, expected: int) -> list[Blocker]:
        if not self.moving:
            return []
        needed = min(size, max(self.moving.values()))  # a larger newcomer takes the place of the largest
        room = self.share_room(expected)
        if needed <= room:
            return []
        message = (
            f"{len(self.moving)} elastic job(s) may still grow, and room is kept for the largest to finish: this one "
            f"would add {format_size(needed)} where {format_size(max(room, 0))} is left"
        )
        return [Blocker("guesses", message, "one of them ends or settles; or give this job a size", needed, room)]
