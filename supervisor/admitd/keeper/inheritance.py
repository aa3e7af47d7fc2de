"""What a child would inherit from its caller, for jobs that are not that caller's children."""

from __future__ import annotations

import os
import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OOM_SCORE = "/proc/self/oom_score_adj"
_RLIMITS = range(16)
_UNLIMITED = -1  # as the protocol writes it; Python's own RLIM_INFINITY is -1 up to 3.14, and 2**64 - 1 from 3.15


def capture() -> dict[str, Any]:
    with open("/proc/self/status", "rb") as status:  # os.umask can only be read by changing it for all threads
        umask = int(status.read().partition(b"\nUmask:")[2].split(None, 1)[0], 8)
    rlimits = [{"soft": soft, "hard": hard} for soft, hard in map(_get_limits, _RLIMITS)]
    with open(_OOM_SCORE, "rb") as file:
        oom_score_adj = int(file.read())
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    return {"umask": umask, "nice": nice, "oom_score_adj": oom_score_adj, "rlimits": rlimits}


def apply(inherited: dict[str, Any]) -> None:
    """Limits and priority can only be lowered, so each goes as far as it can."""
    os.umask(inherited["umask"])
    if inherited["nice"] > os.getpriority(os.PRIO_PROCESS, 0):
        os.setpriority(os.PRIO_PROCESS, 0, inherited["nice"])
    try:
        with open(_OOM_SCORE, "wb", buffering=0) as file:
            file.write(b"%d" % inherited.get("oom_score_adj", 0))
    except OSError:
        pass  # the kernel lets no process go below the value that a privileged ancestor gave it
    for number, wanted in zip(_RLIMITS, inherited["rlimits"], strict=False):
        most = _get_limits(number)[1]
        hard = _lower(wanted["hard"], most)
        _set_limits(number, _lower(wanted["soft"], hard), hard)


def _get_limits(number: int) -> list[int]:
    return [limit if 0 <= limit < 1 << 63 else _UNLIMITED for limit in resource.getrlimit(number)]


def _set_limits(number: int, *limits: int) -> None:
    soft, hard = (resource.RLIM_INFINITY if limit == _UNLIMITED else limit for limit in limits)
    resource.setrlimit(number, (soft, hard))


def _lower(first: int, second: int) -> int:
    return max(first, second) if min(first, second) < 0 else min(first, second)
