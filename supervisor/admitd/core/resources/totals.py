"""Running totals over the jobs that hold memory, so that no decision has to visit them."""

from admitd.core.job.model import Blocker, Job
from admitd.core.policy import Policy
from admitd.core.quantities import format_size


class Totals:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.available = 0
        self.stale = False  # `available` is newer than the jobs' use, and crediting that use could over-admit
        self.residue = 0  # what ended jobs have left in memory, such as tmpfs files; nobody is evicted for it
        self.reserved = self.use = self.claimed = self.fixed = self.elastic_use = self.leftover = 0
        self.by_tenant: dict[tuple[int, str | None], int] = {}
        self.by_owner: dict[int, int] = {}
        self._counted: dict[int, tuple[int, int, bool, bool]] = {}

    def count(self, job: Job) -> None:
        figures = job.grant.reserved, job.attempt.use, job.elastic, job.attempt.leftover
        if figures != self._counted.get(job.id):
            self.forget(job)
            self._counted[job.id] = figures
            self._add(job, *figures, 1)

    def forget(self, job: Job) -> None:
        if counted := self._counted.pop(job.id, None):
            self._add(job, *counted, -1)

    def _add(self, job: Job, reserved: int, use: int, elastic: bool, leftover: bool, sign: int) -> None:
        claim = sign * max(reserved, use)
        self.reserved += sign * reserved
        self.use += sign * use
        self.claimed += claim
        self.leftover += claim * leftover
        if elastic:
            self.elastic_use += sign * use
        else:
            self.fixed += claim
        uid = job.owner.uid
        tenant = uid, job.request.tenant
        self.by_owner[uid] = self.by_owner.get(uid, 0) + claim
        if held := self.by_tenant.pop(tenant, 0) + claim:
            self.by_tenant[tenant] = held

    @property
    def promised(self) -> int:
        """What the host must still find. Without a fresh sample, that is all that is reserved."""
        return self.reserved if self.stale else self.claimed - self.use

    @property
    def pool_room(self) -> int:
        return self.policy.pool - self.claimed - self.residue

    @property
    def host_room(self) -> int:
        return self.available - self.promised - self.policy.headroom

    @property
    def room(self) -> int:
        return min(self.pool_room, self.host_room)

    @property
    def backstop(self) -> int:
        """The kernel's limit for all elastic jobs together. Their slice is still charged for the residue."""
        return max(self.policy.pool - self.fixed, self.elastic_use) + self.residue + self.policy.backstop_margin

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
            if self.residue:
                message += f" (ended jobs left {format_size(self.residue)} in tmpfs files; see `admit status`)"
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
