"""What a child would inherit from its caller, for jobs that are not that caller's children."""

from __future__ import annotations

import os
import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RLIMITS = range(16)


def capture() -> dict[str, Any]:
    with open("/proc/self/status", "rb") as status:  # os.umask can only be read by changing it for all threads
        umask = int(status.read().partition(b"\nUmask:")[2].split(None, 1)[0], 8)
    rlimits = [{"soft": soft, "hard": hard} for soft, hard in map(resource.getrlimit, _RLIMITS)]
    return {"umask": umask, "nice": os.getpriority(os.PRIO_PROCESS, 0), "rlimits": rlimits}


def apply(inherited: dict[str, Any]) -> None:
    """Limits and priority can only be lowered, so each goes as far as it can."""
    os.umask(inherited["umask"])
    if inherited["nice"] > os.getpriority(os.PRIO_PROCESS, 0):
        os.setpriority(os.PRIO_PROCESS, 0, inherited["nice"])
    for number, wanted in zip(_RLIMITS, inherited["rlimits"], strict=False):
        most = resource.getrlimit(number)[1]
        hard = _lower(wanted["hard"], most)
        resource.setrlimit(number, (_lower(wanted["soft"], hard), hard))


def _lower(first: int, second: int) -> int:
    return max(first, second) if min(first, second) < 0 else min(first, second)
