"""The record of one execution. The ledger stores `Job` as it is, so a change here needs a default or a migration."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Struct, field

from admitd.core.job.request import Request, doc
from admitd.core.readings import Amount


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
    REORDERED = "reordered"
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

    kind: Annotated[str, doc("pool, memory, guesses, disk, inodes, slots, resource, lock, quota, pressure, ...")]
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


class Code(StrEnum):
    """The verdicts that other code acts on. It never reads their words."""

    LAPSED = "lapsed"
    ABANDONED = "abandoned"
    SHUT_DOWN = "shut-down"
    RAN_ON = "ran-on"  # some of its processes could not be stopped


class Verdict(Struct, frozen=True):
    """Why admitd ended a job. It overrides the job's own exit status."""

    outcome: Outcome
    reason: str
    exit_status: int | None = None
    code: Code | None = None


class Placement(NamedTuple):
    """Where a job's processes were put, and how its memory is enforced there."""

    unit: str | None = None
    cgroup: str | None = None
    enforcement: str = "sampled"
    notes: tuple[str, ...] = ()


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

    @property
    def amount(self) -> Amount:
        return Amount(self.size, self.inodes)


class Items(Struct, frozen=True):
    """What a job has of one resource, and the environment variable that tells it so."""

    names: tuple[str, ...]
    variable: str | None = None


class Grant(Struct, kw_only=True, omit_defaults=True, gc=False):
    """What admission has given to one attempt. It is kept after the release, as a record."""

    time: float | None = None  # None while the attempt waits
    reserved: int = 0
    protected: int = 0  # an elastic job that uses no more than this is never killed for another's sake
    loans: dict[int, int] = {}  # memory, by the ancestor that lent it
    items: dict[str, Items] = {}  # by resource
    quotas: dict[str, int] = {}  # the policy's at that time; a lower one does not apply to this attempt
    short_lane: bool = False
    preparing: bool = False  # its workspaces or its keeper are not ready, so it does not lapse

    @property
    def variables(self) -> dict[str, str]:
        return {each.variable: ",".join(each.names) for each in self.items.values() if each.variable}

    def names(self, resource: str) -> tuple[str, ...]:
        return self.items[resource].names if resource in self.items else ()


class Spent(NamedTuple):
    """What attempts have used."""

    seconds: float = 0  # in which the command ran
    waited: float = 0
    memory_seconds: float = 0  # its memory summed over its time, in byte-seconds
    peak: int = 0
    cpu: float = 0
    io_read: int = 0
    io_written: int = 0


class Branches(Struct, kw_only=True, gc=False):
    """The process trees that a job's drivers, such as make, have started."""

    running: int = 0
    held: Annotated[int, doc("Those that are stopped until there is room for them.")] = 0
    holds: Annotated[int, doc("How often one has been held.")] = 0
    killed: Annotated[int, doc("Those of a launcher that could not be made to fit.")] = 0
    largest: Annotated[int, doc("The highest peak of any.")] = 0
    program: Annotated[str, doc("The program that reached it.")] = ""
    serial_peak: Annotated[int, doc("The job's peak if they had run one at a time; 0 if they did.")] = 0


class Attempt(Struct, kw_only=True, omit_defaults=True):
    """One try at running a request. A retry or a resumption replaces it whole."""

    number: int = 1
    queued: float = 0
    started: float | None = None
    ended: float | None = None
    ended_unseen: float | None = None  # its real end, if the daemon learned of that only later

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

    # Measurements
    use: int = 0
    peak: int = 0
    cpu: float = 0
    io_read: int = 0
    io_written: int = 0
    trace: list[int] = []  # the highest use in each `trace_step` seconds
    trace_step: float = 0.1
    paused: float | None = None
    paused_for: float = 0
    branches: Branches | None = None
    suspended: bool = False  # it is paused by hand, so only a person resumes it

    # The end
    verdict: Verdict | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    signal: int | None = None
    exec_failed: bool = False
    interrupted: bool = False  # by a signal to its foreground caller
    input_spent: bool = False
    output_with: Holder | None = None  # the caller that has captured its output, and is yet to pass it on
    output_lost: str | None = None  # why; the attempt is then no success, whatever its exit code
    notes: list[str] = []
    evidence: Evidence | None = None

    @property
    def reported(self) -> bool:
        return self.exit_code is not None or self.signal is not None

    def end_pause(self, now: float) -> None:
        if self.paused is not None:
            self.paused_for += now - self.paused
            self.paused = None

    def ran_for(self, now: float) -> float:
        """Without its pauses."""
        return 0 if self.started is None else (self.paused or now) - self.started - self.paused_for


class Places(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A job's workspaces, and the commit that its worktree is made of. Paths are wire text."""

    commit: str | None = None
    repository: str | None = None
    prefix: str = ""  # where the caller's folder lies in its checkout
    workspaces: tuple[int, ...] = ()
    worktree: str | None = None
    scratch: str | None = None


class Job(Struct, kw_only=True, omit_defaults=True):
    """The stored record of an execution: its request, its latest grant and attempt, and what outlasts attempts."""

    id: int
    owner: Owner
    request: Request
    grant: Grant = field(default_factory=Grant)
    attempt: Attempt = field(default_factory=Attempt)
    digest: str = ""  # of the command, folder and commit: what a key must match
    title: str | None = None  # the command as it was typed, if that is not the whole of it
    boot_id: str = ""
    state: State = State.WAITING
    history: list[Event] = []
    created: float = 0

    # How it came
    caller: Holder | None = None  # the process whose death ends the job
    detached: bool = False
    spool: str | None = None  # names the file with the environment for running it detached
    group: tuple[int, ...] = ()
    parent: int | None = None
    pending: list[int] = []  # what is left of request.after

    # What the request comes to on this host
    fixed: int | None = None
    least: int = 0  # an elastic job's smallest size, raised by a retry
    disks: list[DiskClaim] = []
    places: Places = Places()

    # Over all attempts
    spent: int = 1  # attempts and repairs
    earlier: Spent = Spent()  # by the attempts before this one
    retries: int = 0
    pauses: int = 0
    has_run: bool = False
    steps: list[Step] = []
    steps_dropped: int = 0
    granted_needs: tuple[str, ...] = ()
    ticket: Ticket | None = None

    @property
    def claim(self) -> int:
        return max(self.grant.reserved, self.attempt.use)

    @property
    def elastic(self) -> bool:
        return self.fixed is None or self.attempt.leftover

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
        places = self.places
        return f"{places.worktree}/{places.prefix}".rstrip("/") if places.worktree else self.request.cwd
