"""The record of one execution. The ledger stores `Job` as it is, so a change here needs a default or a migration."""

from enum import StrEnum
from typing import Annotated

from msgspec import Struct

from admitd.core.request import Request, doc


class State(StrEnum):
    WAITING = "WAITING"
    RESERVED = "RESERVED"
    ALLOCATED = "ALLOCATED"
    ATTENTION_REQUIRED = "ATTENTION_REQUIRED"
    RELEASED = "RELEASED"
    CANCELLED = "CANCELLED"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    MEMORY_LIMIT = "memory-limit"
    EVICTED = "evicted"
    OOM_KILLED = "oom-killed"
    DEADLINE_EXCEEDED = "deadline-exceeded"
    STOPPED = "stopped"
    REFUSED = "refused"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"


class Happening(StrEnum):
    """What a history entry records. Each has its own MESSAGE_ID in the journal."""

    QUEUED = "queued"
    RESERVED = "reserved"
    ALLOCATED = "allocated"
    ATTENTION = "attention"
    RELEASED = "released"
    CANCELLED = "cancelled"
    TRANSFERRED = "transferred"
    PAUSED = "paused"
    RESUMED = "resumed"
    STOPPING = "stopping"
    REPORTED = "reported"
    STEP = "step"
    REPAIRED = "repaired"


class Event(Struct, frozen=True, gc=False):
    """One entry of an execution's history."""

    time: Annotated[float, doc("Seconds since the epoch.")]
    what: Happening
    state: State
    detail: str


class Blocker(Struct, frozen=True):
    """One reason why a request waits."""

    kind: Annotated[str, doc("pool, memory, guesses, disk, inodes, slots, pressure, paused, queue, after, ...")]
    message: Annotated[str, doc("The reason, with its figures.")]
    remedy: Annotated[str, doc("What would end the wait.")]
    needed: int | None = None
    available: int | None = None


class Holder(Struct, frozen=True, gc=False):
    """A process, told apart from every other that had or will have its pid."""

    boot_id: str
    pid: int
    start_ticks: int


class Owner(Struct, frozen=True, gc=False):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


class Verdict(Struct, frozen=True):
    """Why admitd ended a job. It overrides the job's own exit status."""

    outcome: Outcome
    reason: str
    exit_status: int | None = None


class Evidence(Struct, frozen=True):
    """What a caller presented to recover an execution."""

    holder_digest: str
    outcome: Outcome
    ended: Annotated[float, doc("When the job ended, in seconds since the epoch.")]


class Step(Struct, frozen=True):
    """One entry of the step trail."""

    time: float
    attempt: int
    name: str
    status: Annotated[str, doc("started, succeeded, failed, replayed or blocked.")]


class Ticket(Struct, frozen=True):
    """What a blocked run lacks."""

    id: str
    shortfall: tuple[str, ...]
    repaired: bool = False


class DiskClaim(Struct, omit_defaults=True):
    """Space promised on one filesystem, and how much of it is already written. Paths are wire text."""

    device: int
    mount: str
    path: str  # any path on that filesystem, to read its free space by
    size: int = 0
    inodes: int = 0
    size_credit: int = 0
    inodes_credit: int = 0
    # What each of the job's folders held at its start, once that is measured. Only growth is credit.
    folders: dict[str, tuple[int, int] | None] = {}
    shared: list[str] = []  # folders that another claim has covered too, so that growth there is nobody's
    seen: bool = False


class Job(Struct, kw_only=True, omit_defaults=True):
    id: int
    owner: Owner
    request: Request
    digest: str = ""  # of the command, folder and commit: what a key must match
    boot_id: str = ""
    state: State = State.WAITING
    history: list[Event] = []

    # How it came
    caller: Holder | None = None  # the process whose death ends the job
    detached: bool = False
    spool: str | None = None  # names the file with the environment for running it detached
    group: tuple[int, ...] = ()
    parent: int | None = None
    pending: list[int] = []  # what is left of request.after
    attempt: int = 1
    spent: int = 1  # attempts and repairs
    retries: int = 0
    created: float = 0
    queued: float = 0
    granted: float | None = None
    started: float | None = None
    ended: float | None = None
    ended_unseen: float | None = None  # its real end, if the daemon learned of that only later
    has_run: bool = False

    # Memory
    fixed: int | None = None
    least: int = 0  # an elastic job's smallest size, raised by a retry
    guess: int = 0  # an elastic job's size when it was admitted
    known: bool = False  # the guess came from runs of this very job
    expected: int = 0  # the most that it is likely to need; 0 if there is no telling
    reserved: int = 0
    credit: int = 0
    peak: int = 0
    loans: dict[int, int] = {}  # by ancestor
    plateau: int = 0
    grew: float = 0
    settled: bool = False
    cpu: float = 0
    busy: bool = True
    paused: float | None = None
    paused_for: float = 0
    pauses: int = 0
    spared_until: float = 0
    trace: list[int] = []
    trace_step: float = 0.1

    # Processes
    holders: list[Holder] = []
    members: list[Holder] = []  # descendants that only sampling knows of
    supervised: bool = False  # a keeper will report the exit status
    kept: bool = False  # the first holder is that keeper, and no part of the job
    unit: str | None = None
    cgroup: str | None = None
    enforcement: str | None = None
    gone: bool = False  # proved, but nested executions are still ending
    leftover: bool = False  # processes outlived the command. Its result is final, and a verdict concerns only them

    # The end
    verdict: Verdict | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    signal: int | None = None
    exec_failed: bool = False
    interrupted: bool = False  # by a signal to its foreground caller
    input_spent: bool = False
    notes: list[str] = []
    evidence: Evidence | None = None

    # Disk, steps and capabilities
    disks: list[DiskClaim] = []
    commit: str | None = None
    repository: str | None = None
    prefix: str = ""  # where the caller's folder lies in its checkout
    workspaces: list[int] = []
    worktree: str | None = None
    scratch: str | None = None
    preparing: bool = False  # granted, but its workspaces are not ready
    steps: list[Step] = []
    steps_dropped: int = 0
    granted_needs: tuple[str, ...] = ()
    ticket: Ticket | None = None

    @property
    def claim(self) -> int:
        return max(self.reserved, self.credit)

    @property
    def elastic(self) -> bool:
        return self.fixed is None or self.leftover

    @property
    def reported(self) -> bool:
        return self.exit_code is not None or self.signal is not None

    @property
    def processless(self) -> bool:
        """It only holds disk space for a path."""
        return self.request.path is not None

    @property
    def weightless(self) -> bool:
        """It needs no memory. Space on tmpfs does."""
        return self.processless and self.fixed is None

    @property
    def directory(self) -> str | None:
        """Where its command runs."""
        return f"{self.worktree}/{self.prefix}".rstrip("/") if self.worktree else self.request.cwd


def title(job: Job) -> str:
    return job.request.name or " ".join(job.request.command[:64]) or job.request.path or "(reservation)"
