"""What every view says about an execution. All that a user wrote comes out printable."""

from __future__ import annotations

import pwd
import time

from admitd.cli.display.layout import clip
from admitd.core.quantities import format_size, format_time
from admitd.core.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.protocol.link import Json

STALLING = 5  # percent of the time; below this, PSI is the noise of any busy host
ATTENTION = "ATTENTION_REQUIRED"
_STATES = {"ALLOCATED": "running", ATTENTION: "attention"}
_BARE = frozenset("@%+=:,./-_")
_users: dict[int, str] = {}


def user(uid: int) -> str:
    if uid not in _users:
        try:
            _users[uid] = printable(pwd.getpwuid(uid).pw_name)
        except KeyError:
            _users[uid] = str(uid)
    return _users[uid]


def is_foreign(execution: Json) -> bool:
    """Another user's, of which the daemon gives only the sizes."""
    return execution["limits"] is None


def has_ended(execution: Json) -> bool:
    return execution["state"] in ("RELEASED", "CANCELLED")


def is_for_path(execution: Json) -> bool:
    """It only holds disk space, at the path that is given as its folder."""
    return bool(execution["cwd"]) and not execution["directory"] and not execution["command"]


def needs_memory(execution: Json) -> bool:
    """Space for a path does only on tmpfs."""
    return not (is_for_path(execution) and execution["elastic"])


def command(execution: Json) -> str:
    """Quoted as for a shell, without shlex and its import of `re`."""

    def quote(word: str) -> str:
        bare = word and all(each.isalnum() or each in _BARE for each in word)
        return word if bare else "'" + word.replace("'", "'\\''") + "'"

    return printable(" ".join(map(quote, execution["command"])))


def title(execution: Json) -> str:
    if is_foreign(execution):
        return "(another user's)"
    if execution["name"]:
        return printable(execution["name"])
    if is_for_path(execution):
        return f"(disk space for {printable(execution['cwd'])})"
    return printable(execution.get("title") or "") or command(execution) or "(reservation)"


def subject(execution: Json) -> str:
    """For the start of a sentence."""
    if is_foreign(execution):
        return f"execution {execution['id']} of {user(execution['owner'])}"
    named = execution["name"] or execution["command"]
    return f"execution {execution['id']}" + (f" ({clip(title(execution), 32)})" if named else "")


def state(execution: Json) -> str:
    """One word: the outcome, once there is one."""
    if has_ended(execution) and execution["outcome"]:
        return str(execution["outcome"])
    if execution["leftover"] and execution["state"] != ATTENTION and not execution["paused"]:
        return "leftover"
    return "paused" if execution["paused"] else _STATES.get(execution["state"], execution["state"].lower())


def held(execution: Json) -> int:
    return int((execution.get("branches") or {}).get("held", 0))


def branches(execution: Json) -> str:
    found = execution.get("branches")
    return f"{found['running']} running, {found['held']} held" if found and found["running"] + found["held"] else ""


def used(execution: Json) -> str:
    """Now, or at its peak once it has ended."""
    if execution["started"] is None:
        return "-"
    return format_size(execution["memory_peak" if has_ended(execution) else "memory_credit"])


def size(execution: Json) -> str:
    """What it holds or asks for. A ~ marks an elastic size."""
    if not needs_memory(execution):
        return "-"
    if execution["state"] == "WAITING" or not execution["memory_reserved"]:
        return "~" if execution["elastic"] else format_size(execution["memory_limit"])
    return ("~" if execution["elastic"] else "") + format_size(execution["memory_reserved"])


def age(execution: Json, now: float) -> str:
    """How long it has run, or else waited."""
    seconds = (execution["ended"] or now) - (execution["started"] or execution["created"])
    return format_time(seconds if execution["ended"] else int(seconds))


def start(execution: Json, now: float) -> str:
    """The time of day, with the date unless that is today."""
    if execution["started"] is None:
        return "-"
    moment = time.localtime(execution["started"])
    return time.strftime("%H:%M:%S" if moment[:3] == time.localtime(now)[:3] else "%m-%dT%H:%M", moment)


def levels(pressure: dict[str, float], least: float = 0) -> str:
    return ", ".join(f"{name} {level:.0f}%" for name, level in pressure.items() if level >= least)


def stall(execution: Json) -> str:
    """What it stalls on, if anything, such as `io 40%`."""
    return levels(execution["pressure"] or {}, STALLING)


def stalling(executions: list[Json]) -> list[Json]:
    """The worst first."""
    return sorted(filter(stall, executions), key=lambda each: -max(each["pressure"].values()))


def left_behind(status: Json) -> str | None:
    """The memory that ended jobs have left, and the largest of its sources."""
    if not (sources := status.get("left_behind")):
        return None
    named = [
        f"{format_size(each['size'])} by execution {each['execution']} of {user(each['owner'])}"
        for each in sources
        if each["execution"]
    ]
    whose = f" ({', '.join(named[:3])})" if named else ""
    total = format_size(status["memory"]["left_behind"])
    return f"ended jobs left {total} in tmpfs files{whose}, which counts against the pool until they are removed"


def stall_sentence(execution: Json) -> str:
    return f"{subject(execution)} stalls on {stall(execution)} of the time"


def reason(execution: Json) -> str:
    return printable("; ".join(blocker["message"] for blocker in execution["blockers"]))


def blocker(each: Json) -> str:
    return printable(f"{each['message']}; it waits until {each['remedy']}")


def in_queue_order(executions: list[Json]) -> list[Json]:
    return sorted(executions, key=lambda each: (each["position"] or float("inf"), each["id"]))
