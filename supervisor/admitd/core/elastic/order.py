"""The banker's rule: an order in which each job can reach its peak, with what is free and what those before it free."""

from bisect import bisect_left
from collections.abc import Container, Iterable
from typing import NamedTuple


class Claim(NamedTuple):
    """Claims sort into their order: the shorter time class, then the earlier end, then the smaller need."""

    rank: int
    due: float  # when it should end, if its own runs tell; fixed at its grant, so that the order is stable
    need: int  # what it lacks to its expected peak
    id: int
    held: int  # what it gives back when it ends


class Kept(NamedTuple):
    """Memory that must stay free, and the claim that needs it."""

    size: int = 0
    id: int | None = None


class Order:
    def __init__(self, claims: Iterable[Claim], only: Container[int] | None = None) -> None:
        """With `only`, the other claims have their places, but no room is kept for them."""
        self._claims = sorted(claims)
        self._returned, self._kept = [0], [Kept()]  # for each place: by and for the claims before it
        returned, kept = 0, Kept()
        for _, _, need, id, held in self._claims:
            if need - returned > kept.size and (only is None or id in only):
                kept = Kept(need - returned, id)
            returned += held
            self._returned.append(returned)
            self._kept.append(kept)

    @property
    def kept(self) -> Kept:
        """For all the claims. It binds whoever is not expected to give back what it takes."""
        return self._kept[-1]

    def kept_before(self, claim: Claim) -> Kept:
        """What a claim takes is missing only for those that end before it."""
        return self._kept[bisect_left(self._claims, claim)]

    def returned_before(self, claim: Claim) -> int:
        return self._returned[bisect_left(self._claims, claim)]
