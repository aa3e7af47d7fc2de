"""The order of waiting requests.

Requests that would get the same answer share a lane, oldest first. A decision looks only at the head of each lane, so
its cost follows the variety of what waits, not the amount.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from admitd.core.memory import MemoryBudget
from admitd.core.model import Job

TURNS_KEPT = 4096  # owners and tenants; one that was served longer ago ranks as one that never was


class Lane(NamedTuple):
    parent: int | None
    uid: int
    priority: int
    tenant: str | None
    shape: Hashable
    least: int  # the pool's room that it needs at the very least; negative if it needs neither room nor a slot


def size_class(size: int) -> int:
    """Rounded down, so that sizes within an eighth of each other are equal."""
    dropped = max(size.bit_length() - 4, 0)
    return size >> dropped << dropped


class Queue:
    def __init__(self) -> None:
        self._lanes: dict[Lane, list[int]] = {}
        self._lane_of: dict[int, Lane] = {}
        self._priorities: Counter[tuple[int, int]] = Counter()
        self._turn = 0
        self._served: dict[int | tuple[int, str | None], int] = {}
        self.first: int | None = None  # it keeps that place until it goes, or its owner outranks it
        self.first_since = 0.0

    def __len__(self) -> int:
        return len(self._lane_of)

    def add(self, job: Job, shape: Hashable) -> None:
        least = -1 if job.parent is not None or job.weightless else size_class(job.fixed or 0)
        lane = Lane(job.parent, job.owner.uid, job.request.priority, job.request.tenant, shape, least)
        self._lane_of[job.id] = lane
        self._priorities[lane.uid, lane.priority] += 1
        insort(self._lanes.setdefault(lane, []), job.id)

    def remove(self, job: Job) -> None:
        if lane := self._lane_of.pop(job.id, None):
            self._priorities[lane.uid, lane.priority] -= 1
            if not self._priorities[lane.uid, lane.priority]:
                del self._priorities[lane.uid, lane.priority]
            ids = self._lanes[lane]
            del ids[bisect_left(ids, job.id)]
            if not ids:
                del self._lanes[lane]
            if not self._lanes:
                self._served.clear()
        if self.first == job.id:
            self.first = None

    def served(self, job: Job) -> None:
        self._turn += 1
        for key in (job.owner.uid, (job.owner.uid, job.request.tenant)):
            self._served.pop(key, None)
            self._served[key] = self._turn
        while len(self._served) > TURNS_KEPT:
            del self._served[next(iter(self._served))]

    def heads(self, memory: MemoryBudget, room: int) -> list[int]:
        """Nested requests; then the owner who holds least; by priority; the tenant who holds least; by age.

        While the first in line keeps its place, lanes that need more than `room` are left out unseen.
        """
        served = self._served

        def rank(lane: Lane) -> tuple[int, ...]:
            tenant = lane.uid, lane.tenant
            return (
                lane.parent is None,
                memory.by_owner.get(lane.uid, 0),
                served.get(lane.uid, 0),
                -lane.priority,
                memory.by_tenant.get(tenant, 0),
                served.get(tenant, 0),
                self._lanes[lane][0],
            )

        own = self._lane_of.get(self.first or 0)
        if own is None or self._lanes[own][0] != self.first or self._is_outranked(own):
            return [self._lanes[lane][0] for lane in sorted(self._lanes, key=rank)]
        lanes = sorted([lane for lane in self._lanes if lane.least <= room and lane != own], key=rank)
        lanes.insert(sum(lane.parent is not None for lane in lanes), own)
        return [self._lanes[lane][0] for lane in lanes]

    def _is_outranked(self, own: Lane) -> bool:
        return any(uid == own.uid and priority > own.priority for uid, priority in self._priorities)

    def position(self, job: Job) -> int | None:
        """Its place by priority and age. Fair turns and passing can move it either way."""
        own = self._lane_of.get(job.id)
        if own is None:
            return None
        ahead = 0
        for lane, ids in self._lanes.items():
            order = (lane.parent is not None) - (own.parent is not None)
            if not order and lane.uid == own.uid:
                order = lane.priority - own.priority
            ahead += len(ids) if order > 0 else bisect_left(ids, job.id) if order == 0 else 0
        return ahead + 1
