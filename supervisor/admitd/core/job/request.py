"""What a caller can ask for. The descriptions become the comments of the varlink interface."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from admitd.core.errors import InvalidRequest
from admitd.core.quantities import MAX_SECONDS, MAX_SIZE, MIB, format_size
from admitd.core.text import from_wire

MAX_ATTEMPTS = 8
MAX_USES = 3  # with its invocation, its installation and the host, a job covers at most 6 scopes
USES_KINDS = ("model", "quota", "provider")


def doc(text: str) -> Any:
    return Meta(description=text)


Id = Annotated[int, Meta(ge=1, le=1 << 62)]
Size = Annotated[int, Meta(ge=1, le=MAX_SIZE)]
Percent = Annotated[float, Meta(gt=0, le=100)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Priority = Annotated[int, Meta(ge=-1000, le=1000)]
Label = Annotated[str, Meta(min_length=1, max_length=256, pattern="^[^\0]*$")]
Path = Annotated[str, Meta(pattern="^/", max_length=16384)]
Labels = Annotated[tuple[Label, ...], Meta(max_length=32)]
Counts = Annotated[dict[Label, Size], Meta(max_length=32)]


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What an execution needs. Sizes are bytes and times are seconds."""

    memory: Annotated[Size | None, doc("Reserved in full and enforced. Without it the job is elastic.")] = None
    memory_percent: Annotated[Percent | None, doc("The same, as a share of the pool.")] = None
    cpus: Annotated[Annotated[float, Meta(ge=0.01, le=65536)] | None, doc("CPU time limit, in cores.")] = None
    tasks: Annotated[Annotated[int, Meta(ge=1, le=4194304)] | None, doc("Most processes and threads.")] = None
    io_read: Annotated[Size | None, doc("Bytes read a second, on each disk.")] = None
    io_write: Annotated[Size | None, doc("Bytes written a second, on each disk.")] = None
    io_weight: Annotated[Annotated[int, Meta(ge=1, le=10000)] | None, doc("Share of disk time; 100 is normal.")] = None
    disk: Annotated[Size | None, doc("Space on the filesystem of the job's folder.")] = None
    disk_percent: Annotated[Percent | None, doc("The same, as a share of that filesystem.")] = None
    inodes: Annotated[Size | None, doc("Files and folders on that filesystem.")] = None
    path: Annotated[Path | None, doc("Hold `disk` and `inodes` for this path, with no process.")] = None
    scratch: Annotated[bool, doc("Make a fresh folder for TMPDIR.")] = False
    worktree: Annotated[Label | None, doc("Make a fresh git worktree of this ref, from `cwd`'s repository.")] = None
    workspace: Annotated[Id | None, doc("Use the kept worktree with this id again.")] = None
    take: Annotated[Counts, doc("How many of each resource that the config declares.")] = {}
    lock: Annotated[Labels, doc("Of one owner's jobs that name a lock, one runs at a time.")] = ()
    max_wait: Annotated[Seconds | None, doc("Give up after waiting this long; 0 never waits.")] = None
    timeout: Annotated[Seconds | None, doc("Stop the job after it has run this long; pauses do not count.")] = None
    deadline: Annotated[Seconds | None, doc("The same, for waiting and running together.")] = None
    priority: Annotated[Priority, doc("Higher goes first among one owner's requests.")] = 0
    tenant: Annotated[Label | None, doc("An owner's tenants take fair turns.")] = None
    name: Annotated[Label | None, doc("Shown in lists; jobs of one name share a learned size.")] = None
    key: Annotated[Label | None, doc("The request happens at most once per owner, tenant and key.")] = None
    retry: Annotated[int, Meta(ge=0, lt=MAX_ATTEMPTS), doc("Further attempts after a stop for memory.")] = 0
    after: Annotated[tuple[Id, ...], Meta(max_length=10000), doc("Wait until these executions have succeeded.")] = ()
    needs: Annotated[Labels, doc("Capabilities that the config must grant to the caller.")] = ()
    uses: Annotated[Labels, doc("Breaker scopes: model:NAME, quota:NAME or provider:NAME.")] = ()
    keep_background: Annotated[bool | None, doc("Whether processes may outlive the command; see the config.")] = None
    launcher: Annotated[bool, doc("Its children are held, and if need be killed, in place of the job.")] = False
    command: Annotated[tuple[str, ...], doc("A byte that is not UTF-8 is written as U+FFFD and two hex digits.")] = ()
    cwd: Annotated[Path | None, doc("The job's folder.")] = None
    program: Annotated[Label | None, doc("The identity of the program's file, for its breaker scope.")] = None
    reads: Annotated[Labels, doc("The pipes that feed the job, each as DEVICE:INODE. See `writes`.")] = ()
    writes: Annotated[Labels, doc("The pipes that it feeds. Jobs at the two ends of a pipe run together.")] = ()
    token: Annotated[Label | None, doc("A random value that makes this call safe to repeat.")] = None
    attached: Annotated[bool, doc("Cancel the request if the calling process dies before the bind.")] = False


_EXCLUSIVE = (
    ("memory", "memory_percent"),
    ("disk", "disk_percent"),
    ("worktree", "workspace"),
    *(("path", other) for other in ("memory", "memory_percent", "scratch", "worktree", "workspace", "command")),
)


def validate(request: Request) -> None:
    """The checks that the field types cannot express."""
    for first, second in _EXCLUSIVE:
        if getattr(request, first) and getattr(request, second):
            raise InvalidRequest(f"{first} and {second} cannot be combined; give one of them")
    if request.memory is not None and request.memory < MIB:
        raise InvalidRequest(f"memory: no process fits in {format_size(request.memory)}; ask for 1M or more")
    if request.path and not (request.disk or request.disk_percent or request.inodes):
        raise InvalidRequest("path holds space for a folder, so it needs disk or inodes")
    if len(set(request.uses)) > MAX_USES:
        raise InvalidRequest(f"uses: a job can name {MAX_USES} scopes at most")
    for scope in request.uses:
        kind, _, name = scope.partition(":")
        if kind not in USES_KINDS or not name:
            raise InvalidRequest(f"uses: {scope!r} is not a scope; write model:NAME, quota:NAME or provider:NAME")
    check_bytes("command", *request.command)
    check_bytes("cwd", request.cwd or "")
    check_bytes("path", request.path or "")


def check_bytes(field: str, *values: str) -> None:
    try:
        for value in values:
            if "\0" in value:
                from_wire(value)
    except ValueError:
        raise InvalidRequest(f"{field} holds a NUL character, which no program can be given") from None
