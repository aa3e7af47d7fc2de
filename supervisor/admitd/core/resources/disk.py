"""The disk budget: free space, less what is promised and not yet written, must stay above a floor."""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from admitd.core.errors import NeverFits
from admitd.core.job.model import Blocker, DiskClaim, Job, Outcome, Verdict
from admitd.core.quantities import GIB, format_size, size_class
from admitd.core.readings import Amount, Space
from admitd.core.resources.base import Resource, Shortfall
from admitd.core.scheduling.registry import Registry

LOOKAHEAD = 1.0  # the floor is at risk if the present rate of writing reaches it within this many seconds
RATE_WINDOW = 0.25  # writers are bursty, so that rate is taken over this many seconds
MARGIN = GIB, 10_000  # or if it is this close; but no further off than its own height
KINDS = ("disk", "inodes")


class _Key(NamedTuple):
    device: int
    measure: int


def owed(claim: DiskClaim) -> Amount:
    return claim.amount.less(Amount(claim.size_credit, claim.inodes_credit))


def _words(kind: str, count: int) -> str:
    return f"{format_size(max(count, 0))} of disk" if kind == "disk" else f"{max(count, 0)} inodes"


class Disk(Resource):
    def __init__(self, registry: Registry) -> None:
        super().__init__(registry)
        self.spaces: dict[int, Space] = {}
        self.jobs: dict[int, Job] = {}  # those that hold space
        self._recent: dict[int, deque[Space]] = {}
        self._freed: dict[int, Amount] = {}
        # What an ended job was still owed may have been written since the last reading, so it counts until the next.
        self._unread: list[tuple[float, int, Amount]] = []

    def observe(self, device: int, space: Space) -> None:
        before = self.spaces.get(device)
        if before and space.read_at < before.read_at:
            return
        recent = self._recent.setdefault(device, deque(maxlen=256))
        recent.append(space)
        while len(recent) > 2 and space.read_at - recent[1].read_at >= RATE_WINDOW:
            recent.popleft()
        if before:  # space that came back may have been any job's, and stale credit over-admits
            size, inodes = space.free.less(before.free)
            freed = self.freed(device)
            self._freed[device] = Amount(freed.size + size, freed.inodes + inodes)
            for claim in self.claims(device):
                claim.size_credit = max(claim.size_credit - size, 0)
                claim.inodes_credit = max(claim.inodes_credit - inodes, 0)
        self.spaces[device] = space
        self._unread = [entry for entry in self._unread if entry[1] != device or entry[0] >= space.read_at]

    def lose(self, device: int) -> None:
        """The filesystem cannot be read, so nothing is known of its space, or of what is written there."""
        self.spaces.pop(device, None)
        self._recent.pop(device, None)
        for claim in self.claims(device):
            claim.size_credit = claim.inodes_credit = 0

    def freed(self, device: int) -> Amount:
        """All that has been seen to come back."""
        return self._freed.get(device, Amount())

    def credit(self, claim: DiskClaim, grown: Amount, freed_before: Amount) -> None:
        """What came back since the measurement began may be the very files that it counted."""
        claim.size_credit, claim.inodes_credit = grown.less(self.freed(claim.device).less(freed_before))

    def floor(self, device: int) -> Amount:
        total, policy = self.spaces[device].total, self.registry.policy
        return Amount(
            min(16 * GIB, total.size // 20) if policy.disk_floor is None else policy.disk_floor,
            min(100_000, total.inodes // 20) if policy.inode_floor is None else policy.inode_floor,
        )

    def promised(self, device: int) -> Amount:
        amounts = list(map(owed, self.claims(device)))
        amounts += [amount for _, other, amount in self._unread if other == device]
        return Amount(sum(each.size for each in amounts), sum(each.inodes for each in amounts))

    def overrun(self, claim: DiskClaim, grown: Amount) -> Verdict | None:
        """A job may pass its budget for as long as the floor and the promises to others are safe."""
        budget = claim.amount
        for index, kind in enumerate(KINDS):
            if 0 < budget[index] < grown[index] and self.at_risk(claim.device)[index]:
                left = self.spaces[claim.device].free[index]
                return Verdict(
                    Outcome.STOPPED,
                    f"stopped for using {_words(kind, grown[index])} where it had reserved "
                    f"{_words(kind, budget[index])}, with {_words(kind, left)} left on {claim.mount}. Raise --{kind}",
                    exit_status=137,
                )
        return None

    def at_risk(self, device: int) -> list[bool]:
        """For bytes, and for inodes."""
        space, earlier = self.spaces[device], self._recent[device][0]
        elapsed = max(space.read_at - earlier.read_at, RATE_WINDOW)
        figures = zip(
            space.total, space.free, earlier.free, self.promised(device), self.floor(device), MARGIN, strict=True
        )
        return [
            total > 0 and free - promised - max(then - free, 0) / elapsed * LOOKAHEAD < floor + min(floor, margin)
            for total, free, then, promised, floor, margin in figures
        ]

    def claims(self, device: int) -> list[DiskClaim]:
        return [claim for job in self.jobs.values() for claim in job.disks if claim.device == device]

    # As a resource. A key is a filesystem and an index into KINDS.

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        amounts = ((claim, index, amount) for claim in job.disks for index, amount in enumerate(claim.amount))
        return {_Key(claim.device, index): amount for claim, index, amount in amounts if amount}

    def holders(self, key: Hashable) -> Mapping[int, int]:
        return {id: amount for id, job in self.jobs.items() if (amount := self.demand(job).get(key))}

    def shape(self, job: Job) -> Hashable:
        return tuple((claim.device, size_class(claim.size), size_class(claim.inodes)) for claim in job.disks)

    def check_possible(self, jobs: list[Job]) -> None:
        for (device, index), mount, wanted in self._by_filesystem(jobs):
            if (space := self.spaces.get(device)) and (total := space.total[index]):
                kind, floor = KINDS[index], self.floor(device)[index]
                if wanted > total - floor:
                    raise NeverFits(
                        f"{_words(kind, wanted)} can never fit: {mount} has {_words(kind, total)} in all, and "
                        f"{_words(kind, floor)} must stay free. Ask for less, or use a larger filesystem"
                    )

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        found = []
        for key, mount, wanted in self._by_filesystem(jobs):
            (device, index), space = key, self.spaces.get(key.device)
            if space is None:
                unknown = Blocker("workspace", f"the free space of {mount} is unknown", "it can be read")
                found.append(Shortfall(unknown))
            elif space.total[index]:
                free, promised, floor = space.free[index], self.promised(device)[index], self.floor(device)[index]
                if wanted > (room := free - promised - floor):
                    kind = KINDS[index]
                    message = (
                        f"needs {_words(kind, wanted)}, and {mount} can spare {_words(kind, room)} "
                        f"({_words(kind, free)} free, less {_words(kind, promised)} promised and a floor of "
                        f"{_words(kind, floor)})"
                    )
                    remedy = f"{_words(kind, wanted - room)} is freed there"
                    found.append(Shortfall(Blocker(kind, message, remedy, wanted, room), self, key))
        return found

    def acquire(self, job: Job, now: float) -> None:
        if job.disks:
            self.jobs[job.id] = job

    def release(self, job: Job, now: float) -> None:
        if self.jobs.pop(job.id, None):
            for claim in job.disks:
                self._unread.append((now, claim.device, owed(claim)))
                claim.size_credit = claim.inodes_credit = 0
                claim.folders, claim.shared = {}, []

    def _by_filesystem(self, jobs: list[Job]) -> list[tuple[_Key, str, int]]:
        """Each with its mount point, and what the jobs want of it."""
        mounts = {claim.device: claim.mount for job in jobs for claim in job.disks}
        keys = (_Key(device, index) for device in mounts for index in range(len(KINDS)))
        wanted = self._wanted(jobs) if mounts else {}
        return [(key, mounts[key.device], wanted[key]) for key in keys if key in wanted]
