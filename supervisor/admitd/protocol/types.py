"""What the daemon tells its callers. Sizes are bytes, and times are seconds since the epoch."""

from enum import StrEnum
from typing import Annotated

from msgspec import Struct, field

from admitd.core.breaker.scopes import Phase
from admitd.core.job.model import Blocker, Branches, Event, Evidence, Happening, Outcome, State, Step, Ticket
from admitd.core.job.request import doc


class Limits(Struct, omit_defaults=True):
    """The limits that were asked for, besides memory."""

    cpus: float | None = None
    tasks: int | None = None
    io_read: int | None = None
    io_write: int | None = None
    io_weight: int | None = None
    timeout: float | None = None
    deadline: float | None = None


class Execution(Struct, kw_only=True):
    """One request and what became of it. Of another user's, only the state, times and sizes are filled in."""

    id: Annotated[int, doc("Never reused.")]
    state: State
    owner: Annotated[int, doc("A uid.")]
    leftover: Annotated[bool, doc("Its command has ended with a final result, and left processes running.")] = False
    outcome: Outcome | None = None
    exit_code: int | None = None
    signal: int | None = None
    exit_status: Annotated[int | None, doc("What `admit wait` exits with, once that is known.")] = None
    reason: Annotated[str | None, doc("Why admitd refused or stopped it, and what to do.")] = None
    notes: Annotated[list[str], doc("What else its owner should be told.")] = []
    blockers: list[Blocker] = []
    position: Annotated[int | None, doc("Its place in the queue, from 1.")] = None

    name: str | None = None
    tenant: str | None = None
    key: str | None = None
    priority: int = 0
    command: tuple[str, ...] = ()
    title: Annotated[str, doc("The command as it was typed, without a shell or an agent's set-up around it.")] = ""
    cwd: str | None = None
    uses: tuple[str, ...] = ()
    detached: bool = False
    parent: Annotated[int | None, doc("The execution that it was asked for from.")] = None
    attempt: int = 1
    resumable: bool = False

    elastic: bool
    memory_limit: Annotated[int | None, doc("A fixed job's size.")]
    memory_reserved: Annotated[int, doc("Kept after the release.")]
    memory_credit: Annotated[int, doc("The memory of its whole tree at the last sample, without page cache.")]
    memory_peak: int
    memory_trace: Annotated[list[int], doc("Its highest use in each `trace_step` seconds since it started.")] = []
    trace_step: float = 0
    run_time: Annotated[float | None, doc("Seconds that its command has run in this attempt, without pauses.")] = None
    cpu_time: Annotated[float | None, doc("User and system seconds of its whole tree, in this attempt.")] = None
    io_read: Annotated[int | None, doc("Bytes that it read from disks in this attempt.")] = None
    io_written: Annotated[int | None, doc("Bytes that it wrote to disks in this attempt.")] = None
    paused: bool
    suspended: Annotated[bool, doc("It was paused by hand, and stays so until that is undone.")] = False
    pauses: int = 0
    branches: Annotated[Branches | None, doc("Set once a driver, such as make, has run in it.")] = None
    pressure: Annotated[dict[str, float] | None, doc("Its cgroup's PSI `some avg10` for cpu, memory and io.")] = None
    disk_reserved: int
    disk_credit: int
    inodes_reserved: int
    inodes_credit: int
    limits: Limits | None = None
    take: Annotated[dict[str, int], doc("How many of each resource it asked for.")] = {}
    items: Annotated[dict[str, str], doc("Its items of each resource, with commas between them.")] = {}
    variables: Annotated[dict[str, str], doc("What its command's environment must have, to name those items.")] = {}
    lock: Annotated[tuple[str, ...], doc("The locks that it asked for.")] = ()

    backend: Annotated[str, doc("systemd or process.")]
    enforcement: Annotated[str | None, doc("Of its memory, once it is bound: kernel or sampled.")] = None
    unit: str | None = None
    cgroup: str | None = None
    holders: Annotated[list[int], doc("Pids.")] = []
    holder_digest: Annotated[str | None, doc("What Recover must be given.")] = None
    evidence: Evidence | None = None
    workspace: Annotated[str | None, doc("Its worktree, or else its scratch folder.")] = None
    scratch: Annotated[str | None, doc("The folder for TMPDIR.")] = None
    directory: Annotated[str | None, doc("Where its command is to run.")] = None

    created: float
    started: float | None
    ended: float | None
    history: list[Event] = []
    steps: list[Step] = []
    steps_dropped: int = 0
    failed_step: str | None = None
    ticket: Ticket | None = None


class Notice(Struct):
    """One entry of some execution's history, as it happens."""

    id: int
    time: float
    what: Happening
    state: State
    outcome: Outcome | None
    detail: str


class Memory(Struct):
    """The host's memory, as admission sees it."""

    total: Annotated[int, doc("RAM, or the lowest cgroup limit above the jobs.")]
    available: int
    headroom: int
    pool: int
    default: Annotated[int, doc("What an unknown elastic job reserves.")]
    used: Annotated[int, doc("By admitted jobs.")]
    promised: Annotated[int, doc("Reserved and not yet used.")]
    free: Annotated[int, doc("The most that could be granted now.")]
    left_behind: Annotated[int, doc("By ended jobs, mostly as files on tmpfs. It counts against the pool.")] = 0


class LeftBehind(Struct):
    """Memory that an ended job has left in use. Its execution and owner are absent where they are not known."""

    execution: int | None
    owner: int | None
    size: int


class Pressure(Struct):
    """The pressure gate."""

    enabled: bool
    levels: Annotated[dict[str, float], doc("Percent of the last seconds spent stalled; empty without PSI.")]
    closed: Annotated[list[str], doc("The resources that hold the gate closed.")]


class Counts(Struct):
    """Live executions. `running` includes the paused ones."""

    waiting: int
    reserved: int
    running: int
    paused: int
    attention: int
    leftover: Annotated[int, doc("Their commands have ended, so they are not among `running`.")] = 0


class LedgerHealth(Struct):
    """The database."""

    path: str
    size: int
    schema: int
    error: Annotated[str | None, doc("Why the last commit failed, until one succeeds.")]


class Problem(Struct, frozen=True):
    """Something about the host that keeps admitd from doing all that it can."""

    message: str
    fix: str


class Resource(Struct):
    """Something that the config declares for jobs to take."""

    name: str
    count: int
    taken: Annotated[int, doc("It can be above `count` after a reload has lowered that.")]


class Quota(Struct):
    """The most memory that each user, and each tenant of a user, may hold."""

    user: int | None = None
    tenant: int | None = None
    held: Annotated[int, doc("By the caller's jobs.")] = 0


class Totals(Struct):
    """What the executions that ended since the daemon started have used."""

    cpu_time: float = 0
    io_read: int = 0
    io_written: int = 0
    waited: float = 0


class Status(Struct, kw_only=True):
    """The daemon and the host at a glance."""

    version: str
    pid: int
    uid: int
    system: Annotated[bool, doc("It is the system daemon.")]
    started: float
    socket: str
    config: str
    backend: str
    enforcement: Annotated[str, doc("Of memory: kernel or sampled.")]
    controllers: Annotated[list[str], doc("The cgroup controllers that jobs get.")]
    problems: list[Problem]
    draining: bool
    max_running: int
    memory: Memory
    left_behind: Annotated[list[LeftBehind], doc("The largest first.")] = []
    resources: list[Resource] = []
    locks: Annotated[int, doc("How many are held, by all users.")] = 0
    quota: Annotated[Quota | None, doc("Absent if there is none.")] = None
    pressure: Pressure
    counts: Counts
    open_scopes: int
    happenings: Annotated[dict[str, int], doc("History entries since the daemon started, by kind.")]
    outcomes: Annotated[dict[str, int], doc("Ended executions since the daemon started, by outcome.")]
    totals: Totals = field(default_factory=Totals)
    ledger: LedgerHealth
    running: Annotated[list[Execution], doc("Those that need attention, then the largest.")]
    waiting: Annotated[list[Execution], doc("The oldest.")]


class Grouping(StrEnum):
    USER = "user"
    TENANT = "tenant"
    NAME = "name"


class Consumer(Struct, kw_only=True):
    """What some executions of one user have used. Another user's are one entry, with only its times and sizes."""

    owner: int
    label: Annotated[str | None, doc("Their tenant, or their name; the title stands in for a missing name.")]
    executions: int
    memory_seconds: Annotated[float, doc("Their memory summed over their time, in byte-seconds.")]
    memory_peak: Annotated[int, doc("That of the largest of them.")]
    run_time: float
    waited: float
    cpu_time: float | None = None
    io_read: int | None = None
    io_written: int | None = None


class Usage(Struct, kw_only=True):
    """Who used what in a period. An execution that began before it counts in proportion."""

    since: Annotated[float, doc("What was asked for, or the first request after that.")]
    until: float
    by: Grouping
    pool: int = 0
    executions: int
    waited: Annotated[float, doc("By all of them together.")]
    memory: Annotated[list[int], doc("The mean use of all jobs, in each of equal steps of the period.")]
    waiting: Annotated[list[float], doc("The mean number of waiting requests, in the same steps.")]
    consumers: Annotated[list[Consumer], doc("The 100 with the most `memory_seconds`, the largest first.")]


class BreakerScope(Struct):
    """One shared thing that has failed lately."""

    name: str
    owner: int | None
    state: Phase
    reason: str
    failures: int
    until: Annotated[float | None, doc("When its cooldown ends.")]
    canary: int | None


class Workspace(Struct):
    """A folder that admitd made for a job."""

    id: int
    kind: Annotated[str, doc("scratch or worktree.")]
    path: str
    owner: int
    execution: Annotated[int, doc("The last one to use it.")]
    state: Annotated[str, doc("creating, in-use, kept or removing.")]
    commit: str | None
    kept: Annotated[list[str], doc("Why it was not removed.")]


class Kept(Struct):
    """What cleanup left alone."""

    what: str
    why: str


class PhaseReport(Struct):
    """One phase of cleanup. In a dry run, `removed` counts what would go."""

    phase: str
    scanned: int = 0
    removed: int = 0
    reclaimed: int = 0
    unknown_size: Annotated[int, doc("Removed things that `reclaimed` leaves out.")] = 0
    kept: list[Kept] = []
