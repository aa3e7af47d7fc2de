"""Turns records of format 1 into those of format 2. It names the fields itself, so later changes leave it alone."""

from typing import Any

import msgspec

_GROUPS = {
    "grant": "granted:time reserved loans preparing",
    "attempt": """attempt:number queued started ended holders members supervised kept unit cgroup
        enforcement gone credit:use peak cpu trace trace_step paused paused_for verdict outcome exit_code
        signal exec_failed interrupted input_spent notes evidence""",
    "places": "commit repository prefix workspaces worktree scratch",
}
_MOVED = {
    field.partition(":")[0]: (group, field.rpartition(":")[2])
    for group, fields in _GROUPS.items()
    for field in fields.split()
}
_POLICY = frozenset({"guess", "known", "expected", "plateau", "grew", "settled", "busy", "spared_until"})
_CODES = {
    "the reservation lapsed": "lapsed",
    "its caller went away": "abandoned",
    "the daemon was shut down": "shut-down",
}


def job(body: bytes) -> bytes:
    """One flat record becomes a job with its grant, attempt and places. The policy's own state is no longer stored."""
    try:
        old = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return body  # the damage is reported when this record is read, and must not lock away the others
    new = {name: value for name, value in old.items() if name not in _MOVED and name not in _POLICY}
    for name in old.keys() & _MOVED.keys():
        group, field = _MOVED[name]
        new.setdefault(group, {})[field] = old[name]
    if old.get("known"):
        new.setdefault("grant", {})["protected"] = old.get("guess", 0)
    if (verdict := old.get("verdict")) and (code := _CODES.get(verdict["reason"].partition(":")[0])):
        verdict["code"] = code
    return msgspec.json.encode(new)


def history(peaks: bytes) -> bytes:
    """Format 1 knew only peaks, so each also stands for its run's mean."""
    runs = [{"peak": peak, "mean": peak + peak // 10} for peak in msgspec.json.decode(peaks)]
    return msgspec.json.encode({"runs": runs, "completed": len(runs), "largest": max(run["peak"] for run in runs)})
