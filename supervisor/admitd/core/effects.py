"""What the rules ask the daemon to do."""

from msgspec import Struct

from admitd.core.model import Event, Job, Outcome
from admitd.core.scopes import Scope


class Recorded(Struct):
    """Store the job, journal the event, and wake whoever waits on the job."""

    job: Job
    event: Event
    outcome: Outcome | None


class Changed(Struct):
    """Store the job."""

    job: Job


class Stop(Struct):
    job: Job
    at_once: bool


class Pause(Struct):
    job: Job


class Resume(Struct):
    job: Job


class Relimit(Struct):
    """A loan moved a fixed job's limit to `job.reserved`, or the limit is lifted for the job's leftovers."""

    job: Job


class Learned(Struct):
    """Store a size history; an empty one is forgotten."""

    key: int
    peaks: tuple[int, ...]


class ScopeChanged(Struct):
    """Store the scope and journal the detail; without a detail the scope is forgotten."""

    scope: Scope
    detail: str | None


class Probe(Struct):
    scope: Scope


Effect = Recorded | Changed | Stop | Pause | Resume | Relimit | Learned | ScopeChanged | Probe
