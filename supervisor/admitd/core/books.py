"""The live executions, the indexes over them, and the one place where a job changes state."""

from collections.abc import Hashable
from typing import Protocol

from admitd.core import lifecycle
from admitd.core.effects import Changed, Effect, Recorded, Stop
from admitd.core.lifecycle import FINAL, HOLDING
from admitd.core.memory import MemoryBudget
from admitd.core.model import Blocker, Happening, Job, State, Verdict
from admitd.core.policy import Policy
from admitd.core.queue import Queue, size_class
from admitd.core.sizing import Keys, Sizes, keys_of


class Rule(Protocol):
    """A further condition for admission, such as disk space or a breaker."""

    def shape(self, job: Job) -> Hashable:
        """Equal for jobs that get the same answer."""

    def blockers(self, jobs: list[Job], now: float) -> list[Blocker]: ...

    def hold(self, job: Job, now: float) -> None: ...

    def let_go(self, job: Job, now: float) -> None: ...


class Books:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.memory = MemoryBudget(policy)
        self.queue = Queue()
        self.sizes = Sizes()
        self.rules: list[Rule] = []
        self.effects: list[Effect] = []
        self.jobs: dict[int, Job] = {}
        self.keys: dict[int, Keys] = {}
        self.running: dict[int, Job] = {}  # they hold memory, bound or not
        self.leftovers: dict[int, Job] = {}  # their commands have ended: they hold what they use, and nothing else
        self.paused: dict[int, Job] = {}
        self.children: dict[int, dict[int, Job]] = {}
        self.waiting = 0
        self.slots = 0
        self.idle_since = 0.0
        self.draining = False

    def enter(self, job: Job, now: float) -> None:
        """Take in a new, resumed or adopted job in the state that it has."""
        self.jobs[job.id] = job
        self.keys[job.id] = keys_of(job)
        if job.parent is not None:
            self.children.setdefault(job.parent, {})[job.id] = job
        self._index(job, now)

    def move(self, job: Job, state: State, detail: str, now: float) -> None:
        before = job.state
        event = lifecycle.move(job, state, detail, now)
        self.effects.append(Recorded(job, event, job.outcome))
        if before in HOLDING and state in HOLDING:
            return
        self._unindex(job, before, now)
        if state not in FINAL:
            self._index(job, now)
            return
        job.ended = now if job.leftover else job.ended_unseen or now
        del self.jobs[job.id], self.keys[job.id]
        self._leave_parent(job)

    def mark_leftover(self, job: Job, use: int, reserved: int, now: float) -> None:
        """The job gives up its slot and what it was granted, and is counted at its `use`."""
        self.memory.forget(job)  # while it is still counted as fixed or elastic
        job.leftover = True
        self._stop_running(job, now)
        job.credit, job.reserved = use, reserved
        self._index(job, now)

    def reparent(self, job: Job, parent: int | None) -> None:
        """A nested job outlives its parent. What it had borrowed from that parent becomes its own."""
        job.loans.pop(job.parent or 0, None)
        self._leave_parent(job)
        job.parent = parent
        if parent is not None:
            self.children.setdefault(parent, {})[job.id] = job
        elif job.id in self.running:
            self.slots += 1
        if job.state is State.WAITING:
            self.queue.remove(job)
            self.line_up(job)
        self.effects.append(Changed(job))

    def has_nested(self, id: int) -> bool:
        """Whether the execution has nested jobs that it may be waiting for."""
        return id in self.children and any(not job.leftover for job in self.children[id].values())

    def record(self, job: Job, what: Happening, detail: str, now: float) -> None:
        self.effects.append(Recorded(job, lifecycle.record(job, what, detail, now), job.outcome))

    def condemn(self, job: Job, verdict: Verdict, now: float, *, at_once: bool = False) -> None:
        """Have a bound job stopped. The first verdict stands."""
        if job.verdict is None:
            job.verdict = verdict
            self.record(job, Happening.STOPPING, f"{verdict.outcome}: {verdict.reason}", now)
        self.paused.pop(job.id, None)
        job.paused = None
        self.effects.append(Stop(job, at_once))

    def recount(self, job: Job) -> None:
        """Call after any change to a running job's figures. A job with nested work mostly waits, so it is steady."""
        self.memory.count(job, steady=job.leftover or self.has_nested(job.id))

    def group(self, job: Job) -> list[Job]:
        return [self.jobs[id] for id in job.group if id in self.jobs] if job.group else [job]

    def ancestors(self, job: Job) -> list[Job]:
        found = []
        while job.parent is not None and job.parent in self.running:
            job = self.running[job.parent]
            found.append(job)
        return found

    def line_up(self, job: Job) -> None:
        if job.pending or (job.group and job.group[0] != job.id):
            return
        keys = self.keys[job.id]
        if job.group:
            size: Hashable = job.id
        elif job.fixed is not None:
            size = size_class(job.fixed), job.detached or job.request.max_wait is not None
        elif (estimate := self.sizes.estimate(keys, job.least, self.policy)).known or job.least:
            size = size_class(estimate.size)
        else:
            size = next((key for key in keys.family if key in self.sizes.peaks), None)
        self.queue.add(job, (size, *(rule.shape(job) for rule in self.rules)))

    def _index(self, job: Job, now: float) -> None:
        if job.state is State.WAITING:
            self.waiting += 1
            self.line_up(job)
            return
        if job.leftover:
            self.leftovers[job.id] = job
            self.recount(job)
            return
        for rule in self.rules:
            rule.hold(job, now)
        if not job.weightless:
            self.running[job.id] = job
            self.slots += job.parent is None
            self.recount(job)

    def _unindex(self, job: Job, state: State, now: float) -> None:
        if state is State.WAITING:
            self.waiting -= 1
            self.queue.remove(job)
            return
        if not self.leftovers.pop(job.id, None):
            self._stop_running(job, now)
        self.memory.forget(job)
        self.paused.pop(job.id, None)
        job.paused, job.credit = None, 0

    def _stop_running(self, job: Job, now: float) -> None:
        for rule in self.rules:
            rule.let_go(job, now)
        if self.running.pop(job.id, None):
            self.slots -= job.parent is None
            if not self.running:
                self.idle_since = now

    def _leave_parent(self, job: Job) -> None:
        if job.parent is not None:
            siblings = self.children[job.parent]
            del siblings[job.id]
            if not siblings:
                del self.children[job.parent]
