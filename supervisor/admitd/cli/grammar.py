"""Every verb and option of `admit`. The parser, the help, the man page and the completions are all made from this."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Option:
    """`value` names its argument, if it takes one. `bare` is what it means without one, if it may go without."""

    def __init__(
        self,
        name: str,
        value: str | None,
        help: str,
        *,
        short: str | None = None,
        kind: Callable[[str], object] = str,
        repeats: bool = False,
        bare: str | None = None,
    ) -> None:
        self.name, self.value, self.help = name, value, help
        self.short, self.kind, self.repeats, self.bare = short, kind, repeats, bare


class Verb:
    """In `operands`, [X] is optional, X... repeats, and COMMAND... takes all that follows."""

    def __init__(self, operands: str, help: str, *options: Option) -> None:
        self.operands, self.help, self.options = operands, help, options


JSON = Option("json", None, "print JSON")
QUIET = Option("quiet", None, "say nothing unless something goes wrong", short="q")
_NEEDS = Option("needs", "NAME", "a capability that the config must grant you", repeats=True)

# These become the fields of a request.
WANTS = (
    Option(
        "memory",
        "SIZE",
        "reserve and enforce this much, or a share such as 50%; without it, the job is elastic",
        short="m",
    ),
    Option("cpus", "N", "limit CPU time to this many cores", kind=float),
    Option("tasks", "N", "limit the number of processes and threads", kind=int),
    Option("io-read", "SIZE", "limit reading to this much a second, on each disk"),
    Option("io-write", "SIZE", "limit writing to this much a second, on each disk"),
    Option("io-weight", "N", "share of disk time, from 1 to 10000; 100 is normal", kind=int),
    Option("disk", "SIZE", "reserve space on the filesystem of the job's folder"),
    Option("inodes", "N", "reserve this many files and folders on that filesystem", kind=int),
    Option("scratch", None, "give the job a fresh folder as TMPDIR"),
    Option("worktree", "REF", "run in a fresh git worktree of REF, or of HEAD", bare="HEAD"),
    Option("workspace", "ID", "run in a worktree that was kept", kind=int),
    Option("take", "NAME[=N]", "hold one, or N, of a resource that the config declares, such as GPUs", repeats=True),
    Option("lock", "NAME", "run only while no other job of yours holds this lock", repeats=True),
    Option("max-wait", "TIME", "give up with status 75 after waiting this long; 0 never waits"),
    Option("timeout", "TIME", "stop the job with status 124 after it has run this long"),
    Option("deadline", "TIME", "end with status 124 after this long, waiting and running together"),
    Option("priority", "N", "higher goes first among your own requests", kind=int),
    Option("tenant", "NAME", "a label for a group of your jobs; such groups take fair turns"),
    Option("name", "NAME", "a name to use in place of the id; jobs of one name share a learned size"),
    Option("key", "KEY", "run at most once: a repeat waits for the first run, and gets its exit status"),
    Option("after", "ID", "wait until that execution has succeeded", repeats=True),
    _NEEDS,
    Option("uses", "KIND:NAME", "wait while the breaker for this model, quota or provider is open", repeats=True),
)
RUNS = (
    *WANTS,
    Option("retry", "N", "after a stop for memory, run again with twice the room, up to N times", kind=int),
    Option("launcher", None, "hold what the command starts until it fits, and never pause or evict the command"),
    Option("keep-background", None, "let what the command leaves running live on, whatever the host's default is"),
    Option("no-keep-background", None, "stop what the command leaves running, and say what that was"),
)
_PATH = Option("path", "PATH", "hold --disk and --inodes for this path, with no process")

VERBS = {
    "run": Verb("COMMAND...", "wait until a command fits, and run it in the foreground", *RUNS, QUIET, JSON),
    "submit": Verb("COMMAND...", "queue a detached job, and print its id", *RUNS, QUIET, JSON),
    "batch": Verb(
        "FILE",
        "run each line of a file, or of stdin for -, as a shell command",
        Option("jobs", "N", "run at most N at a time", short="j", kind=int),
        Option("scheduler", "ADDRESS", "spread the jobs over the workers of this Dask scheduler"),
        *RUNS,
        QUIET,
    ),
    "wait": Verb("ID...", "wait for jobs, and exit as the first that failed did", QUIET, JSON),
    "logs": Verb(
        "ID",
        "print a detached job's output",
        Option("follow", None, "go on until the job ends", short="f"),
        Option("tail", "N", "begin with the last N lines", short="n", kind=int),
    ),
    "stop": Verb(
        "[ID...]", "end executions, waiting or running", Option("tenant", "NAME", "all your jobs of this tenant"), JSON
    ),
    "pause": Verb("ID", "pause a running job, which keeps its memory", Option("undo", None, "let it go on"), JSON),
    "priority": Verb("ID N", "change the priority of a request that waits", JSON),
    "status": Verb("", "the host's memory, and what runs and waits", JSON),
    "list": Verb(
        "",
        "the live executions",
        Option("all", None, "those that have ended too", short="a"),
        Option("since", "TIME", "those that have ended since then too, such as 8h or 2030-01-31T22:00"),
        Option("tenant", "NAME", "only this tenant's"),
        Option("name", "NAME", "only those of this name"),
        Option("last", "N", "only the newest N", short="n", kind=int),
        JSON,
    ),
    "usage": Verb(
        "",
        "who used what, the pool over time, and the time spent waiting",
        Option("since", "TIME", "such as 8h or 2030-01-31T22:00; the default is 24h"),
        Option("by", "WHAT", "user, tenant or name; the default is name"),
        JSON,
    ),
    "show": Verb("ID", "all about one execution", JSON),
    "why": Verb("[ID]", "why requests wait, and what would end the wait", JSON),
    "top": Verb("", "a live view"),
    "events": Verb("[ID]", "follow what happens to your executions, or to one until it ends", JSON),
    "trace": Verb(
        "",
        "print your ended commands and their memory over time, for `simulate`",
        Option("since", "TIME", "only those that have ended since then, such as 8h or 2030-01-31T22:00"),
    ),
    "doctor": Verb("", "check the host and the daemon, and say how to fix what is wrong", JSON),
    "metrics": Verb(
        "", "print Prometheus metrics", Option("output", "FILE", "replace this file in one step instead", short="o")
    ),
    "simulate": Verb(
        "FILE",
        "play a trace of jobs, or stdin for -, through admission on a simulated host",
        Option("pool", "SIZE", "the memory that the jobs share"),
        Option("cores", "N", "the host's cores; without this, CPU is not scarce", kind=int),
        Option("passes", "N", "play it N times, keeping what was learned", kind=int),
        JSON,
    ),
    "setup": Verb(
        "",
        "install and enable the user units, so that systemd starts your daemon",
        Option("undo", None, "disable and remove them"),
    ),
    "plan": Verb(
        "[COMMAND...]",
        "say whether a request would fit now; status 75 if it would wait, and 125 if it would never run",
        *WANTS,
        _PATH,
        JSON,
    ),
    "reserve": Verb(
        "[PATH]",
        "wait for room for a process of your own, or for disk space at a path, and print the id",
        *WANTS,
        _PATH,
        Option("count", "N", "reserve N of them together, all or none", kind=int),
        QUIET,
        JSON,
    ),
    "bind": Verb("ID PID", "tie a reservation to a process, which holds it until it ends", JSON),
    "transfer": Verb("ID PID", "let a background descendant hold the reservation too", JSON),
    "clear": Verb(
        "ID",
        "release an execution whose processes are all gone",
        Option("exit-code", "N", "record that it exited with this code", kind=int),
        Option("signal", "N", "record that this signal killed it", kind=int),
        JSON,
    ),
    "cancel": Verb("ID...", "end requests that have no process yet", JSON),
    "recover": Verb(
        "ID",
        "release an execution that needs attention; `admit show` prints the command",
        Option("digest", "SHA256", "the holder's digest"),
        Option("outcome", "OUTCOME", "how it ended: succeeded, failed, stopped or unknown"),
        Option("ended", "WHEN", "when, as an ISO date and time or as seconds since the epoch"),
        JSON,
    ),
    "step": Verb("NAME COMMAND...", "inside a job: run a command unless it has succeeded before", _NEEDS, QUIET),
    "resume": Verb(
        "ID [COMMAND...]",
        "run a stopped or failed job again, without its finished steps",
        Option("detach", None, "run it detached, as submit does", short="d"),
        Option("tenant", "NAME", "refuse unless this is its tenant"),
        QUIET,
        JSON,
    ),
    "repair": Verb(
        "TICKET",
        "grant a blocked job the capabilities that it lacks",
        Option("grant", "NAME", "refuse unless these are exactly what the ticket is for", repeats=True),
        JSON,
    ),
    "breaker list": Verb("", "the shared things that have failed lately", JSON),
    "breaker report": Verb(
        "ID SCOPE",
        "report that something which an execution uses has failed",
        Option("ok", None, "report that it works instead"),
        Option("retry-after", "TIME", "keep the scope open for at least this long"),
        JSON,
    ),
    "breaker reset": Verb(
        "[SCOPE]",
        "close a scope, or all of yours, and clear its history",
        Option("owner", "UID", "for the operator: reset this user's scopes", kind=int),
        JSON,
    ),
    "workspace list": Verb("", "scratch folders and worktrees", JSON),
    "workspace discard": Verb("ID...", "remove kept workspaces, with any unsaved work in them"),
    "gc": Verb("", "clean up now, and report", Option("dry-run", None, "only say what would go", short="n"), JSON),
    "drain": Verb(
        "", "admit nothing new, and wait for running work to end", Option("undo", None, "admit work again"), JSON
    ),
    "shutdown": Verb(
        "", "wait for running work, and end the daemon", Option("cancel", None, "stop all work first"), JSON
    ),
}
