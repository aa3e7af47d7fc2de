"""The disk budget: free space, less what is promised and not yet written, must stay above a floor."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from admitd.core.books import Books
from admitd.core.errors import NeverFits
from admitd.core.model import Blocker, DiskClaim, Job, Outcome, Verdict
from admitd.core.quantities import GIB, format_size
from admitd.core.queue import size_class

LOOKAHEAD = 1.0  # the floor is at risk if the present rate of writing reaches it within this many seconds
KINDS = ("disk", "inodes")


class Amount(NamedTuple):
    size: int = 0
    inodes: int = 0


class Space(NamedTuple):
    """One reading of a filesystem. Without inode counts (btrfs), `total.inodes` is 0."""

    free: Amount
    total: Amount
    read_at: float  # when the reading began


def owed(claim: DiskClaim) -> Amount:
    return Amount(max(claim.size - claim.size_credit, 0), max(claim.inodes - claim.inodes_credit, 0))


def _words(kind: str, count: int) -> str:
    return f"{format_size(max(count, 0))} of disk" if kind == "disk" else f"{max(count, 0)} inodes"


class DiskBudget:
    def __init__(self, books: Books) -> None:
        self.books = books
        self.spaces: dict[int, Space] = {}
        self.holders: dict[int, Job] = {}
        self._rates: dict[int, Amount] = {}
        # What an ended job was still owed may have been written since the last reading, so it counts until the next.
        self._unread: list[tuple[float, int, Amount]] = []

    def observe(self, device: int, space: Space) -> None:
        before = self.spaces.get(device)
        if before and space.read_at < before.read_at:
            return
        if before and (elapsed := space.read_at - before.read_at) > 0.005:
            falls = (max(then - now, 0) for then, now in zip(before.free, space.free, strict=True))
            self._rates[device] = Amount(*(int(fall / elapsed) for fall in falls))
        if before:  # space that came back may have been any job's, and stale credit over-admits
            size, inodes = (max(now - then, 0) for then, now in zip(before.free, space.free, strict=True))
            for claim in self.claims(device):
                claim.size_credit = max(claim.size_credit - size, 0)
                claim.inodes_credit = max(claim.inodes_credit - inodes, 0)
        self.spaces[device] = space
        self._unread = [entry for entry in self._unread if entry[1] != device or entry[0] >= space.read_at]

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
        space, rate = self.spaces[device], self._rates.get(device, Amount())
        figures = zip(space.total, space.free, self.promised(device), rate, self.floor(device), strict=True)
        return [
            total > 0 and free - promised - falling * LOOKAHEAD < 2 * floor
            for total, free, promised, falling, floor in figures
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
