"""All about one execution, for `show`."""

from collections.abc import Iterator
from datetime import datetime

from admitd.cli.display import charts, words
from admitd.cli.display.layout import Columns, hang
from admitd.core.quantities import format_size, format_time
from admitd.core.text import printable
from admitd.protocol.link import Json

_LABEL = 11
_HEIGHT = 6


def describe(execution: Json, now: float, width: int | None) -> list[str]:
    lines = hang("", f"execution {execution['id']}: {_state(execution, now)}", width)
    for label, text in _facts(execution):
        if text:
            lines += hang(f"  {label:<{_LABEL}}", printable(str(text)), width)
    reasons = [line for each in execution["blockers"] for line in hang("  ", words.blocker(each), width)]
    sections = {
        "memory over time": chart(execution, width),
        "why it is paused" if execution["paused"] else "why it waits": reasons,
        "steps": _steps(execution),
        "history": _history(execution, width),
        "what to do": next_steps(execution, width),
    }
    for name, body in sections.items():
        if body:
            lines += ["", name, *body]
    return lines


def _branches(execution: Json) -> str:
    if not (found := execution.get("branches")):
        return ""
    parts = (
        words.branches(execution),
        found["holds"] and f"{found['holds']} hold(s) in all",
        found["killed"] and f"{found['killed']} killed",
        found["largest"] and f"the largest was {found['program']}, at {format_size(found['largest'])}",
    )
    return "; ".join(filter(None, parts))


def _state(execution: Json, now: float) -> str:
    state, word, age = execution["state"], words.state(execution), words.age(execution, now)
    if state == words.ATTENTION:
        return f"{state}, started {age} ago"
    if execution["leftover"]:
        return f"{word} ({state}): its command {execution['outcome']}, and left processes running"
    if not words.has_ended(execution):
        place = f", number {execution['position']} in the queue" if execution["position"] else ""
        return f"{word} ({state}), {age} so far{place}"
    code, signal = execution["exit_code"], execution["signal"]
    how = f", killed by signal {signal}" if signal else "" if code is None else f", exit code {code}"
    return f"{word} ({state}) after {age}{how}"


def _facts(execution: Json) -> Iterator[tuple[str, object]]:
    yield "reason", execution["reason"]
    yield from (("note", note) for note in execution["notes"])
    yield "name", execution["name"]
    yield "command", words.command(execution)
    yield "folder", execution["directory"] or execution["cwd"]
    yield "owner", words.user(execution["owner"]) + ", detached" * execution["detached"]
    yield from ((name, execution[name]) for name in ("tenant", "key", "priority", "parent"))
    yield "uses", ", ".join(execution["uses"])
    yield "takes", "; ".join(_taken(execution, name) for name in execution["take"])
    yield "locks", ", ".join(execution["lock"])
    yield "attempt", execution["attempt"] > 1 and execution["attempt"]
    yield "memory", words.needs_memory(execution) and _memory(execution)
    if execution.get("cpu_time"):
        yield "cpu time", format_time(execution["cpu_time"])
        yield "disk io", f"{format_size(execution['io_read'])} read, {format_size(execution['io_written'])} written"
    yield "limits", ", ".join(_limit(*pair) for pair in (execution["limits"] or {}).items() if pair[1] is not None)
    if execution["disk_reserved"]:
        yield "disk", f"{format_size(execution['disk_credit'])} written of {format_size(execution['disk_reserved'])}"
    if execution["inodes_reserved"]:
        yield "inodes", f"{execution['inodes_credit']} made of {execution['inodes_reserved']}"
    yield "pressure", words.levels(execution["pressure"] or {})
    yield "stalls on", words.stall(execution) and f"{words.stall(execution)} of the time"
    yield "paused", execution["pauses"] and f"{execution['pauses']} time(s); the history says why"
    yield "branches", _branches(execution)
    yield "unit", execution["unit"]
    yield "holders", ", ".join(f"pid {pid}" for pid in execution["holders"])
    yield "digest", execution["state"] == words.ATTENTION and execution["holder_digest"]
    if evidence := execution["evidence"]:
        yield "recovered", f"as {evidence['outcome']}, ended at {_moment(evidence['ended']):%F %T}"
    yield "workspace", execution["workspace"]
    yield "scratch", execution["scratch"] != execution["workspace"] and execution["scratch"]
    if ticket := execution["ticket"]:
        state = "repaired" if ticket["repaired"] else "open"
        yield "ticket", f"{ticket['id']} for {', '.join(ticket['shortfall'])}, {state}"


def _taken(execution: Json, name: str) -> str:
    items = execution["items"].get(name)
    return f"{execution['take'][name]} of {name}" + (f" ({items})" if items else "")


def _memory(execution: Json) -> str:
    parts = ["elastic" if execution["elastic"] else f"limit {format_size(execution['memory_limit'])}"]
    if execution["memory_reserved"] not in (0, execution["memory_limit"]):
        parts.append(f"{format_size(execution['memory_reserved'])} reserved")
    if execution["started"] is not None:
        if not words.has_ended(execution):
            parts.append(f"{format_size(execution['memory_credit'])} in use")
        parts.append(f"peak {format_size(execution['memory_peak'])}")
    if execution["enforcement"]:
        parts.append("enforced by " + ("the kernel" if execution["enforcement"] == "kernel" else "sampling"))
    return ", ".join(parts)


def _limit(name: str, value: float) -> str:
    if name in ("io_read", "io_write"):
        text = f"{format_size(value)}/s"
    else:
        text = format_time(value) if name in ("timeout", "deadline") else f"{value:.10g}"
    return f"{name.replace('_', '-')} {text}"


def chart(execution: Json, width: int | None) -> list[str]:
    trace = execution["memory_trace"]
    if len(trace) < 2 or not any(trace):
        return []
    top, columns = max(trace), min(max((width or 80) - 10, 12), 100)
    return charts.over_time(
        charts.resample(trace, columns), top, _HEIGHT, format_time(len(trace) * execution["trace_step"])
    )


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time).astimezone()


def _steps(execution: Json) -> list[str]:
    steps, dropped, failed = execution["steps"], execution["steps_dropped"], execution["failed_step"]
    if not steps:
        return []
    rows = [
        [f"{_moment(each['time']):%T}", str(each["attempt"]), each["status"], printable(each["name"])] for each in steps
    ]
    lines = [f"({dropped} earlier entries were dropped)"] if dropped else []
    lines += Columns("TIME", ">ATTEMPT", "STATUS", "STEP").lines(rows, None)
    lines += [f"the step that failed: {printable(failed)}"] if failed else []
    return [f"  {line}" for line in lines]


def _history(execution: Json, width: int | None) -> list[str]:
    lines, day = [], None
    for event in execution["history"]:
        moment = _moment(event["time"])
        if moment.date() != day:
            lines.append(f"  {(day := moment.date())}")
        lines += hang(f"  {moment:%T}  {event['what']:<12}", printable(event["detail"]), width)
    return lines


def last_event(execution: Json, what: str) -> Json | None:
    return next((event for event in reversed(execution["history"]) if event["what"] == what), None)


def recover_command(execution: Json) -> str:
    """The time is when the doubt arose, not now, so that a repeat presents the same evidence."""
    doubt = last_event(execution, "attention")
    ended = _moment(max(doubt["time"] if doubt else 0, execution["started"])).isoformat(timespec="seconds")
    return f"admit recover {execution['id']} --digest {execution['holder_digest']} --outcome unknown --ended {ended}"


def next_steps(execution: Json, width: int | None) -> list[str]:
    """Each command has a line of its own, which is never broken."""
    id, ticket, steps = execution["id"], execution["ticket"], []
    if execution["state"] == words.ATTENTION and execution["holder_digest"]:
        why = printable(doubt["detail"]) if (doubt := last_event(execution, "attention")) else "nothing proves its end"
        advice = "Make sure that its processes are gone, then release it; give the real outcome if you know it"
        steps.append((f"It keeps its reservation, because {why}. {advice}:", recover_command(execution)))
    elif execution.get("suspended"):
        steps.append(("Let it go on:", f"admit pause --undo {id}"))
    elif ticket and not ticket["repaired"]:
        steps.append(("The operator grants what it lacks:", f"admit repair {ticket['id']}"))
        steps.append(("Then its owner goes on:", f"admit resume {id}"))
    elif execution["resumable"] and (ticket or execution["key"] or execution["steps"]):
        steps.append(("Run it again, without its finished steps:", f"admit resume {id}"))
    return [line for text, command in steps for line in (*hang("  ", text, width), f"    {command}")]
