"""What admit says on stderr. It is light, for `admit run`."""

from __future__ import annotations

import os
import sys

from admitd.core.text import printable, shorten

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.protocol.link import Json

_shown: list[object] = []  # what the last notice about waiting said, until it is over


def write(text: str) -> None:
    try:
        if sys.stderr:
            sys.stderr.write(text)
            sys.stderr.flush()
    except OSError:
        pass  # a closed stderr must not change the exit status


def is_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def say(message: str) -> None:
    end_waiting()
    write(f"admit: {printable(message)}\n")


def show_waiting(reply: Json) -> None:
    """One line that is kept current on a terminal, and elsewhere a new one when the kind of reason changes."""
    execution = reply.get("execution") or reply["executions"][0]
    blockers = execution["blockers"]
    place = f", number {execution['position']} in the queue" if execution["position"] else ""
    reasons = "; ".join(blocker["message"] for blocker in blockers) or "its workspace is being made"
    line = printable(f"admit: execution {execution['id']} waits{place}: {reasons}")
    kinds = [blocker["kind"] for blocker in blockers]
    if is_terminal():
        write(f"\r\x1b[K{shorten(line, max((os.get_terminal_size(2).columns or 200) - 1, 20))}")
    elif _shown != [kinds]:
        write(f"{line}\n")
    _shown[:] = [kinds]


def end_waiting() -> None:
    if _shown and is_terminal():
        write("\r\x1b[K")
    _shown.clear()
