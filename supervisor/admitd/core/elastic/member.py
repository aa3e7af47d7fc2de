"""What the policy knows of one running job. None of it is stored: a restarted daemon works it out again."""

from bisect import bisect_left
from math import inf

from msgspec import Struct

from admitd.core.elastic.estimator import Basis, Estimate, Sighting
from admitd.core.elastic.kinds import Kind
from admitd.core.elastic.tuning import TUNING

UNSURE = len(TUNING.time_classes) + 1  # the rank of work that may end, though nothing says when
LASTING = UNSURE + 1  # the rank of work that is not expected to end


class Member(Struct, kw_only=True):
    id: int
    kind: Kind
    estimate: Estimate
    group: int  # those of one group wait for each other, so they end together and are paused together
    fixed: bool = False
    guessed: bool = False  # it started without a learned size
    lasting: bool = False  # its end is not to be relied on: it waits for nested work, or is known to last
    leftover: bool = False  # it is counted at its use, with nothing reserved beyond that
    least: int = 0  # its reservation never falls below this
    reserved: int = 0
    use: int = 0
    swapped: int = 0  # what it needs back on top of `use`, after it was paged out
    peak: int = 0
    rank: int = UNSURE
    due: float = inf

    sampled: float | None = None  # None until it has started
    age: float = 0  # the time that it has run, without pauses
    work: float = 0  # the part of that in which it was not idle
    idle: float = 0  # how long it has now been idle
    cpu: float = 0  # its CPU time when that was last judged
    unjudged: float = 0  # the time since then
    plateau: int = 0
    flat: float = 0  # how long its use has stayed near `plateau`
    shown: int = 0  # its peak when it had last settled

    paused: float | None = None
    lacks: int = 0  # while it is paused: how much more must be free, or 0 if it only waits for a probing job
    forced: bool = False  # its pause has reached its bound, so it runs although it has no room
    overdraws: bool = False  # it is first in the order, and may use the pool's tolerance
    spared_until: float = 0

    @property
    def held(self) -> int:
        return max(self.reserved, self.use)

    @property
    def expected(self) -> int:
        """The use that it should soon have. A job that has been there, and has fallen back, may stay low for long."""
        has_fallen = self.use < TUNING.near_peak * self.peak and self.peak >= TUNING.near_peak * self.estimate.mean
        return 0 if has_fallen else self.estimate.mean

    @property
    def owed(self) -> int:
        """What it lacks to its expected use. That room is kept from new requests."""
        if self.estimate.basis is Basis.LEARNED:
            is_awaited = not self.fixed and self.rank != LASTING
        else:
            is_awaited = self.estimate.peak > 0 and self.is_growing and not self.shown
        return max(self.expected - self.held, 0) if is_awaited else 0

    @property
    def is_past_reservation(self) -> bool:
        """A leftover reserves nothing beyond its use, so a small rise does not count."""
        return self.use + self.swapped > self.reserved + TUNING.smallest * self.leftover

    @property
    def probing(self) -> bool:
        """Nothing tells how large it will get."""
        estimate = self.estimate
        is_doubted = estimate.doubtful and not self.shown
        is_doubted = is_doubted and not self.is_flat_for(TUNING.trim_after)
        return not self.fixed and self.rank != LASTING and (self.peak >= estimate.holds_until or is_doubted)

    @property
    def is_growing(self) -> bool:
        return not (self.fixed or self.rank == LASTING or self.is_flat_for(TUNING.trim_after))

    @property
    def drifts_to(self) -> int:
        """The use up to which it is still on the level that it had reached."""
        level = max(self.shown, 0 if self.is_growing else self.plateau)
        return 0 if self.rank == LASTING else int(level * (1 + TUNING.drift))

    @property
    def is_working(self) -> bool:
        return self.work > 0 and not self.idle and self.paused is None

    @property
    def settled(self) -> bool:
        return self.is_flat_for(TUNING.settle_after)

    @property
    def sighting(self) -> Sighting:
        mislearned = not self.guessed and self.estimate.basis is not Basis.LEARNED
        return Sighting(self.kind, self.reserved, self.shown, self.peak >= self.estimate.holds_until > 0, mislearned)

    def is_flat_for(self, seconds: float) -> bool:
        return self.flat >= seconds and self.flat >= self.age * TUNING.flat_share

    def observe(self, use: int, cpu: float, now: float) -> None:
        passed = 0 if self.paused is not None or self.sampled is None else now - self.sampled
        self.sampled, self.use, self.peak = now, use, max(self.peak, use)
        self.age += passed
        self.flat += passed
        self.unjudged += passed
        if use > self.plateau * (1 + TUNING.rise) + TUNING.noise:
            self.plateau, self.flat = use, 0
        elif self.settled:
            self.plateau, self.shown = min(self.plateau, use), self.peak
        if self.unjudged >= 1:  # CPU time is counted in ticks, which are too coarse for a shorter span
            if abs(cpu - self.cpu) > self.unjudged * TUNING.busy or self.flat < self.unjudged:
                self.work, self.idle = self.work + self.unjudged, 0
            else:
                self.idle += self.unjudged
            self.cpu, self.unjudged = cpu, 0

    def judge_rank(self, patience: float) -> int:
        """`patience` is how long a job may be idle, or late, before that counts."""
        estimate = self.estimate
        is_due = estimate.seconds is not None and self.age <= estimate.longest * TUNING.overdue + patience
        if self.lasting or self.leftover:
            return LASTING
        if self.idle < patience or (is_due and estimate.cores < 5 * TUNING.busy):  # some kinds of job mostly sleep
            return rank_of(estimate) if is_due else UNSURE
        return UNSURE if is_due and estimate.basis is Basis.LEARNED else LASTING

    def floor(self, *, contended: bool) -> int:
        """What stays reserved for it however little it uses. `contended` says that others want the room."""
        estimate = self.estimate
        if estimate.basis is Basis.LEARNED and self.rank != LASTING:
            # What it gives up is still `owed`: running jobs may grow into that room, and new requests may not.
            return estimate.peak if not contended else estimate.mean if self.sampled is None else 0
        if self.settled or self.leftover:
            return 0
        if estimate.basis is Basis.RELATIVES and not self.probing:
            return estimate.mean if contended else self.reserved
        return 0 if contended and self.is_flat_for(TUNING.trim_after) else self.reserved


def due_of(estimate: Estimate, start: float) -> float:
    """Relatives differ too much in their times to be put in order by them."""
    return start + estimate.seconds if estimate.basis is Basis.LEARNED and estimate.seconds is not None else inf


def rank_of(estimate: Estimate) -> int:
    return UNSURE if estimate.seconds is None else bisect_left(TUNING.time_classes, estimate.seconds)
