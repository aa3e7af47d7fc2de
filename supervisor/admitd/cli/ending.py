"""How an execution's end becomes a few lines on stderr and an exit status."""

from __future__ import annotations

from admitd.cli.terminal import say
from admitd.core.errors import AdmitError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.protocol.link import Json


def remarks(execution: Json, *, quiet: bool = False) -> list[str]:
    id, outcome = execution["id"], execution["outcome"]
    found = [] if quiet else list(execution["notes"])
    if execution["state"] == "ATTENTION_REQUIRED":
        found.append(f"the end of execution {id} cannot be proved; see `admit show {id}`")
    elif execution["reason"]:
        found.append(f"execution {id}: {execution['reason']}")
    elif outcome == "unknown":
        found.append(f"execution {id} has ended, but nothing recorded how")
    if execution["resumable"] and outcome != "blocked" and (execution["key"] or execution["steps"]) and not quiet:
        step = f" in step {execution['failed_step']}" if execution["failed_step"] else ""
        room = ", with twice the room" if outcome in ("memory-limit", "evicted") else ""
        found.append(f"it ended{step}; `admit resume {id}` goes on from there{room}")
    return found


def conclude(execution: Json, *, quiet: bool = False) -> int:
    for remark in remarks(execution, quiet=quiet):
        say(remark)
    return exit_status(execution)


def exit_status(execution: Json) -> int:
    """Negative for a signal that is to be passed on."""
    status: int | None = execution["exit_status"]
    if status is None:
        return AdmitError.exit_status
    signal: int | None = execution["signal"]
    ours = execution["reason"] and status in (124, 137)
    return -signal if signal and status == 128 + signal and not ours else status
