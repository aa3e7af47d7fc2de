"""Sizes for elastic jobs, learned from the peaks of earlier runs."""

from collections import deque
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from admitd.core.effects import Learned
from admitd.core.model import Job
from admitd.core.policy import Policy
from admitd.core.quantities import MIB

SMALLEST = 16 * MIB
PEAKS_KEPT = 5
MAX_KEYS = 20_000
_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
_WRAPPERS = frozenset({"env", "exec", "nice", "nohup", "time"})


class Keys(NamedTuple):
    exact: tuple[int, ...]  # the name; the command and folder
    family: tuple[int, ...]  # the program and subcommand; the program


class Estimate(NamedTuple):
    size: int
    known: bool
    typical: int  # where only relatives are known, and they differ: what most of them needed


@lru_cache(maxsize=1024)
def _key(*parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True)


def _words(command: tuple[str, ...]) -> list[str]:
    """The program and its first arguments, seen through `sh -c`, `cd X &&`, assignments and wrappers."""
    words = list(command[:16])
    if len(words) > 2 and words[0].rpartition("/")[2] in _SHELLS and words[1] in ("-c", "-ec", "-lc"):
        words = words[2][:1024].split()
        if words[:1] == ["cd"] and words[2:3] == ["&&"]:
            del words[:3]
    while words and ("=" in words[0] or words[0] in _WRAPPERS):
        del words[0]
    return [word for word in words if word != "-m"]


def keys_of(job: Job) -> Keys:
    uid, request = job.owner.uid, job.request
    exact = [_key(uid, "name", request.name)] if request.name else []
    if request.command:
        exact.append(_key(uid, "command", job.digest))
    family = []
    if words := _words(request.command):
        program = words[0].rpartition("/")[2]
        if len(words) > 1 and words[1][:1].isalpha():
            family.append(_key(uid, "subcommand", program, words[1][:256]))
        family.append(_key(uid, "program", program))
    return Keys(tuple(exact), tuple(family))


def with_margin(peak: int) -> int:
    return peak + peak // 10 + SMALLEST


def best_peak(sampled: int, max_rss: int) -> int:
    """The kernel's high-water mark sees what sampling missed, but includes mapped files: use it only if it is near."""
    return max(sampled, max_rss) if max_rss <= 2 * sampled + SMALLEST else sampled


class Sizes:
    def __init__(self) -> None:
        self.peaks: dict[int, tuple[int, ...]] = {}  # least recently learned first
        self._ceilings: dict[int, int] = {}  # the largest recent peak of each family; older ones fade
        self._glimpsed: deque[tuple[int, ...]] = deque(maxlen=16)

    def estimate(self, keys: Keys, least: int, policy: Policy) -> Estimate:
        for key in keys.exact + keys.family:
            if peaks := self.peaks.get(key):
                size, known = with_margin(max(peaks)), key in keys.exact
                typical = size if known else with_margin(sorted(peaks)[len(peaks) // 2])
                break
        else:
            size, known = policy.default, False
            typical = min(SMALLEST, size) if keys.family[-1:] in self._glimpsed else size
        return Estimate(min(max(size, least), policy.pool), known, min(max(typical, least), policy.pool))

    def glimpse(self, keys: Keys) -> None:
        """A running job is tiny. Until one of its program has ended, that is all there is to go by."""
        if keys.family and keys.family[-1:] not in self._glimpsed:
            self._glimpsed.append(keys.family[-1:])

    def expectation(self, job: Job, keys: Keys, policy: Policy) -> int:
        """The most that a job is likely to need, or 0. Small relatives are no evidence: most programs have those."""
        if job.known and job.peak <= job.guess:
            return job.guess
        ceiling = next((self._ceilings[key] for key in keys.family if key in self._ceilings), 0)
        expected = ceiling + ceiling // 4
        return expected if ceiling >= policy.pool // 10 and job.peak <= expected else 0

    def learn(self, keys: Keys, peak: int, *, complete: bool) -> list[Learned]:
        """A run that was cut short shows only a lower bound, so it can raise a size but not set or lower one."""
        learned = []
        for key in keys.family:
            before = self._ceilings.pop(key, 0)
            if ceiling := max(before - before // 50, peak if complete or before else 0):
                self._ceilings[key] = ceiling
        while len(self._ceilings) > MAX_KEYS:
            del self._ceilings[next(iter(self._ceilings))]
        for key in keys.exact + keys.family:
            if complete or peak > max(self.peaks.get(key, (peak,))):
                self.peaks[key] = (*self.peaks.pop(key, ()), peak)[-PEAKS_KEPT:]
                learned.append(Learned(key, self.peaks[key]))
        while len(self.peaks) > MAX_KEYS:
            oldest = next(iter(self.peaks))
            del self.peaks[oldest]
            learned.append(Learned(oldest, ()))
        return learned
