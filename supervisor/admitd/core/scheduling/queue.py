"""The order of waiting requests.

Requests that would get the same answer share a lane, oldest first. A decision looks only at the head of each lane, so
its cost follows the variety of what waits, not the amount.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from admitd.core.job.model import Job
from admitd.core.quantities import size_class
from admitd.core.resources.totals import Totals

SERVED_KEPT = 4096  # owners and tenants; one that was served longer ago ranks as one that never was
MANY_LANES = 64


class Lane(NamedTuple):
    urgent: bool  # running work waits for its requests
    parent: int | None
    uid: int
    priority: int
    tenant: str | None
    shape: Hashable
    least: int  # the pool's room that it needs at the very least; negative if it needs neither room nor a slot


class Queue:
    def __init__(self) -> None:
        self._lanes: dict[Lane, list[int]] = {}
        self._lane_of: dict[int, Lane] = {}
        self._priorities: Counter[tuple[int, int]] = Counter()
        self._grants = 0
        self._served: dict[int | tuple[int, str | None], int] = {}  # the count of grants when each was last served

    def __len__(self) -> int:
        return len(self._lane_of)

    @property
    def is_varied(self) -> bool:
        """Each lane adds to the cost of every decision, so from here on shapes should be coarse."""
        return len(self._lanes) >= MANY_LANES

    def add(self, job: Job, shape: Hashable, *, urgent: bool) -> None:
        self.remove(job)
        least = -1 if urgent or job.weightless else size_class(job.fixed or 0)
        lane = Lane(urgent, job.parent, job.owner.uid, job.request.priority, job.request.tenant, shape, least)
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

    def served(self, job: Job) -> None:
        self._grants += 1
        for key in (job.owner.uid, (job.owner.uid, job.request.tenant)):
            self._served.pop(key, None)
            self._served[key] = self._grants
        while len(self._served) > SERVED_KEPT:
            del self._served[next(iter(self._served))]

    def heads(self, totals: Totals, firsts: Iterable[int], room: int | None) -> list[int]:
        """Urgent requests; the first in line; the owner who holds least; priority; the tenant who holds least; age.

        While one of `firsts` keeps its place, lanes that need more than `room` are left out unseen.
        """
        served, lanes = self._served, self._lanes
        kept = [lane for id in firsts if (lane := self._lane_of.get(id)) and self._keeps_place(lane, id)]

        def rank(lane: Lane) -> tuple[int, ...]:
            tenant = lane.uid, lane.tenant
            return (
                not lane.urgent,
                kept.index(lane) if lane in kept else len(kept),
                totals.by_owner.get(lane.uid, 0),
                served.get(lane.uid, 0),
                -lane.priority,
                totals.by_tenant.get(tenant, 0),
                served.get(tenant, 0),
                lanes[lane][0],
            )

        seen = lanes if room is None or not kept else [lane for lane in lanes if lane.least <= room or lane in kept]
        return [lanes[lane][0] for lane in sorted(seen, key=rank)]

    def position(self, job: Job) -> int | None:
        """Its place by priority and age. Fair sharing and passing can move it either way."""
        own = self._lane_of.get(job.id)
        if own is None:
            return None
        ahead = 0
        for lane, ids in self._lanes.items():
            order = lane.urgent - own.urgent
            if not order and lane.uid == own.uid:
                order = lane.priority - own.priority
            ahead += len(ids) if order > 0 else bisect_left(ids, job.id) if order == 0 else 0
        return ahead + 1

    def _keeps_place(self, own: Lane, id: int) -> bool:
        """The first in line stays there until it goes, or its owner asks for something of higher priority."""
        is_outranked = any(uid == own.uid and priority > own.priority for uid, priority in self._priorities)
        return self._lanes[own][0] == id and not is_outranked
