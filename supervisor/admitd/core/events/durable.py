"""Events about steps, capabilities and the circuit breaker."""

from collections.abc import Collection, Sequence

from admitd.core.breaker.scopes import Scope, ScopeKey
from admitd.core.events import Event
from admitd.core.job import durable
from admitd.core.job.model import Happening, Job, Outcome, Ticket
from admitd.core.scheduling.scheduler import Scheduler


class Stepped(Event, frozen=True):
    job: Job
    name: str
    status: str

    def apply(self, core: Scheduler, now: float) -> None:
        durable.add_step(self.job, self.name, self.status, now)
        core.registry.record(self.job, Happening.STEP, f"{self.name} {self.status}", now)


class Ticketed(Event, frozen=True):
    """The job lacks capabilities, so it is stopped."""

    job: Job
    ticket: Ticket

    def apply(self, core: Scheduler, now: float) -> None:
        job, verdict = self.job, durable.blocked(self.job, self.ticket)
        job.ticket = self.ticket
        core.stop(job, verdict, now)
        if job.attempt.verdict and job.attempt.verdict.outcome is Outcome.BLOCKED:
            job.attempt.verdict = verdict  # it names the latest ticket


class Repaired(Event, frozen=True):
    job: Job
    ticket_id: str
    grant: Collection[str] | None
    uid: int

    def apply(self, core: Scheduler, now: float) -> None:
        ticket = durable.repair(self.job, self.ticket_id, self.grant)
        detail = f"uid {self.uid} granted {', '.join(ticket.shortfall)} on ticket {ticket.id}"
        core.registry.record(self.job, Happening.REPAIRED, detail, now)


class ScopesRestored(Event, frozen=True):
    scopes: Sequence[Scope]

    def apply(self, core: Scheduler, now: float) -> None:
        for scope in self.scopes:
            core.breaker.restore(scope)


class ScopeReported(Event, frozen=True):
    """With `inside`, the report comes from the job itself."""

    job: Job
    name: str
    inside: bool = False
    ok: bool = False
    retry_after: float = 0

    def apply(self, core: Scheduler, now: float) -> None:
        core.breaker.report(self.job, self.name, now, inside=self.inside, ok=self.ok, retry_after=self.retry_after)


class ScopeReset(Event, frozen=True):
    scope: Scope

    def apply(self, core: Scheduler, now: float) -> None:
        core.breaker.reset(self.scope)


class Probed(Event, frozen=True):
    key: ScopeKey
    failure: str | None

    def apply(self, core: Scheduler, now: float) -> None:
        core.breaker.probed(self.key, self.failure, now)


class ManagerFailed(Event, frozen=True):
    """The service manager gave the job no unit, for a reason that is none of the caller's making."""

    job: Job

    def apply(self, core: Scheduler, now: float) -> None:
        core.breaker.manager_failed(self.job, now)
