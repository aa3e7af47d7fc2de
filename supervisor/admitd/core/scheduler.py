"""The core's front: the daemon reports what happened, then carries out `take_effects()`."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from random import Random

from msgspec.structs import replace

from admitd.core import endings, lifecycle, loans, timers
from admitd.core.admission import MEMORY_KINDS, Admission
from admitd.core.books import Books
from admitd.core.breaker import Breaker
from admitd.core.disk import KINDS, DiskBudget
from admitd.core.effects import Changed, Effect, Recorded, Relimit
from admitd.core.errors import NeverFits
from admitd.core.guard import Guard, Usage
from admitd.core.lifecycle import BOUND, FINAL, FOR_MEMORY
from admitd.core.model import Blocker, Happening, Holder, Job, Outcome, State, Verdict
from admitd.core.policy import Policy
from admitd.core.pressure import BRIEF
from admitd.core.quantities import format_size, format_time
from admitd.core.request import MAX_ATTEMPTS
from admitd.core.timers import Timers
from admitd.core.turns import WorkspaceTurns

_ROOM = MEMORY_KINDS.union(KINDS)


class Scheduler:
    def __init__(self, policy: Policy, random: Random) -> None:
        self.books = Books(policy)
        self.breaker = Breaker(self.books, random)
        self.disks = DiskBudget(self.books)
        self.turns = WorkspaceTurns(self.books)
        self.books.rules += [self.breaker, self.disks, self.turns]
        self.admission = Admission(self.books)
        self.guard = Guard(self.books)
        self.timers = Timers()
        self._dependents: dict[int, dict[int, Job]] = {}
        self._ended: deque[Job] = deque()
        self.awaited: Counter[int] = Counter()  # by execution: the calls from inside a job that wait for its end

    def configure(self, policy: Policy, now: float) -> None:
        books = self.books
        books.policy = books.memory.policy = policy
        self.refuse_impossible(now)

    def refuse_impossible(self, now: float, among: Iterable[Job] | None = None) -> None:
        """End the waits that began under a more generous policy, or on a larger filesystem."""
        jobs = self.books.jobs.values() if among is None else among
        for job in {job.group or job.id: job for job in jobs if job.state is State.WAITING}.values():
            if job.state is State.WAITING:  # an earlier refusal also ends the jobs that were to run after it
                try:
                    self.check_possible(self.books.group(job))
                except NeverFits as error:
                    self.stop(job, Verdict(Outcome.REFUSED, error.message), now)

    def take_effects(self) -> list[Effect]:
        effects, self.books.effects = self.books.effects, []
        for effect in effects:
            if isinstance(effect, Recorded):
                self._arm(effect.job)
        return effects

    # Requests

    def check_possible(self, jobs: list[Job]) -> None:
        self.admission.check_possible(jobs)
        self.disks.check_possible(jobs)
        self.turns.check_possible(jobs)

    def enqueue(self, jobs: list[Job], now: float) -> None:
        """Queue one new request, or a group that is granted all together or not at all."""
        self.check_possible(jobs)
        # The first member stands for the group in the queue, so those that only hold space for a path come last.
        group = tuple(job.id for job in sorted(jobs, key=lambda job: (job.weightless, job.processless)))
        for job in jobs:
            job.group = group if len(jobs) > 1 else ()
            job.created = job.queued = now
            size = "elastic memory" if job.fixed is None else f"{format_size(job.fixed)} of memory"
            self.books.record(job, Happening.QUEUED, f"asked for {'disk space' if job.processless else size}", now)
            self.adopt(job, now)

    def adopt(self, job: Job, now: float) -> None:
        """Take a live job as the ledger has it."""
        job.credit, job.paused = 0, None
        self.books.enter(job, now)
        for id in job.pending:
            self._dependents.setdefault(id, {})[job.id] = job
        self._arm(job)

    def reopen(self, job: Job, detail: str, now: float) -> None:
        """Queue an execution that has ended once more."""
        self.check_possible([job])
        if job.outcome in FOR_MEMORY:
            endings.double_room(job, self.books.policy.pool)
        job.outcome = None
        endings.reset(job, now)
        job.created, job.group = now, ()
        self.books.effects.append(Recorded(job, lifecycle.move(job, State.WAITING, detail, now), None))
        self.adopt(job, now)

    def requeue(self, job: Job, detail: str, now: float) -> None:
        """Put back a job whose command has not started."""
        loans.repay(self.books, job)
        job.group = ()
        self.books.move(job, State.WAITING, detail, now)
        endings.reset(job, now)

    def detach(self, job: Job, now: float) -> None:
        """Have the daemon start a job that its foreground caller has left before it ran."""
        job.request = replace(job.request, attached=False, token=None, max_wait=None)
        job.detached, detail = True, "its caller went away, and it goes on detached, as it was also submitted"
        if job.state is State.RESERVED:
            self.requeue(job, detail, now)
        else:
            self.books.queue.remove(job)
            self.books.line_up(job)
            self.books.record(job, Happening.QUEUED, detail, now)

    def has_dependents(self, job: Job) -> bool:
        return bool(self._dependents.get(job.id))

    def prepared(self, job: Job, now: float) -> None:
        """Its workspaces are ready, so the time to bind starts now."""
        job.preparing, job.granted = False, now
        self.books.effects.append(Changed(job))
        self._arm(job)

    def bind(self, job: Job, holders: list[Holder], now: float) -> None:
        place = f" in {job.unit}" if job.unit else ""
        detail = f"bound to pid {holders[-1].pid}{place}, enforcement {job.enforcement}"
        self.books.move(job, State.ALLOCATED, detail, now)
        job.holders, job.boot_id = holders, holders[0].boot_id
        job.started = job.grew = now
        job.has_run = True

    # Endings

    def stop(self, job: Job, verdict: Verdict, now: float, *, at_once: bool = False) -> None:
        """Cancel a job that is not bound, or have a bound one stopped. The latter is released only on proof."""
        if job.state in BOUND:
            self.books.condemn(job, verdict, now, at_once=at_once)
        elif job.state not in FINAL:
            self._cancel(job, verdict, now)
            self._settle(now)

    def doubt(self, job: Job, reason: str, now: float) -> None:
        if job.state is State.ALLOCATED:
            self.books.move(job, State.ATTENTION_REQUIRED, reason, now)

    def seen_alive(self, job: Job, now: float) -> None:
        if job.state is State.ATTENTION_REQUIRED:
            self.books.move(job, State.ALLOCATED, "its processes can be seen again", now)

    def leave_behind(self, job: Job, use: int, names: str, now: float) -> None:
        """The command has reported its end, and processes live on that take `use` bytes. Its result is now final."""
        books, unborrowed = self.books, max(job.reserved - sum(job.loans.values()), 0)
        self._conclude(job, now)
        for child in list(books.children.get(job.id, {}).values()):
            books.reparent(child, job.parent)
        books.mark_leftover(job, use, min(use, unborrowed), now)
        books.record(job, Happening.REPORTED, f"{job.outcome}, and left running: {names}", now)
        if job.fixed is not None:
            books.effects.append(Relimit(job))
        self._ended.append(job)
        self._settle(now)

    def release(self, job: Job, now: float) -> None:
        """The job's tree is proved gone, or it never had one. It waits for the nested jobs that must end with it."""
        job.gone = True
        verdict = Verdict(Outcome.STOPPED, f"its parent, execution {job.id}, ended")
        for child in list(self.books.children.get(job.id, {}).values()):
            if child.detached or (child.state in BOUND and not child.verdict and lifecycle.keeps_background(job)):
                self.books.reparent(child, job.parent)
            elif child.state in BOUND:
                self.books.condemn(child, verdict, now)
            elif child.state not in FINAL:
                self._cancel(child, verdict, now)
        if job.id not in self.books.children:
            self._release(job, now)
        self._settle(now)

    def report(self, job: Job, exit_code: int | None, signal: int | None, now: float) -> None:
        """Take the command's exit status. It may come after the release; the first report stands."""
        if job.reported or job.evidence or job.started is None or (exit_code is None and signal is None):
            return
        job.exit_code, job.signal = (None, signal) if signal else (exit_code, None)
        if job.state is State.RELEASED:
            job.outcome = lifecycle.outcome_of(job)
            self.books.record(job, Happening.REPORTED, endings.summary(job), now)
            self.breaker.judge(job, now)
        else:
            self.books.effects.append(Changed(job))

    def _cancel(self, job: Job, verdict: Verdict, now: float) -> None:
        for member in self.books.group(job) if job.state is State.WAITING else [job]:
            member.verdict, member.outcome = verdict, verdict.outcome
            loans.repay(self.books, member)
            for id in member.pending:
                self._dependents.get(id, {}).pop(member.id, None)
            self.books.move(member, State.CANCELLED, f"{verdict.outcome}: {verdict.reason}", now)
            self._ended.append(member)

    def _conclude(self, job: Job, now: float) -> None:
        """Fix the attempt's outcome, and learn from it."""
        books, gate = self.books, self.admission.gate
        outcome = job.outcome = lifecycle.outcome_of(job)
        loans.repay(books, job)
        has_size = job.peak or (outcome is Outcome.SUCCEEDED and not job.processless)  # too brief to sample is small
        if has_size and not job.exec_failed:
            complete = outcome is Outcome.SUCCEEDED or (outcome is Outcome.UNKNOWN and not job.supervised)
            keys = books.keys[job.id]
            if outcome in FOR_MEMORY and job.peak > 0.9 * books.policy.pool:
                keys = keys._replace(family=())  # or one runaway would make its relatives wait for an empty pool
            books.effects += books.sizes.learn(keys, job.peak, complete=complete)
        if gate.closed and job.started is not None:
            others = (other for other in books.running.values() if other is not job)
            working = sum(other.busy and now - (other.started or now) > BRIEF for other in others)
            gate.make_way(now - job.started, working / books.policy.cores, books.waiting)

    def _release(self, job: Job, now: float) -> None:
        books = self.books
        if not job.leftover:
            self._conclude(job, now)
        retry = self._may_retry(job)
        if retry and job.input_spent:
            retry = False
            job.notes.append(endings.INPUT_SPENT)
        if retry:
            ended = f"attempt {job.attempt} ended as {job.outcome}, with a peak of {format_size(job.peak)}"
            job.group, job.retries, job.spent = (), job.retries + 1, job.spent + 1
            endings.double_room(job, books.policy.pool)
            detail = f"{ended}; retrying with {format_size(job.fixed or job.least or job.reserved)}"
            books.move(job, State.WAITING, detail, now)
            endings.reset(job, now)
            job.outcome, job.notes = None, [detail]
        else:
            books.move(job, State.RELEASED, endings.summary(job), now)
            self._ended.append(job)

    def _may_retry(self, job: Job) -> bool:
        pool = self.books.policy.pool
        return (
            job.outcome in FOR_MEMORY
            and (job.outcome is not Outcome.MEMORY_LIMIT or (job.fixed or pool) < pool)  # or there is no more to give
            and not job.interrupted
            and job.state is State.ALLOCATED
            and job.supervised
            and (job.detached or job.caller is not None)
            and job.retries < job.request.retry
            and job.spent < MAX_ATTEMPTS
            and not any(ancestor.gone for ancestor in self.books.ancestors(job))
        )

    def _settle(self, now: float) -> None:
        """Pass each end on to the jobs that depend on it. A loop, because `--after` chains can be long."""
        books = self.books
        while self._ended:
            job = self._ended.popleft()
            for waiter in self._dependents.pop(job.id, {}).values():
                if waiter.state is not State.WAITING or job.id not in waiter.pending:
                    continue
                if job.outcome is Outcome.SUCCEEDED:
                    waiter.pending.remove(job.id)
                    books.effects.append(Changed(waiter))
                    books.line_up(waiter)
                else:
                    self._cancel(waiter, endings.failed_dependency(job), now)
            parent = books.running.get(job.parent or 0)
            if parent:
                books.recount(parent)
                if parent.gone and parent.id not in books.children:
                    self._release(parent, now)

    # The host and the clock

    def next_due(self) -> float | None:
        """When `observe` must be called at the latest."""
        dues = self.timers.next(), self.breaker.next_due(), self.turns.due
        return min((due for due in dues if due is not None), default=None)

    def set_left_behind(self, size: int) -> None:
        """Take the memory that ended jobs have left, such as files on tmpfs. It counts against the pool."""
        self.books.memory.left_behind = size

    def schedule(self, available: int, now: float) -> None:
        """Admit what fits without credit."""
        self.books.memory.available = available
        self.admission.run(now)

    def observe(self, samples: Mapping[int, Usage], available: int, now: float) -> None:
        """Take a sample of every running job. Only here is credit fresh, so only here is a request given up on."""
        memory = self.books.memory
        memory.available, memory.fresh = available, True
        self.guard.observe(samples, now)
        self.breaker.tick(now)
        self.turns.due = None
        while self._give_up(self.admission.run(now), now) or self._expire(now):
            pass
        memory.fresh = False

    def _give_up(self, held: list[tuple[Job, list[Blocker]]], now: float) -> bool:
        """End one wait that nothing of ours can end."""
        books = self.books
        short = [(job, blockers) for job, blockers in held if any(b.kind in _ROOM for b in blockers)]
        nested = [(job, blockers) for job, blockers in short if self._holds_up_parent(job)]
        families_only = all(map(books.has_nested, books.running))
        if families_only and not nested and self._refuse_circle(now):
            return True
        if nested and families_only:
            job, blockers = max(nested, key=lambda pair: pair[0].id)
            if now - job.queued >= 1:
                reason = f"every running job waits for a nested one, and this one {endings.reasons(blockers)}"
                # A parent's size holds room against other families only: it lends its own all it can spare.
                advice = "give its parent more memory" if books.slots > 1 else "run it after its parent has ended"
                self.stop(job, Verdict(Outcome.REFUSED, f"{reason}. Ask for less, or {advice}"), now)
                return True
        for job, blockers in short if not books.running else ():
            waited = now - max(job.queued, books.idle_since)
            if not job.detached and job.request.max_wait is None and waited >= books.policy.idle_wait:
                self.stop(job, endings.not_admitted(now - job.queued, blockers), now)
                return True
        return False

    def _holds_up_parent(self, job: Job) -> bool:
        """A detached job can wait for its parent's end, unless the parent is waiting for it."""
        return job.parent is not None and (not job.detached or self.awaited[job.id] > 0)

    def _refuse_circle(self, now: float) -> bool:
        """A nested request can be `--after` work that waits for the room of that request's own family."""
        books, seen = self.books, set[int]()
        waiters = [job for jobs in books.children.values() for job in jobs.values() if job.pending]
        for job in sorted(filter(self._holds_up_parent, waiters), key=lambda job: -job.id):
            ids = list(job.pending) if now - job.queued >= 1 else []
            while ids:
                other = books.jobs.get(id := ids.pop())
                if id in seen or other is None or other.state is not State.WAITING:
                    continue
                seen.add(id)
                ids += other.pending
                blockers = [] if other.pending else self.admission.explain(books.group(other), now).blockers
                if any(blocker.kind in _ROOM or blocker.kind in ("slots", "draining") for blocker in blockers):
                    reason = f"it runs after execution {id}, which cannot start while this request's parent runs"
                    advice = "Ask for it outside its parent"
                    self.stop(job, Verdict(Outcome.REFUSED, f"{reason}: {endings.reasons(blockers)}. {advice}"), now)
                    return True
        return False

    def _expire(self, now: float) -> bool:
        expired = False
        while (id := self.timers.pop_due(now)) is not None:
            job = self.books.jobs.get(id)
            due = min(timers.limits(job, self.books.policy), default=None) if job else None
            if job and due and due[0] <= now:
                self.stop(job, self._out_of_time(job, due[1], now), now)
                expired = True
            elif job:
                self._arm(job)
        return expired

    def _out_of_time(self, job: Job, limit: str, now: float) -> Verdict:
        if limit == "lapse":
            return endings.lapsed(self.books.policy.lapse)
        blockers = self.admission.explain(self.books.group(job), now).blockers if job.state is State.WAITING else []
        if limit == "max_wait":
            return endings.not_admitted(now - job.queued, blockers)
        seconds = job.request.timeout if limit == "timeout" else job.request.deadline
        doing = "stopped" if job.state in BOUND else "not admitted"
        why = f": {endings.reasons(blockers)}" if blockers else ""
        return Verdict(Outcome.DEADLINE_EXCEEDED, f"{doing} at its --{limit} of {format_time(seconds or 0)}{why}")

    def _arm(self, job: Job) -> None:
        due = None if job.state in FINAL else min(timers.limits(job, self.books.policy), default=None)
        self.timers.set(job.id, due[0] if due else None)
