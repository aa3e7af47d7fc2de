"""What a breaker remembers about one shared thing, and which of them a job covers."""

from enum import StrEnum

from msgspec import Struct

from admitd.core.job.model import Job, Owner

HOST = "host"
INSTALLATION = "installation:"
INVOCATION = "invocation:"

ScopeKey = tuple[int | None, str]  # the owner's uid (None for the host), and the name


class Phase(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    PROBING = "probing"
    HALF_OPEN = "half-open"


class Scope(Struct, kw_only=True, omit_defaults=True):
    owner: Owner | None
    name: str
    phase: Phase = Phase.CLOSED
    reason: str = ""
    failures: dict[str, float] = {}  # when each distinct execution failed
    cohort: list[str] = []  # what was in flight at the first failure, if that was two or more
    first_failure: float = 0
    installations: list[str] = []
    cooldown: float = 0
    until: float = 0
    canary: int | None = None  # stays set until that job is proved gone
    canary_since: float = 0
    tried: list[int] = []  # the latest canaries since it last opened: a result may come after the next has begun

    @property
    def key(self) -> ScopeKey:
        return self.owner.uid if self.owner else None, self.name

    @property
    def needs_only_exec(self) -> bool:
        return self.name == HOST or self.name.startswith(INSTALLATION)


def reported_name(job: Job, name: str, *, inside: bool) -> str:
    """What a job says about itself reaches no further than its own retries."""
    return f"{INVOCATION}{job.id}" if inside else name


def covered(job: Job) -> list[ScopeKey]:
    names = [*job.request.uses, f"{INVOCATION}{job.id}"]
    if job.request.program:
        names.append(INSTALLATION + job.request.program)
    return [] if job.processless else [(None, HOST), *((job.owner.uid, name) for name in names)]
