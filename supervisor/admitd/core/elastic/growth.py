"""Who may start, who may grow and who must pause, so that every job can finish.

Jobs with an expected peak stand in the finishing order. Jobs of unknown size are probing: they use only what that order
leaves, and most of that is kept for the largest of them. The oldest jobs on their first rise have a head start: room is
kept for them from new requests, and they are not paused for a peak that is only assumed.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from math import inf
from typing import NamedTuple

from admitd.core.elastic.estimator import Basis, Estimate, ahead, with_margin
from admitd.core.elastic.member import LASTING, UNSURE, Member, due_of, rank_of
from admitd.core.elastic.order import Claim, Kept, Order
from admitd.core.elastic.tuning import TUNING

_LAST = 1 << 62


class Cause(StrEnum):
    FULL = "full"  # the memory is not there
    KEPT = "kept"  # it is kept for another job to reach its expected peak
    PROBING = "probing"  # it is kept for the largest job of unknown size
    RISING = "rising"  # it is kept for running jobs that have not yet grown to their expected use
    PEAK = "peak"  # the request could not reach its own expected peak
    PAUSED = "paused"  # a paused job waits for it


class Obstacle(NamedTuple):
    cause: Cause
    needed: int
    available: int
    other: int | None = None  # the job that the room is for


class Ruling(NamedTuple):
    """A member's reservation and pause, after a sample. `obstacle` is None if it has room."""

    member: Member
    reserved: int
    paused: bool
    obstacle: Obstacle | None


class _Snapshot(NamedTuple):
    order: Order
    learned: Order  # the same, with no room kept for a peak that is only assumed
    claims: dict[int, Claim]  # by group
    leader: Member | None  # the largest of the probing members
    probing: int  # what those hold together
    rising: dict[int, int]  # the jobs on their first rise with no learned size, each with what the older ones hold
    unbounded: int  # what the probing ones among those hold
    owed: int  # what the members lack to their expected use
    lasting: int  # what is held by work that is not expected to end
    held: int  # and by all


class Growth:
    def __init__(self) -> None:
        self.members: dict[int, Member] = {}
        self.paused: dict[int, Member] = {}
        self._snapshot: _Snapshot | None = None
        self._elastic = 0

    def add(self, member: Member) -> None:
        self.members[member.id] = member
        self._elastic += not member.fixed
        self.changed()

    def remove(self, id: int) -> None:
        if member := self.members.pop(id, None):
            self._elastic -= not member.fixed
            self.paused.pop(id, None)
            self.changed()

    def changed(self) -> None:
        """Call after a change to a member."""
        self._snapshot = None

    def set_paused(self, member: Member, since: float | None) -> None:
        member.paused = since
        if since is None:
            self.paused.pop(member.id, None)
        else:
            self.paused[member.id] = member

    def unkept(self, free: int) -> int:
        """How much the members may grow before any could have to pause."""
        now = self._now()
        return free - now.order.kept.size - self._kept_for_leader(free - now.order.kept.size).size

    def reachable(self, free: int) -> int:
        """What is free once all has ended that is expected to."""
        return free + self._now().held - self._now().lasting

    def obstacle(self, size: int, estimate: Estimate, free: int, time: float) -> Obstacle | None:
        """What keeps a request from starting with `size` reserved."""
        if size > free:
            return Obstacle(Cause.FULL, size, free)
        if not self._elastic and size >= estimate.peak > 0:
            return None
        now, probing = self._now(), estimate.peak == 0
        is_guess = estimate.basis is not Basis.LEARNED and size != estimate.peak and not estimate.short
        free -= now.owed + is_guess * min(now.unbounded, self._head_start(free) // 2)
        rank, need = LASTING if probing else rank_of(estimate), max(estimate.reach - size, 0)
        claim = Claim(rank, due_of(estimate, time), need, _LAST, size)
        kept = now.order.kept_before(claim)
        if size > free - kept.size:
            return Obstacle(Cause.KEPT if kept.size else Cause.RISING, size, free - kept.size, kept.id)
        if estimate.reach > (room := free + now.order.returned_before(claim)):
            peak = min(estimate.reach, self.reachable(free))
            if peak > room:
                return Obstacle(Cause.PEAK, peak, room)
        if now.leader and (probing or estimate.doubtful):
            room = free - now.order.kept.size
            room -= self._kept_for_leader(room).size
            if (added := min(size, now.leader.held)) > room:  # a larger newcomer would take the leader's place
                return Obstacle(Cause.PROBING, added, room, now.leader.id)
        # Work of this request's class can come and go freely if even its end would not let a paused job go on.
        turnover = now.order.returned_before(claim._replace(due=inf, need=_LAST)) + size
        for member in self.paused.values():
            if member.lacks and (member.lacks <= turnover or claim.rank >= UNSURE):
                return Obstacle(Cause.PAUSED, size, -member.lacks, member.id)
        return None

    def trims(self, *, contended: bool) -> Iterator[tuple[Member, int]]:
        """Reservations that can shrink. `contended` says that a request or a paused job wants room."""
        for member in self.members.values():
            use = member.use if member.leftover else max(member.use, member.plateau)
            if not member.fixed and member.reserved > use:
                size = max(member.floor(contended=contended), member.least, use if member.leftover else ahead(use))
                if size < member.reserved - (0 if member.leftover else TUNING.smallest // 4):
                    yield member, size

    def steer(self, free: int, leeway: int, patience: float, ceilings: Mapping[int, int], now: float) -> list[Ruling]:
        """The members that are near or past their reservations, each with what it gets.

        `leeway` is how far the first in the finishing order may go past what is free, once it has waited `patience`.
        `ceilings` are what quotas allow, by job. A member that is past its own is left out, and takes nothing.
        """
        snapshot = self._now()
        near = TUNING.smallest // 4
        asking = [
            member
            for member in self.members.values()
            if not member.fixed
            and member.use <= ceilings.get(member.id, inf)
            and (member.use + (0 if member.leftover else near) > member.reserved or member.paused is not None)
        ]
        asking.sort(key=lambda member: (self._place(member)[:3], -member.use, member.id))
        largest = {member.kind.closest: 0 for member in asking if member.probing}
        for member in self.members.values() if largest else ():
            if member.kind.closest in largest and member.probing:
                largest[member.kind.closest] = max(largest[member.kind.closest], member.use)
        rulings: list[Ruling] = []
        probing = snapshot.probing
        for member in asking:
            obstacle = self._room_of(member, free, probing)
            use = member.use + member.swapped
            step = use if member.leftover else ahead(use)
            is_first = not rulings and member.group in snapshot.claims and obstacle.other is None
            if is_first and not member.swapped:
                # The others pause a little past their reservations, and that must not stall the one they all wait for.
                has_waited = member.paused is not None and now - member.paused >= patience
                member.overdraws |= has_waited and not snapshot.order.returned_before(self._place(member))
                overdraft = min(free + leeway * member.overdraws, step - member.held)
                obstacle = obstacle._replace(available=max(obstacle.available, overdraft))
            elif member.paused is not None:  # with less, it would soon be paused again
                step = max(ahead(use), min(int(use * (1 + TUNING.step)), member.estimate.reach))
            # Room that is spread over many siblings lets none of them finish, so those that are ahead take their fill.
            wanted = max(step, largest[member.kind.closest] if member.probing else member.expected)
            size = min(step if member.rank == LASTING else wanted, member.held + obstacle.available)
            if size < (use if member.paused is None else step):
                size = member.reserved
            size = min(size, ceilings.get(member.id, size))
            taken = max(size - member.held, 0)
            free, probing = free - taken, probing + taken * member.probing
            is_short = use > size + TUNING.smallest * member.leftover
            obstacle = obstacle._replace(needed=max(step - member.held, 0))
            rulings.append(Ruling(member, max(size, member.reserved), is_short, obstacle if is_short else None))
        return self._bound_pauses(rulings, free > -leeway, patience, now)

    def _place(self, member: Member) -> Claim:
        claim = self._now().claims.get(member.group)
        return claim or Claim(LASTING, inf, 0 if member is self._now().leader else 1, member.group, 0)

    def _room_of(self, member: Member, free: int, probing: int) -> Obstacle:
        now = self._now()
        obstacle = self._room_in(now.order, member, free, probing)
        size = self._head_start(free) - 2 * now.rising[member.id] if member.id in now.rising else member.drifts_to
        if size <= member.held:
            return obstacle
        room = min(size - member.held, self._room_in(now.learned, member, free, probing).available)
        return obstacle._replace(available=max(obstacle.available, room))

    def _head_start(self, free: int) -> int:
        """The room in which the oldest rising jobs may each double."""
        return int((free + self._now().held) * TUNING.head_start)

    def _room_in(self, order: Order, member: Member, free: int, probing: int) -> Obstacle:
        now = self._now()
        kept = order.kept_before(self._place(member))
        room = free - kept.size
        if member.probing and now.leader and member.group != now.leader.group:
            for_leader = self._kept_for_leader(room, probing)
            if for_leader.size:
                return Obstacle(Cause.PROBING, 0, room - for_leader.size, for_leader.id)
        return Obstacle(Cause.KEPT if kept.size and free > 0 else Cause.FULL, 0, room, kept.id)

    def _kept_for_leader(self, room: int, probing: int | None = None) -> Kept:
        now = self._now()
        if now.leader is None:
            return Kept()
        whole = room + (now.probing if probing is None else probing)
        peak = max(int(whole * TUNING.unknown_share), with_margin(now.leader.peak))
        return Kept(max(peak - now.leader.held, 0), now.leader.id)

    def _bound_pauses(self, rulings: list[Ruling], has_leeway: bool, patience: float, now: float) -> list[Ruling]:
        """Nobody is paused in vain, for too long, or without the rest of its group."""
        short = {ruling.member.group for ruling in rulings if ruling.paused}
        running = [m for m in self.members.values() if m.group not in short and m.rank != LASTING] if short else []
        may_return = sum(member.held for member in running)
        will_return = sum(member.held for member in running if member.rank < UNSURE)
        working = [member for member in running if member.idle < patience and not member.fixed]
        for ruling in rulings:
            member, obstacle = ruling.member, ruling.obstacle
            member.lacks, member.forced = 0, member.forced and obstacle is not None
            if obstacle is None or member.group not in short:
                continue
            waited = 0 if member.paused is None else now - member.paused
            useful = ahead(member.use) - member.use
            is_late = waited >= max(patience, member.work) and will_return < useful
            if is_late:
                is_late = all(
                    waited >= _worth_waiting(member, other, waited) for other in working if other.held >= useful
                )
            member.forced |= is_late or may_return < useful
            is_needless = has_leeway and will_return < useful and may_return < member.use * TUNING.small_share
            if member.forced or is_needless or now < member.spared_until:
                short.remove(member.group)
                if (member.forced or is_needless) and member.rank != LASTING:
                    may_return += member.held
                    will_return += member.held  # it now ends or is evicted, so the others can wait for that
            elif obstacle.cause is not Cause.PROBING:
                member.lacks = max(obstacle.needed - obstacle.available, 1)
        found = {r.member.id: r._replace(paused=r.member.group in short) for r in rulings}
        for member in self.members.values() if short else ():
            if member.group in short and member.id not in found and not member.fixed:
                found[member.id] = Ruling(member, member.reserved, True, None)
        return list(found.values())

    def _now(self) -> _Snapshot:
        if self._snapshot is None:
            self._snapshot = _take_snapshot(self.members.values())
        return self._snapshot


def _take_snapshot(members: Iterable[Member]) -> _Snapshot:
    """`members` are in the order of their grants."""
    claims: dict[int, Claim] = {}
    rising: dict[int, int] = {}
    learned: set[int] = set()  # groups
    leader, probing, risen, unbounded, owed, lasting, total = None, 0, 0, 0, 0, 0, 0
    for member in members:
        total += (held := member.held)
        owed += member.owed
        if member.guessed and member.is_growing and not member.shown:
            rising[member.id], risen, unbounded = risen, risen + held, unbounded + held * member.probing
        if member.rank == LASTING:
            lasting += held
        elif member.probing:
            probing += held
            leader = member if leader is None or member.use > leader.use else leader
        else:
            need = 0 if member.fixed else max(member.estimate.reach - held, 0)
            claim = Claim(member.rank, member.due if member.rank < UNSURE else inf, need, member.group, held)
            if other := claims.get(member.group):
                claim = max(claim, other)._replace(need=need + other.need, held=held + other.held)
            claims[member.group] = claim
            if member.estimate.basis is Basis.LEARNED:
                learned.add(member.group)
    order = Order(claims.values())
    sure = order if len(learned) == len(claims) else Order(claims.values(), only=learned)
    return _Snapshot(order, sure, claims, leader, probing, rising, unbounded, owed, lasting, total)


def _worth_waiting(paused: Member, other: Member, waited: float) -> float:
    """How long a pause may last for a working job of which nothing says when it ends."""
    if other.kind.lineage and other.kind.closest == paused.kind.closest:
        return TUNING.sibling_wait  # if that never ends, neither would the paused job
    return min(other.age - waited, TUNING.stranger_wait) if other.estimate.seconds is None else 0
