"""The methods of io.admitd.Admission, with their parameters and replies. The .varlink file is made from this."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from admitd.core.job.model import Blocker, Outcome
from admitd.core.job.request import Id, Label, Labels, Path, Priority, Request, Seconds, doc
from admitd.core.quantities import MAX_STEP_OUTPUT
from admitd.protocol.types import BreakerScope, Execution, Grouping, Notice, PhaseReport, Status, Usage, Workspace

Pid = Annotated[int, Meta(ge=1, le=4194304)]
ExitCode = Annotated[int, Meta(ge=0, le=255)]
Signal = Annotated[int, Meta(ge=1, le=64)]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
Moment = Annotated[float, Meta(ge=0, le=1e11)]


class Parameters(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Rlimit(Parameters, kw_only=True):
    """A resource limit; -1 is none."""

    soft: Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]
    hard: Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]


class Inheritance(Parameters, kw_only=True):
    """What a detached job takes over from its caller. It is kept in a private file, and only until the job ends."""

    environment: Annotated[list[str], doc("NAME=VALUE, written as `command` is.")] = []
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    nice: Annotated[int, Meta(ge=-20, le=19)] = 0
    oom_score_adj: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    rlimits: Annotated[list[Rlimit], Meta(max_length=32), doc("In the order of the kernel's RLIMIT_ numbers.")] = []


Keeper = Annotated[Pid | None, doc("The parent of `pid`, if that is a subreaper that lasts as long as the tree.")]


class Child(Parameters, kw_only=True):
    """A process that is held before its exec, as for Start."""

    pid: Pid
    keeper: Keeper = None


class Admit(Request, frozen=True, kw_only=True):
    child: Annotated[
        Child | None, doc("With `wait`, the daemon may start this itself. It then returns the execution ALLOCATED.")
    ] = None
    wait: Annotated[bool, doc("With false, a request that does not fit is returned WAITING, and stays queued.")] = True


class Submit(Request, frozen=True, kw_only=True):
    inherit: Inheritance | None = None


class AdmitGroup(Parameters, kw_only=True):
    requests: Annotated[list[Request], Meta(min_length=1, max_length=1024)]
    wait: bool = True


class ById(Parameters, kw_only=True):
    id: Id


class Bind(ById, kw_only=True):
    pid: Pid


class Start(Bind, kw_only=True):
    attempt: int
    keeper: Keeper = None


class Clear(ById, kw_only=True):
    exit_code: ExitCode | None = None
    signal: Signal | None = None

    def __post_init__(self) -> None:
        if self.exit_code is not None and self.signal is not None:
            raise ValueError("field `signal` excludes exit_code: a process ends in one way")


class Finish(Clear, kw_only=True):
    attempt: int
    max_rss: Count = 0
    cpu_time: Annotated[
        Annotated[float, Meta(ge=0, le=1e15)],
        doc("This and the next two are from wait4, so they cover what it waited for."),
    ] = 0
    io_read: Count = 0
    io_written: Count = 0
    exec_failed: bool = False
    interrupted: Annotated[bool, doc("It was asked to end, so a failure counts as `stopped`.")] = False
    input_spent: Annotated[bool, doc("It read input that cannot be given again, so it is not retried.")] = False
    output_pending: Annotated[
        bool, doc("The caller still has its output. If the caller ends before ConfirmOutput, that output is lost.")
    ] = False
    uptime: Annotated[float | None, doc("CLOCK_BOOTTIME at its exit, for a report that had to wait for a daemon.")] = (
        None
    )


class ReportLostOutput(ById, kw_only=True):
    attempt: int
    why: Annotated[Annotated[str, Meta(min_length=1, max_length=8192)], doc("It becomes the execution's `reason`.")]


class ConfirmOutput(Parameters, kw_only=True):
    ids: Annotated[list[Id], Meta(max_length=1000)]


class ListKeys(Parameters, kw_only=True):
    prefix: Label
    tenant: Label | None = None
    after: Annotated[Label | None, doc("The `next` of the page before.")] = None


class Withdraw(Parameters, kw_only=True):
    token: Label


class Wait(ById, kw_only=True):
    timeout: Annotated[Seconds | None, doc("Then return the execution as it is.")] = None


class Logs(ById, kw_only=True):
    offset: Count = 0
    follow: Annotated[bool, doc("Wait for more output, or for the job's end.")] = False
    tail: Annotated[Count | None, doc("In place of `offset`, begin so many lines before the end.")] = None


class List(Parameters, kw_only=True):
    all: Annotated[bool, doc("Include those that have ended.")] = False
    after: Annotated[Count, doc("The `next` of the page before.")] = 0
    since: Annotated[Moment | None, doc("Those that are live, and those that ended at this time or later.")] = None
    owner: Annotated[Count | None, doc("Only this uid's.")] = None
    tenant: Label | None = None
    name: Label | None = None
    last: Annotated[Id | None, doc("Without `after`, begin so many before the end.")] = None


class Find(Parameters, kw_only=True):
    name: Label


class GetUsage(Parameters, kw_only=True):
    since: Annotated[Moment | None, doc("The default is a day ago.")] = None
    by: Grouping = Grouping.NAME


class SetPriority(ById, kw_only=True):
    priority: Priority


class StopTenant(Parameters, kw_only=True):
    tenant: Label


class Pause(ById, kw_only=True):
    undo: bool = False


class GetStatus(Parameters, kw_only=True):
    limit: Annotated[int, Meta(ge=0, le=1000), doc("How many running and waiting executions to include.")] = 20


class Events(Parameters, kw_only=True):
    id: Annotated[Id | None, doc("Only this execution's. The stream ends when it has.")] = None


class Recover(ById, kw_only=True):
    holder_digest: Label
    outcome: Outcome
    ended: float


class Drain(Parameters, kw_only=True):
    undo: bool = False


class Shutdown(Parameters, kw_only=True):
    cancel: bool = False


class Resume(ById, kw_only=True):
    command: Annotated[tuple[str, ...], doc("If given, it must be the recorded one.")] = ()
    tenant: Annotated[Label | None, doc("If given, it must be the recorded one.")] = None
    inherit: Annotated[Inheritance | None, doc("With this the job runs detached.")] = None
    token: Label | None = None
    attached: bool = False


Inputs = Annotated[Label | None, doc("A digest of its environment and input. A name has only one in each attempt.")]


class BeginStep(Parameters, kw_only=True):
    name: Label
    command: tuple[str, ...]
    cwd: Path | None = None
    needs: Labels = ()
    inputs: Inputs = None


class EndStep(Parameters, kw_only=True):
    name: Label
    command: tuple[str, ...]
    cwd: Path | None = None
    inputs: Inputs = None
    succeeded: bool
    output: Annotated[
        Annotated[bytes, Meta(max_length=MAX_STEP_OUTPUT)] | None, doc("Base64. Leave it out if it is over 1 MiB.")
    ] = None


class Repair(Parameters, kw_only=True):
    ticket: Label
    grant: Annotated[Labels | None, doc("If given, it must be exactly the ticket's shortfall.")] = None


class ReportScope(ById, kw_only=True):
    scope: Label
    ok: bool = False
    retry_after: Seconds = 0


class ResetScope(Parameters, kw_only=True):
    scope: Annotated[Annotated[str, Meta(max_length=512)] | None, doc("Without it, all of the caller's.")] = None
    owner: Annotated[Count | None, doc("For the operator: another user's uid.")] = None


class Gc(Parameters, kw_only=True):
    dry_run: bool = False


class Started(Struct):
    id: int
    attempt: int


class Withdrawn(Struct):
    started: Annotated[Started | None, doc("The attempt that still awaits its Finish, if there is one.")] = None


class Nothing(Struct):
    pass


class One(Struct):
    execution: Execution


class Admitted(Struct):
    execution: Execution
    joined: Annotated[bool, doc("An earlier request has this key, and this is its execution: start nothing.")] = False
    child_declined: Annotated[bool, doc("In an update: the daemon will not start `child`, so it can be ended.")] = False


class Many(Struct):
    executions: list[Execution]


class Page(Many):
    next: int | None


class Planned(Struct):
    fits: bool
    memory: Annotated[int, doc("What would be reserved.")]
    blockers: list[Blocker]


class Output(Struct):
    data: Annotated[bytes, doc("Base64.")]
    offset: Annotated[int, doc("Where the next call should go on.")]
    dropped: Annotated[int, doc("Bytes before `data` that the bounded log no longer has.")]
    end: Annotated[bool, doc("There is nothing more, now or (with `follow`) ever.")]
    written: Annotated[int, doc("All that the job has written so far: where a reader that does not follow stops.")] = 0
    lost: Annotated[bool, doc("Some output from the given offset on never reached the log, as on a full disk.")] = False


class StatusReply(Struct):
    status: Status


class Keys(Struct):
    keys: Annotated[dict[str, str], doc("Each with a digest of its command.")]
    next: str | None


class Found(Struct):
    id: int


class UsageReply(Struct):
    usage: Usage


class Notices(Struct):
    events: list[Notice]


class StepAnswer(Struct):
    done: Annotated[bool, doc("It has succeeded before.")]
    output: Annotated[bytes | None, doc("Base64. Absent if it was too large to keep.")] = None
    logged: Annotated[bool, doc("`output` is absent, and the caller's stdout is its detached job's log.")] = False


class Scopes(Struct):
    scopes: list[BreakerScope]


class Workspaces(Struct):
    workspaces: list[Workspace]


class Cleaned(Struct):
    phases: list[PhaseReport]


class Method(NamedTuple):
    parameters: type[Struct]
    reply: type[Struct]
    doc: str


METHODS = {
    "Admit": Method(Admit, Admitted, "Wait until a request fits, and reserve it. With `more`, say why it waits."),
    "AdmitGroup": Method(AdmitGroup, Many, "Reserve several requests, all or none."),
    "Plan": Method(Request, Planned, "Say whether a request would fit now. Nothing is reserved."),
    "Bind": Method(Bind, One, "Make a process the holder of a reservation, with its descendants."),
    "Transfer": Method(Bind, One, "Add a background descendant as a further holder."),
    "Clear": Method(Clear, One, "Release an execution whose processes are all gone, and record its status if given."),
    "Cancel": Method(ById, One, "End a request that is not bound."),
    "Stop": Method(ById, One, "End an execution in any state: SIGTERM, then SIGKILL. Returns when it is gone."),
    "StopTenant": Method(StopTenant, Many, "Stop all live executions of one of the caller's tenants."),
    "SetPriority": Method(SetPriority, One, "Change the priority of a request that waits."),
    "Pause": Method(Pause, One, "Pause a running job until that is undone. It keeps all that it holds."),
    "Recover": Method(Recover, One, "Release an execution that is ATTENTION_REQUIRED, on the caller's evidence."),
    "Start": Method(Start, One, "Bind a child that is held before its exec, for a caller that will call Finish."),
    "Finish": Method(Finish, One, "Report how a started command ended. Returns when its result is final."),
    "ConfirmOutput": Method(ConfirmOutput, Nothing, "Say that output which was pending at Finish has been passed on."),
    "ReportLostOutput": Method(
        ReportLostOutput, One, "Say that a command's output did not reach its reader, so that it counts as failed."
    ),
    "Wake": Method(ById, Nothing, "Let a paused job run for a moment, so that it can handle a signal."),
    "Withdraw": Method(Withdraw, Withdrawn, "Stop whatever the call with this token asked for. Does not wait."),
    "Submit": Method(Submit, Admitted, "Queue a command that the daemon will start, detached."),
    "Wait": Method(Wait, One, "Return when an execution's result is final, or it needs attention."),
    "Logs": Method(Logs, Output, "Read the next piece of a detached job's output."),
    "Show": Method(ById, One, "One execution."),
    "List": Method(List, Page, "A page of executions, oldest first."),
    "Find": Method(Find, Found, "The id of the caller's live execution of this name, or else of the latest."),
    "ListKeys": Method(ListKeys, Keys, "A page of the caller's keys in use that are a given prefix and a number."),
    "GetUsage": Method(GetUsage, UsageReply, "Who used what since a moment, and the pool over that time."),
    "GetStatus": Method(GetStatus, StatusReply, "The daemon and the host at a glance."),
    "Events": Method(Events, Notices, "Follow history as it is committed. Needs `more`. The first reply is empty."),
    "Drain": Method(Drain, Nothing, "Admit only nested requests, and return when running work has ended."),
    "Shutdown": Method(Shutdown, Many, "Drain and exit. Returns the executions that ended meanwhile."),
    "Resume": Method(Resume, Admitted, "Queue an unsettled execution again, and answer as Admit or Submit would."),
    "BeginStep": Method(BeginStep, StepAnswer, "From inside a job: ask whether a step is still to be run."),
    "EndStep": Method(EndStep, Nothing, "From inside a job: record how a step ended."),
    "Repair": Method(Repair, One, "Grant a blocked run what its ticket lacks."),
    "ListScopes": Method(Parameters, Scopes, "The breaker's scopes."),
    "ReportScope": Method(ReportScope, Scopes, "Say that something which an execution uses has failed, or works."),
    "ResetScope": Method(ResetScope, Scopes, "Close scopes and clear their history."),
    "ListWorkspaces": Method(Parameters, Workspaces, "Scratch folders and worktrees."),
    "DiscardWorkspace": Method(ById, Nothing, "Remove a kept workspace, with any unsaved work in it."),
    "Gc": Method(Gc, Cleaned, "Run every phase of cleanup."),
}
