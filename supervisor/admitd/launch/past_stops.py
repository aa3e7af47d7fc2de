"""Which scopes were stopped while no daemon listened. Only the journal knows that once a scope has ended."""

import json
import subprocess
from collections.abc import Iterable

_ANSWER_WITHIN = 5.0


def stopped(manager: int, scopes: Iterable[str]) -> list[str]:
    """`manager` is a pid. This blocks, and finds none where the journal cannot be read."""
    field = "UNIT" if manager == 1 else "USER_UNIT"
    # Not --boot: in a container, a hardened service can see another boot id than journald does.
    options = "--quiet", "--output=json", f"--output-fields={field},JOB_TYPE"
    matches = f"_PID={manager}", "JOB_TYPE=start", "JOB_TYPE=stop", *(f"{field}={scope}" for scope in scopes)
    try:
        found = subprocess.run(
            ["journalctl", *options, *matches], stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_WITHIN
        )
        latest = {entry[field]: entry["JOB_TYPE"] for entry in map(json.loads, found.stdout.splitlines())}
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return []
    return [scope for scope, job in latest.items() if job == "stop"]  # one that was made anew has a later start
