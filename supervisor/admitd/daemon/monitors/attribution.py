"""Whose growth it is, in a folder that several jobs write.

Nothing records who made a file. What a job's processes have sent to storage is known, but that includes what they
overwrote, deleted or put elsewhere. So it only sets limits: on a job's own part, and on what its company can explain.
"""

import math
from typing import NamedTuple

from admitd.core.readings import Amount

WINDOW = 2.0  # how far back "now growing the folder" looks, in seconds


class Writes(NamedTuple):
    """Bytes sent to storage so far: by the job, and by each execution in its company."""

    own: int
    others: dict[int, int]


class _Anchor(NamedTuple):
    time: float
    size: int
    writes: Writes


class Attribution:
    """One job's part of one folder's growth."""

    def __init__(self, *, has_past: bool = False) -> None:
        """With `has_past`, unknown others may already have written there."""
        self.company: set[int] = set()
        self._left_behind = math.inf if has_past else 0.0
        self._alone_from: Amount | None = None if has_past else Amount()
        self._anchor: _Anchor | None = None

    def join(self, id: int) -> None:
        self.company.add(id)
        self._alone_from = None

    def leave(self, id: int, budget: int | None) -> None:
        """`budget` is None for one that had none, or that was stopped: it may have left any amount."""
        if id in self.company:
            self.company.remove(id)
            self._left_behind += math.inf if budget is None else budget
            self._anchor = None

    def certain(self, growth: Amount) -> Amount:
        """What has come since the job last had company. Call it at each measurement."""
        if self.company:
            return Amount()
        start = self._alone_from = growth if self._alone_from is None else self._alone_from
        return growth.less(start)

    def proved(self, size: int, before: Writes, after: Writes, notable: int, now: float) -> int:
        """The bytes that the job answers for, given the writes just before and after `size` was measured.

        That is the growth which its company cannot explain. But one that has lately added more than `notable` to the
        folder answers for all it may have written, or a neighbour with a long past would shield it for ever.
        """
        # A process that ends while its tree is read is missed for that once.
        others = {id: max(count, before.others.get(id, 0)) for id, count in after.others.items()}
        anchor = self._anchor
        if anchor is None or now - anchor.time > WINDOW:
            self._anchor = _Anchor(now, size, before)
        if anchor:
            explained = sum(max(count - anchor.writes.others.get(id, 0), 0) for id, count in others.items())
            if min(size - anchor.size - explained, after.own - anchor.writes.own) > notable:
                return min(size, after.own)
        return int(max(min(size - sum(others.values()) - self._left_behind, after.own), 0))
