"""Who may start now. `decide` is the only judge: granting, planning and `admit why` all show its answer."""

from typing import NamedTuple

from admitd.core import loans
from admitd.core.books import Books
from admitd.core.errors import NeverFits
from admitd.core.model import Blocker, Job, State
from admitd.core.pressure import Gate
from admitd.core.quantities import format_size, format_time
from admitd.core.sizing import SMALLEST, keys_of

MEMORY_KINDS = frozenset({"pool", "memory", "guesses"})
# Blockers that concern one request only. A request held by one of these is not in line for the host's room.
_OWN_KINDS = frozenset({"after", "breaker", "draining", "workspace"})


class Decision(NamedTuple):
    sizes: list[int]  # one for each job of the group
    borrowed: int
    blockers: list[Blocker]


class Admission:
    def __init__(self, books: Books) -> None:
        self.books = books
        self.gate = Gate()
        self.wants_sample = False  # a request was held back that fresh credit might let in
        self._passing_stopped: Blocker | None = None

    def check_possible(self, jobs: list[Job]) -> None:
        policy, jobs = self.books.policy, [job for job in jobs if not job.weightless]
        size = sum(job.fixed if job.fixed is not None else min(SMALLEST, policy.pool) for job in jobs)
        if size > policy.pool:
            raise NeverFits(
                f"{format_size(size)} of memory can never fit: the pool is {format_size(policy.pool)}, with "
                f"{format_size(policy.headroom)} of headroom kept for the host. Ask for less, or raise [memory] pool"
            )
        if len(jobs) > policy.max_running:
            raise NeverFits(f"a group of {len(jobs)} can never fit: [queue] max_running is {policy.max_running}")

    def decide(self, jobs: list[Job], now: float) -> Decision:
        books, job = self.books, jobs[0]
        blockers = [blocker for rule in books.rules for blocker in rule.blockers(jobs, now)]
        if job.pending:
            ids = ", ".join(map(str, job.pending[:8])) + (", ..." if len(job.pending) > 8 else "")
            blockers.append(Blocker("after", f"runs after execution {ids}", "that work succeeds"))
        if books.draining and job.parent is None:
            blockers.append(Blocker("draining", "the daemon is draining", "the operator runs `admit drain --undo`"))
        if job.weightless:
            return Decision([0] * len(jobs), 0, blockers)
        # A group ends with the members that need no memory, and they take no part in the rest.
        weightless = [0 for member in jobs if member.weightless]
        jobs = jobs[: len(jobs) - len(weightless)]
        if job.parent is None:
            blockers += self._host_blockers(jobs, now)
        spare = books.policy.pool - sum(member.fixed or 0 for member in jobs)
        most = spare // max(sum(member.elastic for member in jobs), 1)  # or a group's guesses could never fit
        sizes = [member.fixed or min(self._guess(member), most) for member in jobs]
        nested = sum(size for member, size in zip(jobs, sizes, strict=True) if member.parent is not None)
        borrowed = min(loans.lendable(books, job), nested)
        alone = self._alone(job)
        if alone and job.elastic and len(jobs) == 1 and books.memory.fresh:
            # Waiting would free nothing, so it starts in whatever room there is. It may be the `rm` of what was left.
            least = min(SMALLEST, books.memory.pool_room + books.memory.left_behind + borrowed)
            if least > 0:
                sizes = [min(sizes[0], max(borrowed + books.memory.room, least))]
                return Decision(sizes + weightless, min(borrowed, sizes[0]), blockers)
        if needed := sum(sizes) - borrowed:
            blockers += books.memory.blockers(needed)
        if any(member.elastic for member in jobs) and not alone:
            blockers += books.memory.guess_blockers(sum(sizes), job.expected)
        return Decision(sizes + weightless, borrowed, blockers)

    def explain(self, jobs: list[Job], now: float) -> Decision:
        """The decision on the latest sample, and the queue's own reason if nothing else holds the request."""
        memory = self.books.memory
        fresh, memory.fresh = memory.fresh, True
        decision = self.decide(jobs, now)
        memory.fresh = fresh
        job, queue = jobs[0], self.books.queue
        if self._passing_stopped and job.parent is None and job.id != queue.first and not job.weightless:
            decision.blockers.append(self._passing_stopped)
        elif not decision.blockers and job.id in self.books.jobs:
            decision.blockers.append(Blocker("queue", "earlier requests go first", "they are admitted"))
        return decision

    def run(self, now: float) -> list[tuple[Job, list[Blocker]]]:
        """Grant all that can go. Returns the heads of the queue that cannot, with their reasons."""
        while True:
            held = self._grant_next(now)
            if held is not None:
                return held

    def _grant_next(self, now: float) -> list[tuple[Job, list[Blocker]]] | None:
        books, queue = self.books, self.books.queue
        self.wants_sample, self._passing_stopped = False, None
        held: list[tuple[Job, list[Blocker]]] = []
        found_first = False
        for id in queue.heads(books.memory, self._room()):
            job = books.jobs[id]
            if self._passing_stopped and job.parent is None and not job.weightless:
                continue
            if job.parent is not None and not books.memory.fresh:
                self.wants_sample = True  # a loan needs to know what the lender has spent
                return held
            jobs = books.group(job)
            decision = self.decide(jobs, now)
            if not decision.blockers:
                self._grant(jobs, decision, now)
                return None
            held.append((job, decision.blockers))
            kinds = {blocker.kind for blocker in decision.blockers}
            if not books.memory.fresh and kinds <= {"memory", "guesses"} and self._sample_may_help():
                self.wants_sample = True
                return held  # nobody passes a request that may well fit
            if found_first or kinds & _OWN_KINDS:
                continue
            if job.parent is None:
                found_first = True
                if queue.first != id:
                    queue.first, queue.first_since = id, now
            self._passing_stopped = self._passing_stopped or self._stop_passing(job, decision.blockers, now)
        if not found_first:
            queue.first = None
        return held

    def _room(self) -> int:
        books = self.books
        return -1 if books.paused or books.slots >= books.policy.max_running else max(books.memory.pool_room, 0)

    def _sample_may_help(self) -> bool:
        memory = self.books.memory
        return not self.books.running or memory.host_room < memory.pool_room

    def _stop_passing(self, first: Job, blockers: list[Blocker], now: float) -> Blocker | None:
        """After a while, passing stops whenever what the passers hold would let the first in line start."""
        since = first.queued if first.parent is not None else self.books.queue.first_since
        if now - since < self.books.policy.passing:
            return None
        passers = [job for job in self.books.running.values() if (job.granted or 0) > since]
        held = dict.fromkeys(MEMORY_KINDS, sum(job.claim for job in passers)) | {
            "slots": len(passers),
            "disk": sum(claim.size for job in passers for claim in job.disks),
            "inodes": sum(claim.inodes for job in passers for claim in job.disks),
        }
        short = [(b.needed or 0) - (b.available or 0) - held[b.kind] for b in blockers if b.kind in held]
        if not short or max(short) > 0:
            return None
        message = f"execution {first.id} has been first in line for {format_time(now - since)}, so nothing passes it"
        return Blocker("queue", message, f"execution {first.id} starts")

    def _host_blockers(self, jobs: list[Job], now: float) -> list[Blocker]:
        books = self.books
        found = self.gate.blockers(jobs[0].queued, now, idle=not books.running) if self.gate.closed else []
        if len(jobs) > (free := books.policy.max_running - books.slots):
            message = f"{books.slots} jobs are running, and max_running is {books.policy.max_running}"
            found.append(Blocker("slots", message, "a running job ends", len(jobs), free))
        if books.paused:
            message = f"{len(books.paused)} job(s) are paused for memory, such as execution {next(iter(books.paused))}"
            found.append(Blocker("paused", message, "they get their room"))
        return found

    def _guess(self, job: Job) -> int:
        """An elastic job is sized anew at each look, so it learns from siblings that finish while it waits."""
        keys = self.books.keys.get(job.id) or keys_of(job)
        memory = self.books.memory
        size, job.known, typical = self.books.sizes.estimate(keys, job.least, self.books.policy)
        job.guess = size
        job.expected = self.books.sizes.expectation(job, keys, self.books.policy)
        if typical < size and (size > memory.room or memory.guess_blockers(size, job.expected)):
            size = typical  # room is short, and one large relative says little about this job
        return size

    def _alone(self, job: Job) -> bool:
        """Nothing runs that this request could usefully wait for."""
        if job.parent is None:
            return not self.books.running
        siblings = self.books.children.get(job.parent, {}).values()
        return all(each.state is State.WAITING or each.leftover for each in siblings)

    def _grant(self, jobs: list[Job], decision: Decision, now: float) -> None:
        books, memory, borrowed = self.books, self.books.memory, decision.borrowed
        figures = (
            f"with {format_size(memory.available)} available, {format_size(memory.promised)} promised and "
            f"{format_size(memory.claimed)} of the {format_size(books.policy.pool)} pool claimed"
        )
        books.queue.served(jobs[0])
        self.gate.went_through(now)
        for job, size in zip(jobs, decision.sizes, strict=True):
            kind = "fixed" if not job.elastic else "elastic, learned" if job.known else "elastic, a guess"
            if part := min(borrowed, size):
                loans.borrow(books, job, part)
                borrowed -= part
                kind += f", {format_size(part)} borrowed"
            job.reserved = job.guess = size
            job.granted = job.grew = now
            job.preparing = bool(job.disks or job.workspaces or job.request.scratch or job.request.worktree)
            books.move(job, State.RESERVED, f"reserved {format_size(size)} ({kind}) {figures}", now)
