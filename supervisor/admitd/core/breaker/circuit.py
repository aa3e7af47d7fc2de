"""When a scope opens, how a canary tests it, and which requests it holds back."""

from collections import deque
from collections.abc import Hashable, Mapping
from random import Random
from typing import NamedTuple

from admitd.core.breaker.scopes import HOST, INSTALLATION, INVOCATION, Phase, Scope, ScopeKey, covered, reported_name
from admitd.core.effects import Probe, ScopeChanged
from admitd.core.errors import InvalidRequest, LimitReached
from admitd.core.job.model import Blocker, Job, Outcome, State
from admitd.core.quantities import format_time
from admitd.core.resources.base import Resource, Shortfall
from admitd.core.scheduling.registry import Registry

_ENDING = (State.RELEASED, State.ALLOCATED)  # the latter for a command that leaves processes running
WINDOW = 120.0
DISTINCT = 3
MAX_COOLDOWN = 900.0
EXEC_PROVED_AFTER = 1.0  # a failed exec is reported at once, so a job that is still running has started well
SLOW_CANARY = 300.0
MAX_SCOPES = 500
_TRIED_KEPT = 16
_FLIGHTS_KEPT = 1024


class Flight(NamedTuple):
    """An execution that has ended. Launchers mostly report afterwards, and a cohort is who was in flight back then."""

    id: int
    scopes: list[ScopeKey]
    granted: float
    ended: float


class Breaker(Resource):
    """It takes part in admission as a resource of which nobody demands an amount."""

    def __init__(self, registry: Registry, random: Random) -> None:
        super().__init__(registry)
        self.random = random
        self.scopes: dict[ScopeKey, Scope] = {}
        self._flights: deque[Flight] = deque(maxlen=_FLIGHTS_KEPT)

    # As a resource

    def demand(self, job: Job) -> Mapping[Hashable, int]:
        return {}

    def shape(self, job: Job) -> Hashable:
        return job.request.program, job.request.uses, job.attempt.number > 1 and job.id

    def shortfalls(self, jobs: list[Job], now: float) -> list[Shortfall]:
        found = []
        for job in jobs:
            for scope in self._covering(job):
                if scope.phase is Phase.CLOSED or (scope.phase is Phase.HALF_OPEN and self._may_try(scope, job)):
                    continue
                if scope.phase is Phase.OPEN:
                    remedy = f"its cooldown ends in {format_time(scope.until - now)} and a canary succeeds"
                elif scope.phase is Phase.PROBING:
                    remedy = "its probe and then a canary succeed"
                else:
                    remedy = _awaited_canary(scope, now)
                message = f"the breaker for {scope.name} is {scope.phase}: {scope.reason}"
                found.append(Shortfall(Blocker("breaker", message, f"{remedy}; or `admit breaker reset`")))
        return found

    def _may_try(self, scope: Scope, job: Job) -> bool:
        """A canary is picked at its grant, so an earlier grant does not do. What it nests is part of it."""
        if scope.canary is None:
            return job.state is State.WAITING
        return any(scope.canary == each.id for each in (job, *self.registry.ancestors(job)))

    def acquire(self, job: Job, now: float) -> None:
        for scope in self._covering(job):
            if scope.phase is Phase.HALF_OPEN and scope.canary is None and job.state is State.RESERVED:
                scope.canary, scope.canary_since = job.id, now
                scope.tried = [*scope.tried[1 - _TRIED_KEPT :], job.id]
                self._changed(scope, f"execution {job.id} goes as the canary")

    def release(self, job: Job, now: float) -> None:
        if job.request.uses and job.grant.time is not None and job.attempt.outcome and job.state in _ENDING:
            self._flights.append(Flight(job.id, covered(job), job.grant.time, now))
        for scope in self._covering(job):
            if scope.canary == job.id:
                scope.canary = None
                self._changed(scope, f"its canary, execution {job.id}, is gone")
        self.judge(job, now)

    # Evidence

    def judge(self, job: Job, now: float) -> None:
        """A canary's result decides. An end that says nothing, such as a stop, makes way for the next canary."""
        for scope in self._covering(job):
            if not _is_on_trial(scope, job) or job.attempt.started is None or job.attempt.exec_failed:
                continue
            if job.attempt.reported if scope.needs_only_exec else job.attempt.outcome is Outcome.SUCCEEDED:
                self._close(scope, f"its canary, execution {job.id}, succeeded")
            elif job.attempt.outcome is Outcome.FAILED and not scope.needs_only_exec:
                self._open(scope, f"its canary, execution {job.id}, failed", now)

    def report(self, job: Job, name: str, now: float, *, inside: bool, ok: bool, retry_after: float) -> None:
        """A launcher's word, or with `inside` the job's own."""
        if name not in job.request.uses:
            uses = ", ".join(job.request.uses) or "nothing"
            raise InvalidRequest(f"execution {job.id} does not use {name}; its --uses named {uses}", job.id)
        name = reported_name(job, name, inside=inside)
        if not ok:
            self._fail(self._scope(job, name, now), job, "had a failure reported", now, retry_after)
        elif (scope := self.scopes.get((job.owner.uid, name))) and _is_on_trial(scope, job):
            self._close(scope, f"its canary, execution {job.id}, was reported as working")

    def exec_failed(self, job: Job, now: float) -> None:
        """The program's file exists and cannot be run. A mistyped command has no file, and so no scope."""
        if job.request.program and self._has_room(job.owner.uid, now):
            self._fail(self._scope(job, INSTALLATION + job.request.program, now), job, "could not be executed", now)

    def manager_failed(self, job: Job, now: float) -> None:
        """The service manager failed for a reason that is none of the caller's making."""
        scope = self.scopes.setdefault((None, HOST), Scope(owner=None, name=HOST))
        self._fail(scope, job, "could not get a unit", now)

    def probed(self, key: ScopeKey, failure: str | None, now: float) -> None:
        scope = self.scopes.get(key)
        if scope and scope.phase is Phase.PROBING:
            if failure:
                self._open(scope, f"its probe {failure}", now)
            else:
                self._half_open(scope, "its probe succeeded")

    def reset(self, scope: Scope) -> None:
        self._close(scope, "it was reset")

    # The clock

    def restore(self, scope: Scope) -> None:
        if scope.phase is Phase.PROBING:
            scope.phase = Phase.OPEN  # the probe ended with the last daemon, and is run again
        self.scopes[scope.key] = scope

    def next_due(self) -> float | None:
        return min((scope.until for scope in self.scopes.values() if scope.phase is Phase.OPEN), default=None)

    def tick(self, now: float) -> None:
        for scope in list(self.scopes.values()):
            if scope.phase is Phase.OPEN and now >= scope.until:
                if scope.name in self.registry.policy.probes:
                    scope.phase = Phase.PROBING
                    self._changed(scope, "its cooldown ended; probing")
                    self.registry.effects.append(Probe(scope))
                else:
                    self._half_open(scope, "its cooldown ended")
            elif scope.needs_only_exec and (job := self.registry.running.get(scope.canary or 0)):
                has_started = job.attempt.started is not None and now - job.attempt.started >= EXEC_PROVED_AFTER
                if has_started and _is_on_trial(scope, job):
                    self._close(scope, f"its canary, execution {job.id}, started")

    def _covering(self, job: Job) -> list[Scope]:
        return [self.scopes[key] for key in covered(job) if key in self.scopes] if self.scopes else []

    def _scope(self, job: Job, name: str, now: float) -> Scope:
        key = job.owner.uid, name
        if key not in self.scopes:
            if not self._has_room(job.owner.uid, now):
                raise LimitReached(f"you have {MAX_SCOPES} failing scopes; clear some with `admit breaker reset`")
            self.scopes[key] = Scope(owner=job.owner, name=name)
        return self.scopes[key]

    def _has_room(self, uid: int, now: float) -> bool:
        """Makes room by forgetting scopes that are closed and quiet, or whose invocation has ended."""
        own = [scope for key, scope in self.scopes.items() if key[0] == uid]
        count = len(own)
        for scope in own if count >= MAX_SCOPES else ():
            ended = scope.name.startswith(INVOCATION) and int(scope.name[len(INVOCATION) :]) not in self.registry.jobs
            quiet = all(now - when > WINDOW for when in scope.failures.values())
            if quiet and scope.canary is None and (scope.phase is Phase.CLOSED or ended):
                del self.scopes[scope.key]
                self.registry.effects.append(ScopeChanged(scope, None))
                count -= 1
        return count < MAX_SCOPES

    def _fail(self, scope: Scope, job: Job, what: str, now: float, retry_after: float = 0) -> None:
        if retry_after:
            scope.until = max(scope.until, now + retry_after)
        if scope.phase is Phase.CLOSED:
            self._count(scope, job, what, now)
        elif _is_on_trial(scope, job):
            self._open(scope, f"its canary, execution {job.id}, {what}", now)
        else:
            if retry_after:
                scope.phase = Phase.OPEN
            self._changed(scope, f"execution {job.id} {what}")

    def _count(self, scope: Scope, job: Job, what: str, now: float) -> None:
        scope.failures = {id: when for id, when in scope.failures.items() if now - when <= WINDOW}
        own = f"{job.id}.{job.attempt.number}" if scope.name.startswith(INVOCATION) else str(job.id)
        failed_at = job.attempt.ended or now
        if not scope.failures:
            scope.installations = []
        if not scope.failures or failed_at < scope.first_failure:
            flying = {own, *(str(id) for id in self._in_flight(scope, failed_at) if id != job.id)}
            scope.first_failure, scope.cohort = failed_at, sorted(flying) if len(flying) >= 2 else []
        scope.failures.setdefault(own, now)
        if job.request.program and job.request.program not in scope.installations:
            scope.installations = [*scope.installations[-1:], job.request.program]
        enough = len(scope.failures) >= DISTINCT or (scope.cohort and scope.failures.keys() >= set(scope.cohort))
        if enough and (scope.name != HOST or len(scope.installations) >= 2):
            self._open(scope, f"{len(scope.failures)} executions {what}", now)
        else:
            self._changed(scope, f"execution {job.id} {what}")

    def _in_flight(self, scope: Scope, when: float) -> list[int]:
        running = self.registry.running.values()
        return [
            *(job.id for job in running if (job.grant.time or 0) < when and scope.key in covered(job)),
            *(past.id for past in self._flights if past.granted < when <= past.ended and scope.key in past.scopes),
        ]

    def _open(self, scope: Scope, reason: str, now: float) -> None:
        base = self.registry.policy.cooldown
        longest = max(MAX_COOLDOWN, base)
        scope.cooldown = min(2 * scope.cooldown or base, longest)
        scope.until = max(scope.until, now + min(scope.cooldown * self.random.uniform(1, 1.1), longest))
        scope.phase, scope.reason, scope.tried = Phase.OPEN, reason, []
        self._changed(scope, f"{reason}; open for {format_time(scope.until - now)}")

    def _half_open(self, scope: Scope, detail: str) -> None:
        scope.phase = Phase.HALF_OPEN
        self._changed(scope, detail)

    def _close(self, scope: Scope, detail: str) -> None:
        """Clears the history, but not a canary that may still be running: no second one starts beside it."""
        scope.phase, scope.reason, scope.tried = Phase.CLOSED, "", []
        scope.failures, scope.cohort, scope.installations = {}, [], []
        scope.cooldown = scope.until = 0
        self._changed(scope, detail)

    def _changed(self, scope: Scope, detail: str) -> None:
        self.registry.effects.append(ScopeChanged(scope, detail))


def _is_on_trial(scope: Scope, job: Job) -> bool:
    return scope.phase is Phase.HALF_OPEN and job.id in scope.tried


def _awaited_canary(scope: Scope, now: float) -> str:
    if scope.canary is None:
        return "a canary succeeds"
    if scope.canary not in scope.tried:
        return f"its last canary, execution {scope.canary}, ends and the next succeeds"
    remedy, age = f"its canary, execution {scope.canary}, succeeds", now - scope.canary_since
    if age >= SLOW_CANARY:
        remedy += f" (after {format_time(age)} of running, `admit stop {scope.canary}` would let another try)"
    return remedy
