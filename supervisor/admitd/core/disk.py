"""The disk budget: free space, less what is promised and not yet written, must stay above a floor."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from admitd.core.books import Books
from admitd.core.errors import NeverFits
from admitd.core.model import Blocker, DiskClaim, Job, Outcome, Verdict
from admitd.core.quantities import GIB, format_size
from admitd.core.queue import size_class

LOOKAHEAD = 1.0  # the floor is at risk if the present rate of writing reaches it within this many seconds
RATE_WINDOW = 0.25  # writers are bursty, so that rate is taken over this many seconds
MARGIN = GIB, 10_000  # or if it is this close; but no further off than its own height
KINDS = ("disk", "inodes")


class Amount(NamedTuple):
    size: int = 0
    inodes: int = 0

    def less(self, other: "Amount") -> "Amount":
        return Amount(max(self.size - other.size, 0), max(self.inodes - other.inodes, 0))


class Space(NamedTuple):
    """One reading of a filesystem. Without inode counts (btrfs), `total.inodes` is 0."""

    free: Amount
    total: Amount
    read_at: float  # when the reading began


def owed(claim: DiskClaim) -> Amount:
    return Amount(claim.size, claim.inodes).less(Amount(claim.size_credit, claim.inodes_credit))


def _words(kind: str, count: int) -> str:
    return f"{format_size(max(count, 0))} of disk" if kind == "disk" else f"{max(count, 0)} inodes"


class DiskBudget:
    def __init__(self, books: Books) -> None:
        self.books = books
        self.spaces: dict[int, Space] = {}
        self.holders: dict[int, Job] = {}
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
        total, policy = self.spaces[device].total, self.books.policy
        return Amount(
            min(16 * GIB, total.size // 20) if policy.disk_floor is None else policy.disk_floor,
            min(100_000, total.inodes // 20) if policy.inode_floor is None else policy.inode_floor,
        )

    def promised(self, device: int) -> Amount:
        parts = list(map(owed, self.claims(device)))
        parts += [amount for _, other, amount in self._unread if other == device]
        return Amount(sum(part.size for part in parts), sum(part.inodes for part in parts))

    def check_possible(self, jobs: list[Job]) -> None:
        for (device, mount, index), wanted in self._wanted(jobs).items():
            if (space := self.spaces.get(device)) and (total := space.total[index]):
                kind, floor = KINDS[index], self.floor(device)[index]
                if wanted > total - floor:
                    raise NeverFits(
                        f"{_words(kind, wanted)} can never fit: {mount} has {_words(kind, total)} in all, and "
                        f"{_words(kind, floor)} must stay free. Ask for less, or use a larger filesystem"
                    )

    def overrun(self, claim: DiskClaim, grown: Amount) -> Verdict | None:
        """A job may pass its budget for as long as the floor and the promises to others are safe."""
        budget = Amount(claim.size, claim.inodes)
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

    # As a rule of admission

    def shape(self, job: Job) -> Hashable:
        return tuple((claim.device, size_class(claim.size), size_class(claim.inodes)) for claim in job.disks)

    def blockers(self, jobs: list[Job], now: float) -> list[Blocker]:
        found = []
        for (device, mount, index), wanted in self._wanted(jobs).items():
            kind, space = KINDS[index], self.spaces.get(device)
            if space is None:
                found.append(Blocker("workspace", f"the free space of {mount} is unknown", "it can be read"))
            elif space.total[index]:
                free, promised, floor = space.free[index], self.promised(device)[index], self.floor(device)[index]
                if wanted > (room := free - promised - floor):
                    message = (
                        f"needs {_words(kind, wanted)}, and {mount} can spare {_words(kind, room)} "
                        f"({_words(kind, free)} free, less {_words(kind, promised)} promised and a floor of "
                        f"{_words(kind, floor)})"
                    )
                    found.append(Blocker(kind, message, f"{_words(kind, wanted - room)} is freed there", wanted, room))
        return found

    def hold(self, job: Job, now: float) -> None:
        if job.disks:
            self.holders[job.id] = job

    def let_go(self, job: Job, now: float) -> None:
        if self.holders.pop(job.id, None):
            for claim in job.disks:
                self._unread.append((now, claim.device, owed(claim)))
                claim.size_credit = claim.inodes_credit = 0
                claim.folders, claim.shared = {}, []

    def claims(self, device: int) -> list[DiskClaim]:
        return [claim for job in self.holders.values() for claim in job.disks if claim.device == device]

    @staticmethod
    def _wanted(jobs: list[Job]) -> dict[tuple[int, str, int], int]:
        if not any(job.disks for job in jobs):
            return {}
        wanted: Counter[tuple[int, str, int]] = Counter()
        mounts: dict[int, str] = {}
        for claim in (claim for job in jobs for claim in job.disks):
            mount = mounts.setdefault(claim.device, claim.mount)
            wanted[claim.device, mount, 0] += claim.size
            wanted[claim.device, mount, 1] += claim.inodes
        return +wanted
