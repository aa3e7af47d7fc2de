"""Keeps running jobs inside the pool: reservations follow use, refused growth pauses, and eviction comes last.

Only a job that is past its reservation is ever paused or stopped here.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from admitd.core import loans
from admitd.core.books import Books
from admitd.core.effects import Changed, Pause, Resume
from admitd.core.model import Happening, Job, Outcome, State, Verdict
from admitd.core.quantities import GIB, MIB, format_size
from admitd.core.sizing import SMALLEST

BURST = 3 * GIB  # what one job can allocate in a second
TRIM_GUESS_AFTER = 0.3  # a guess says little, so it soon gives way to what is seen if others want the room
TINY, TRIM_TINY_AFTER = 2 * MIB, 0.015  # a job that has gone to sleep with next to nothing gives way at once
SETTLE_GUESS_AFTER = 10.0
SETTLE_KNOWN_AFTER = 60.0  # a learned size stands for a peak that may be still to come
STALL = 60.0
TRACE_POINTS = 64
_PAST_POOL = "Make the job smaller, or raise [memory] pool"


class Usage(NamedTuple):
    memory: int | None  # all that the kernel cannot drop without swap or a kill; None if unreadable
    cpu: float = 0.0
    asleep: bool = False


def ahead(use: int) -> int:
    return use + max(use // 8, SMALLEST)


def is_past(job: Job) -> bool:
    """Leftovers reserve only what they use, so it takes more than a small drift to put them past that."""
    return job.credit > (ahead(job.reserved) if job.leftover else job.reserved)


class Guard:
    def __init__(self, books: Books) -> None:
        self.books = books
        self._progress = 0.0
        self._claimed = 0
        self._cpu_at = 0.0

    def observe(self, samples: Mapping[int, Usage], now: float) -> None:
        books = self.books
        elapsed = now - self._cpu_at
        if judge_cpu := elapsed >= 1:
            self._cpu_at = now
        elastic = []
        for id in sorted(samples):
            job = books.running.get(id) or books.leftovers.get(id)
            if job is None or job.state is State.RESERVED:
                continue
            usage, before = samples[id], (job.credit, job.settled, job.expected)
            if judge_cpu:
                job.busy, job.cpu = abs(usage.cpu - job.cpu) > elapsed / 50, usage.cpu
            self._note(job, usage.memory or 0, now)
            if job.elastic and not job.settled:
                job.expected = books.sizes.expectation(job, books.keys[id], books.policy)
            if before != (job.credit, job.settled, job.expected):
                books.recount(job)
            if job.verdict or job.gone:
                continue
            if job.elastic:
                elastic.append(job)
            elif job.credit > job.reserved:  # a kernel limit misses what is charged to another cgroup
                books.condemn(job, over_limit(job, books.policy.pool), now, at_once=True)
        if elastic:
            self._follow([job for job in elastic if not job.leftover], samples, now)
            self._follow_leftovers([job for job in elastic if job.leftover], now)
            self._evict(elastic, now)

    def spare(self, job: Job, now: float, seconds: float) -> None:
        """Let a paused job run for a moment, to handle a signal."""
        job.spared_until = now + seconds
        self._resume(job, "to handle a signal", now)

    def _note(self, job: Job, credit: int, now: float) -> None:
        job.credit, job.peak = credit, max(job.peak, credit)
        if job.paused is not None or credit > job.plateau + job.plateau // 20 + MIB:
            job.plateau, job.grew = credit, now
        job.settled = now - job.grew >= (SETTLE_KNOWN_AFTER if job.known else SETTLE_GUESS_AFTER)
        if job.settled:
            job.plateau = min(job.plateau, credit)
        index = int((now - (job.started or now)) / job.trace_step)
        while index >= TRACE_POINTS:
            job.trace = [max(job.trace[i : i + 2]) for i in range(0, len(job.trace), 2)]
            job.trace_step, index = job.trace_step * 2, index // 2
        if index >= len(job.trace):
            job.trace += [job.trace[-1] if job.trace else 0] * (index - len(job.trace)) + [credit]
        job.trace[-1] = max(job.trace[-1], credit)

    def _follow(self, jobs: list[Job], samples: Mapping[int, Usage], now: float) -> None:
        books, memory = self.books, self.books.memory
        wanted = bool(books.queue or books.paused)
        for job in jobs:
            tiny = samples[job.id].asleep and job.credit <= TINY and now - (job.started or now) >= TRIM_TINY_AFTER
            if job.settled or (wanted and not job.known and (tiny or now - job.grew >= TRIM_GUESS_AFTER)):
                least = max(ahead(max(job.plateau, job.credit)), sum(job.loans.values()))
                if least < job.reserved - MIB and (job.settled or not job.least):
                    self._reserve(job, least)
                    if tiny:
                        books.sizes.glimpse(books.keys[job.id])
        leader = max(memory.moving, key=lambda id: (books.running[id].credit, -id), default=None)
        # Room that is spread over a whole family lets none of them finish, so it is kept for those that are ahead.
        kept: dict[object, int] = {}
        largest: dict[object, int] = {}
        for job in sorted(jobs, key=lambda job: (job.id != leader, -job.credit)):
            family = books.keys[job.id].family[-1:] or job.id
            if job.credit + SMALLEST // 4 > job.reserved:
                self._grow(job, kept.get(family, 0), leads=job.id == leader)
            need = job.expected * 4 // 5 or largest.setdefault(family, job.credit)
            if job.id != leader and job.peak > job.guess and now - job.grew < TRIM_GUESS_AFTER:
                kept[family] = kept.get(family, 0) + max(need - job.claim, 0)
            if job.credit <= job.reserved:
                self._resume(job, f"with {format_size(job.reserved)} reserved", now)
            elif job.id == leader and not self._better_wait(job):
                self._resume(job, "as the largest, which always runs", now)
            elif self._would_stop_all(job):
                self._resume(job, "as no other job is left to free room", now)
            else:
                self._pause(job, now)

    def _follow_leftovers(self, jobs: list[Job], now: float) -> None:
        for job in jobs:
            has_room = self.books.memory.room >= (0 if job.paused is None else SMALLEST)
            if job.credit < job.reserved or (job.credit > job.reserved and has_room):
                self._reserve(job, job.credit)
            if not is_past(job):
                self._resume(job, f"with {format_size(job.reserved)} reserved", now)
            elif self._would_stop_all(job):
                self._resume(job, "as no other job is left to free room", now)
            else:
                self._pause(job, now)

    def _pause(self, job: Job, now: float) -> None:
        books = self.books
        if job.paused is None and now >= job.spared_until:
            job.paused, job.pauses = now, job.pauses + 1
            if not books.paused:
                self._progress = now
            books.paused[job.id] = job
            books.effects.append(Pause(job))
            detail = f"uses {format_size(job.credit)} of {format_size(job.reserved)} reserved, with no room to grow"
            books.record(job, Happening.PAUSED, detail, now)

    def _grow(self, job: Job, kept: int, *, leads: bool) -> None:
        memory = self.books.memory
        want = ahead(job.credit) - job.reserved
        borrowed = min(loans.lendable(self.books, job), want)
        if borrowed:
            loans.borrow(self.books, job, borrowed)
            self._reserve(job, job.reserved + borrowed)
        # Use past the reservation is already part of the job's claim, so only what lies beyond it takes room.
        room = (
            memory.room
            if leads or job.id not in memory.moving
            else min(memory.room, memory.share_room(job.expected) - kept)
        )
        target = min(ahead(job.credit), job.claim + room)
        # A paused job gets a whole step or nothing, or it would be paused again at the next sample.
        if target > job.reserved and (job.paused is None or target == ahead(job.credit)):
            self._reserve(job, target)

    def _reserve(self, job: Job, size: int) -> None:
        job.reserved = size
        self.books.recount(job)
        self.books.effects.append(Changed(job))

    def _resume(self, job: Job, why: str, now: float) -> None:
        if job.paused is not None:
            job.paused_for += now - job.paused
            job.paused = None
            del self.books.paused[job.id]
            self.books.effects.append(Resume(job))
            self.books.record(job, Happening.RESUMED, why, now)

    def _others(self, job: Job) -> Iterator[Job]:
        """The running jobs whose end would free room for this one."""
        family = {ancestor.id for ancestor in self.books.ancestors(job)} | {job.id}
        return (other for other in self.books.running.values() if other.id not in family and other.paused is None)

    def _would_stop_all(self, job: Job) -> bool:
        return next(self._others(job), None) is None

    def _better_wait(self, leader: Job) -> bool:
        """At the line the largest job has two futures: wait for others that are at work, or be evicted."""
        memory, policy = self.books.memory, self.books.policy
        at_line = memory.pool_room < -policy.tolerance // 2 or memory.available < (policy.floor + policy.headroom) // 2
        return at_line and any(other.busy or not other.settled for other in self._others(leader))

    def _evict(self, jobs: list[Job], now: float) -> None:
        books, memory, policy = self.books, self.books.memory, self.books.policy
        if memory.claimed < self._claimed or any(job.busy and job.paused is None for job in books.running.values()):
            self._progress = now
        self._claimed = memory.claimed
        past = [job for job in jobs if is_past(job)]
        if not past:
            return
        dying = sum(job.credit for job in (books.running | books.leftovers).values() if job.verdict)
        use = memory.elastic_credit + memory.fixed - dying
        if use > policy.pool + policy.tolerance:
            why = f"jobs were using {format_size(use)} of the {format_size(policy.pool)} pool"
        elif memory.available + dying < policy.floor:
            why = f"the host had only {format_size(memory.available)} left"
        elif books.paused and now - self._progress >= STALL:
            why = f"paused jobs got no room for {STALL:.0f}s"
        else:
            return
        self._progress = now
        victim = past[-1]
        verdict = over_pool(victim, policy.pool) if victim.credit > policy.pool else evicted(victim, why, policy.pool)
        books.condemn(victim, verdict, now, at_once=True)


def over_limit(job: Job, pool: int) -> Verdict:
    lent = " (the rest was lent to nested jobs)" if job.reserved < (job.fixed or 0) else ""
    limit = job.fixed or job.reserved
    advice = f"Raise it, as in -m {_twice(max(limit, job.peak), pool)}, or leave -m out to let it grow"
    return Verdict(
        Outcome.MEMORY_LIMIT,
        f"stopped at its memory limit of {format_size(job.reserved)}{lent}, with a peak of {format_size(job.peak)}. "
        f"{advice if max(limit, job.peak) < pool else _PAST_POOL}",
    )


def over_pool(job: Job, pool: int) -> Verdict:
    return Verdict(
        Outcome.MEMORY_LIMIT,
        f"stopped at its memory limit, the whole {format_size(pool)} pool, with a peak of {format_size(job.peak)}. "
        f"{_PAST_POOL}",
    )


def evicted(job: Job, why: str, pool: int) -> Verdict:
    return Verdict(
        Outcome.EVICTED,
        f"evicted at a peak of {format_size(job.peak)}, past its {format_size(job.reserved)} reservation, because "
        f"{why}. Run it again with --retry 1, or reserve its room, as in -m {_twice(job.peak, pool)}",
    )


def _twice(size: int, pool: int) -> str:
    """A size to suggest. One near the pool's could be rounded past it, and be refused."""
    return format_size(2 * size) if 2 * size < pool - pool // 100 else "100%"
