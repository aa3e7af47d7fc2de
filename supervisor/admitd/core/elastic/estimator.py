"""What to expect of a job, from its own earlier runs, from its relatives' runs, and from its running siblings."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from statistics import fmean, median_low
from typing import NamedTuple

from admitd.core.elastic.kinds import Kind, Lineage
from admitd.core.elastic.tuning import TUNING
from admitd.core.history import History, Run


class Basis(StrEnum):
    LEARNED = "learned"  # from runs of this very command, or of its name
    RELATIVES = "from its relatives"
    SIBLINGS = "from its running siblings"
    NOTHING = "a guess"


class Estimate(NamedTuple):
    basis: Basis
    peak: int  # the most that it is expected to reach; 0 if nothing tells
    mean: int  # what it is admitted by: between its typical use and its peak
    seconds: float | None = None  # None if nothing shows that it ends
    longest: float = 0
    cores: float = 0
    short: bool = False
    doubtful: bool = False  # a running sibling has outgrown its estimate, or more are growing than have been seen
    overshoot: float = 0  # the share by which its relatives have lately passed their own earlier peaks

    @property
    def reach(self) -> int:
        """What is kept free for it. A learned size's margin is seldom used, and the pool's tolerance covers it."""
        share = (1 + self.overshoot) / TUNING.margin
        return int(self.peak * share) if self.basis is Basis.LEARNED else self.peak

    @property
    def holds_until(self) -> int:
        """The use from which it says nothing more about the job."""
        return int(self.peak * TUNING.stretch) if self.basis is Basis.LEARNED and not self.doubtful else self.peak


class Sighting(NamedTuple):
    """One running job, as evidence about its kind."""

    kind: Kind
    reserved: int
    shown: int  # its peak when its use was last flat; 0 if it never was
    outgrown: bool  # it has passed its present estimate
    mislearned: bool  # it started with a learned size, and has left that behind


class _Siblings(NamedTuple):
    shown: int = 0
    typical: int = 0
    outgrown: bool = False
    mislearned: bool = False
    running: int = 0
    settled: int = 0


_EVERYDAY = Estimate(
    Basis.RELATIVES, TUNING.short_memory, TUNING.everyday_memory, TUNING.short_time, TUNING.short_time, short=True
)


def with_margin(peak: int) -> int:
    return int(peak * TUNING.margin) + TUNING.smallest


def ahead(use: int) -> int:
    """The reservation that lets this much use go on."""
    return use + max(int(use * TUNING.lead), TUNING.smallest)


def starting_size(peak: int, trace: Sequence[int], seconds: float) -> int:
    """What to admit a job like this one by: its peak if that comes at once, and its typical use if it comes last.

    Starting with less than the peak gains only the time until the peak. After that the job may have to pause, and
    holds its memory for nothing. So a brief job is always admitted by its peak.
    """
    if not trace or seconds <= TUNING.time_classes[0]:
        return ahead(peak)
    typical, high = max(ahead(median_low(trace)), fmean(trace) * TUNING.mean_share), max(trace) * TUNING.near_peak
    before_peak = next(index for index, use in enumerate(trace) if use >= high) / len(trace)
    return int(before_peak * typical + (1 - before_peak) * ahead(peak))


def factor_after(completed: int) -> float:
    """How many times the largest of its kind a run may reach, once this many of them have ended."""
    return TUNING.factor_seen + (TUNING.factor_unseen - TUNING.factor_seen) / completed


def best_peak(sampled: int, max_rss: int) -> int:
    """The kernel's high-water mark sees what sampling missed, but includes mapped files: use it only if it is near."""
    return max(sampled, max_rss) if max_rss <= 2 * sampled + TUNING.smallest else sampled


def _is_short(peak: int, seconds: float | None) -> bool:
    return peak <= TUNING.short_memory and seconds is not None and seconds <= TUNING.short_time


class Estimator:
    def __init__(self) -> None:
        self.histories: dict[int, History] = {}  # least recently learned first
        self._siblings: dict[int, _Siblings] = {}
        self._by_key: dict[int, Estimate] = {}  # remembered until the evidence changes

    def estimate(self, kind: Kind, default: int, pool: int, shown: int = 0, reached: int = 0) -> Estimate:
        """`reached` is the job's own peak so far, and `shown` its peak on a plateau. Either can void a learned size."""
        own = next((key for key in (*kind.exact, kind.verbatim) if key in self.histories), None)
        learned = None if own is None else self._by_key.get(own) or self._learned(own, everyday=kind.everyday)
        if learned and any(run.complete for run in self.histories[own or 0].runs):
            siblings, relatives = self._siblings.get(kind.closest or 0), self.histories.get(kind.closest or 0)
            doubtful = bool(siblings and (siblings.outgrown or siblings.mislearned))
            overshoot = relatives.overshoot if relatives else 0
            judged = learned._replace(doubtful=doubtful, overshoot=overshoot) if doubtful or overshoot else learned
            if reached <= judged.holds_until:
                return judged
        found = (
            _EVERYDAY
            if kind.everyday
            else self._of_relatives(kind, default, pool) or Estimate(Basis.NOTHING, 0, default)
        )
        if shown > found.peak / TUNING.margin:
            found = found._replace(peak=_reach(shown, TUNING.factor_unseen, pool), short=False)
        if learned and learned.peak >= found.mean and reached <= learned.peak:
            return learned._replace(peak=max(learned.peak, found.peak))  # runs that were cut short give a lower bound
        return found._replace(short=False) if learned and not learned.short else found

    def see_running(self, sightings: Iterable[Sighting]) -> None:
        groups: dict[int, list[Sighting]] = {}
        for each in sightings:
            for key in each.kind.lineage or each.kind.exact[:1]:
                groups.setdefault(key, []).append(each)
        earlier, self._siblings = self._siblings, {}
        for key, group in groups.items():
            _, reserved, shown, outgrown, mislearned = zip(*group, strict=True)
            settled = [size for size in shown if size]
            typical = ahead(median_low(settled)) if settled else median_low(reserved)
            self._siblings[key] = _Siblings(
                max(shown), typical, any(outgrown), any(mislearned), len(group), len(settled)
            )
        for key in earlier.keys() | groups.keys():
            if earlier.get(key) != self._siblings.get(key):
                self._by_key.pop(key, None)

    def see_start(self, kind: Kind, reserved: int) -> None:
        """Count a job that no sample has seen yet."""
        for key in kind.lineage or kind.exact[:1]:
            siblings = self._siblings.get(key, _Siblings(typical=reserved))
            self._siblings[key] = siblings._replace(running=siblings.running + 1)
            self._by_key.pop(key, None)

    def learn(self, kind: Kind, run: Run) -> dict[int, History | None]:
        """Returns what has changed. A run that was cut short can raise a size, but never lowers one."""
        changed: dict[int, History | None] = {}
        overshoot = self._overshoot(kind, run)
        for key in kind.exact + kind.lineage:
            before = self.histories.get(key, History())
            if run.complete or run.peak > max((each.peak for each in before.runs), default=0):
                self.forget(key)
                changed[key] = self.histories[key] = History(
                    runs=(*before.runs, run)[-TUNING.runs_kept :],
                    completed=before.completed + run.complete,
                    largest=max(int(before.largest * TUNING.fading), run.peak),
                    longest=max(before.longest * TUNING.fading, run.seconds or 0),
                    overshoot=max(before.overshoot * TUNING.fading, overshoot),
                )
        while len(self.histories) > TUNING.histories_kept:
            self.forget(oldest := next(iter(self.histories)))
            changed[oldest] = None
        return changed

    def forget(self, key: int) -> None:
        self.histories.pop(key, None)
        self._by_key.pop(key, None)

    def reconsider(self) -> None:
        """Call when the pool's size has changed."""
        self._by_key.clear()

    def _overshoot(self, kind: Kind, run: Run) -> float:
        """A run that is far past the earlier ones was different work, and says nothing about how much runs vary."""
        own = next((self.histories[key] for key in kind.exact if key in self.histories), History())
        earlier = max((each.peak for each in own.runs), default=0) + TUNING.smallest
        return run.peak / earlier - 1 if own.completed and earlier < run.peak < earlier * TUNING.stretch else 0

    def _learned(self, key: int, *, everyday: bool) -> Estimate:
        runs = self.histories[key].runs
        peak, latest = with_margin(max(run.peak for run in runs)), runs[-1]
        times = [run.seconds for run in runs if run.seconds is not None]
        # A busy host can make any one run slow.
        stayed_in_lane = latest.peak <= TUNING.short_memory and latest.seconds is not None
        stayed_in_lane = stayed_in_lane and times[-1] <= TUNING.short_stay
        estimate = self._by_key[key] = Estimate(
            Basis.LEARNED,
            peak,
            mean=min(max(run.mean for run in runs), peak),
            seconds=max(times, default=None),
            longest=max(times, default=0),
            cores=min(run.cores for run in runs),
            short=stayed_in_lane and (everyday or median_low(times) <= TUNING.short_time),
        )
        return estimate

    def _of_relatives(self, kind: Kind, default: int, pool: int) -> Estimate | None:
        """A script that has not run before is expected to be like the heaviest of its programs."""
        own = self._of_lineage(kind.lineage or kind.exact[:1], default, pool)
        programs = [self._of_lineage(lineage, default, pool) for lineage in kind.programs]
        if (own and own.basis is Basis.RELATIVES) or not any(programs):
            return own
        heaviest = max(filter(None, programs), key=lambda estimate: estimate.peak or estimate.mean)
        return heaviest._replace(short=all(each and each.short for each in programs))

    def _of_lineage(self, lineage: Lineage, default: int, pool: int) -> Estimate | None:
        """The closest relatives that have ended or settled; or else siblings that have only just started."""
        keys = [key for key in lineage if key == lineage[0] or self._are_alike(key)]
        known = (key for key in keys if key in self.histories or self._siblings.get(key, _Siblings()).shown)
        key = next(known, next((key for key in keys if key in self._siblings), None))
        if key is None:
            return self._of_namesakes(lineage[-1], default) if lineage else None
        if key not in self._by_key:
            self._by_key[key] = self._of_group(self.histories.get(key), self._siblings.get(key, _Siblings()), pool)
        return self._by_key[key]

    def _are_alike(self, key: int) -> bool:
        """Whether all runs of a program say something about a new subcommand of it. Those of `python` do not."""
        if history := self.histories.get(key):
            peaks = [run.peak for run in history.runs]
            return len(peaks) >= TUNING.alike_from and max(peaks) <= with_margin(2 * min(peaks))
        return self._siblings.get(key, _Siblings()).running >= TUNING.alike_from

    def _of_namesakes(self, key: int, default: int) -> Estimate | None:
        """Other uses of the same program may lower the guess, and may show that it is short. They bound nothing."""
        if (history := self.histories.get(key)) is None or not history.completed:
            return None
        typical = sorted(history.runs, key=lambda run: run.peak)[(len(history.runs) - 1) // 2]
        return Estimate(Basis.NOTHING, 0, min(typical.mean, default), short=_is_short(typical.peak, typical.seconds))

    @staticmethod
    def _of_group(history: History | None, siblings: _Siblings, pool: int) -> Estimate:
        # The first to end or settle tend to be the smallest, so they say little about many that are still growing.
        seen = siblings.settled + (history.completed if history else 0)
        doubtful = siblings.outgrown or siblings.running - siblings.settled > seen
        if history is None or not history.completed:
            largest = max(siblings.shown, history.largest if history else 0)
            peak = _reach(largest, TUNING.factor_unseen, pool) if siblings.shown else 0
            return Estimate(Basis.SIBLINGS, peak, siblings.typical or with_margin(largest), doubtful=doubtful)
        runs = history.runs
        times = [run.seconds for run in runs if run.seconds is not None]
        seconds = median_low(times) if times else None
        peak = _reach(max(history.largest, siblings.shown), factor_after(history.completed), pool)
        # Brief jobs grow too fast to be paused on the spot. If their sizes have changed, a crowd of them takes turns.
        is_brief = seconds is not None and seconds <= TUNING.time_classes[0]
        doubtful |= is_brief and siblings.mislearned and siblings.running * peak > pool
        return Estimate(
            Basis.RELATIVES,
            peak,
            mean=median_low(run.mean for run in runs),
            seconds=seconds,
            longest=history.longest,
            cores=min(run.cores for run in runs),
            short=_is_short(median_low(run.peak for run in runs), seconds),
            doubtful=doubtful,
        )


def _reach(largest: int, factor: float, pool: int) -> int:
    """A mere assumption stops short of the pool, or jobs of that kind could run only one at a time."""
    return max(with_margin(largest), int(min(largest * factor, pool * TUNING.unknown_share)))
