"""What the core asks the daemon to do. An effect never changes once it is made."""

from msgspec import Struct

from admitd.core.breaker.scopes import Scope
from admitd.core.builds.room import Room
from admitd.core.history import History
from admitd.core.job.model import Event, Job, Outcome, Verdict


class Effect(Struct, frozen=True):
    pass


class Recorded(Effect, frozen=True):
    """Store the job, journal the event, and wake whoever waits on the job."""

    job: Job
    event: Event
    outcome: Outcome | None


class Changed(Effect, frozen=True):
    """Store the job. Unless that is `urgent`, it may wait for the next commit."""

    job: Job
    urgent: bool = False


class Stop(Effect, frozen=True):
    job: Job
    at_once: bool


class TimeUp(Effect, frozen=True):
    """Ask for the job's stop with this verdict, unless its command has ended and only the report is still to come."""

    job: Job
    verdict: Verdict


class Pause(Effect, frozen=True):
    job: Job


class PageOut(Effect, frozen=True):
    """Move a paused job's memory to swap."""

    job: Job


class Resume(Effect, frozen=True):
    job: Job


class Hold(Effect, frozen=True):
    """Hold exactly these branches and drivers of the job, and let the others run."""

    job: Job
    pids: frozenset[int]
    room: Room | None = None  # what to keep it in if the daemon ends; None once it is no longer governed


class KillBranch(Effect, frozen=True):
    """Write the line to the branch's stderr, and kill it."""

    job: Job
    pid: int
    line: str


class Relimit(Effect, frozen=True):
    """A loan moved a fixed job's limit to its reservation, or the limit is lifted for the job's leftovers."""

    job: Job


class Learned(Effect, frozen=True):
    """Store a history of runs; without one, forget the key."""

    key: int
    history: History | None


class ScopeChanged(Effect, frozen=True):
    """Store the scope and journal the detail; without a detail the scope is forgotten."""

    scope: Scope
    detail: str | None


class Probe(Effect, frozen=True):
    scope: Scope
