"""The line for a command that was not started or was killed.

Its reader is an agent, which can change or repeat the command, or ask its user. It cannot pass options to admit, so the
daemon's own advice is of no use to it.
"""

from __future__ import annotations

from admitd.core.errors import AdmitError, Cancelled, InvalidRequest, LimitReached, ShuttingDown
from admitd.core.quantities import format_size, format_time
from admitd.protocol.link import Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.protocol.link import Json

_ASK_FIRST = "Unless you stopped it yourself, ask the user before you run it again"
_SMALLER = "fewer parallel jobs or a smaller part of the work"
_PARTLY_DONE = "It may have done part of its work"


def waited_in_vain(max_wait: float, blockers: list[Json]) -> str:
    waited = f" for {format_time(max_wait)}" if max_wait else ""
    reasons = f" ({'; '.join(blocker['message'] for blocker in blockers)})" if blockers else ""
    return (
        f"the command was not started, because this shared host had no room for it{waited}{reasons}. "
        "The command is not at fault: run it again unchanged, and tell the user if this keeps happening"
    )


def not_started(error: AdmitError) -> str:
    if isinstance(error, LimitReached | ShuttingDown):
        step = "Run it again in a minute"
    elif isinstance(error, Cancelled):
        step = _ASK_FIRST
    elif isinstance(error, InvalidRequest | Unreachable):
        step = "No command can start until the user mends this, so show them this line"
    else:
        step = "Try once more, and if that fails too, show this line to the user"
    return f"the command was not started. {step}. The cause: {error.message}"


def ended(execution: Json) -> str | None:
    """None unless the command was killed."""
    peak, record = format_size(execution["memory_peak"]), f"(`admit show {execution['id']}` has the record)"
    match execution["outcome"]:
        case "memory-limit":
            return (
                f"the command was killed at {peak} of memory, which is more than this host allows it {record}. "
                f"{_PARTLY_DONE}. It would be killed again, so run it with {_SMALLER}"
            )
        case "evicted" | "oom-killed":
            return (
                f"the command was killed at {peak} of memory, because this shared host ran out {record}. "
                f"{_PARTLY_DONE}. Run it again, and if it is killed twice, use {_SMALLER}"
            )
        case "stopped" if execution["reason"]:
            return f"the command was ended from outside: {execution['reason']} {record}. {_PARTLY_DONE}. {_ASK_FIRST}"
    return None
