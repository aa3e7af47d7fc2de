"""The host at a glance, for `status` and `top`, and the rows of `list`."""

from __future__ import annotations

from admitd.cli.display import charts, words
from admitd.cli.display.layout import Columns, clip, flow, hang
from admitd.core.quantities import format_size, format_time
from admitd.core.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from admitd.protocol.link import Json

_ROOMY = 120  # columns from which a reason fits beside its request
_TITLE = 28


def heading(status: Json, now: float) -> list[str]:
    return [
        f"admitd {status['version']}",
        "system daemon" if status["system"] else "private daemon",
        f"{status['backend']} backend",
        "kernel limits" if status["enforcement"] == "kernel" else "sampled limits",
        f"up {format_time(int(now - status['started']))}",
    ]


def shares(memory: Json) -> list[tuple[str, int, str]]:
    """The glyph, size and legend of each part of the bar. Other programs can eat into the headroom."""
    left = min(memory["headroom"], max(memory["available"] - memory["promised"], 0))
    whole = "" if left == memory["headroom"] else f" of {format_size(memory['headroom'])}"
    glyphs = {"used": charts.USED, "promised": charts.PROMISED, "free": charts.FREE}
    parts = [(glyph, memory[name], f"{name} {format_size(memory[name])}") for name, glyph in glyphs.items()]
    return [*parts, (charts.HEADROOM, left, f"headroom {format_size(left)}{whole}")]


def bar(memory: Json, width: int) -> str:
    parts = shares(memory)
    counts = charts.apportion([size for _, size, _ in parts], width)
    return "".join(glyph * count for (glyph, _, _), count in zip(parts, counts, strict=True))


def legend(memory: Json, width: int | None) -> list[str]:
    pool = f"pool {format_size(memory['pool'])}"
    host = f"host {format_size(memory['available'])} available of {format_size(memory['total'])}"
    return flow([*(f"{glyph} {text}" for glyph, _, text in shares(memory)), f"{pool}, {host}"], width, "   ")


def gate(pressure: Json) -> str:
    if not pressure["levels"]:
        return "gate off: the kernel gives no PSI"
    closed = f"CLOSED by {' and '.join(pressure['closed'])}" if pressure["closed"] else "open"
    return f"gate {closed if pressure['enabled'] else 'off in the config'}: {words.levels(pressure['levels'])}"


def counts(status: Json) -> str:
    each = status["counts"]
    rare = {"of them paused": each["paused"], "reserved": each["reserved"], "in need of attention": each["attention"]}
    rare["leftover"] = each["leftover"]
    middle = [f"{count} {name}" for name, count in rare.items() if count]
    return ", ".join([f"{each['running']} running", *middle, f"{each['waiting']} waiting"])


def sharing(status: Json) -> dict[str, str]:
    """By label, for a host that has resources, locks or quotas."""
    taken = [f"{each['name']} {each['taken']} of {each['count']}" for each in status["resources"]]
    taken += [f"{status['locks']} lock(s)"] if status["locks"] else []
    found = {"taken": ", ".join(taken)} if taken else {}
    if quota := status["quota"]:
        limits = [f"{format_size(quota[kind])} for each {kind}" for kind in ("user", "tenant") if quota[kind]]
        found["quota"] = f"{', '.join(limits)}; you hold {format_size(quota['held'])}"
    return found


def holding(status: Json) -> int:
    return sum(status["counts"][name] for name in ("running", "reserved", "attention", "leftover"))


def alerts(status: Json) -> list[str]:
    found = []
    if status["ledger"]["error"]:
        found.append(f"the ledger cannot be written: {status['ledger']['error']}")
    if status["draining"]:
        found.append("draining: nothing new starts until `admit drain --undo`")
    if doubtful := [each["id"] for each in status["running"] if each["state"] == words.ATTENTION]:
        found.append(f"the end of execution {doubtful[0]} cannot be proved; see `admit show {doubtful[0]}`")
    if status["open_scopes"]:
        found.append(f"{status['open_scopes']} breaker scope(s) are open; see `admit breaker list`")
    found += [f"{problem['message']}; see `admit doctor`" for problem in status["problems"]]
    found += filter(None, [words.left_behind(status)])
    found += map(words.stall_sentence, words.stalling(status["running"])[:1])
    return [printable(each) for each in found]


def running_table(executions: list[Json], now: float, width: int | None) -> list[str]:
    """A heading, and a line for each. A narrow terminal loses the least needed columns first."""
    room = width or _ROOMY
    gauge = 24 if room >= _ROOMY else 8
    columns: list[tuple[str, int, Callable[[Json], str]]] = [
        (">ID", 0, lambda each: str(each["id"])),
        ("STATE", 0, words.state),
        ("USER", 100, lambda each: clip(words.user(each["owner"]), 12)),
        (">USED", 0, words.used),
        (">SIZE", 0, words.size),
        ("", 76, lambda each: charts.gauge(each["memory_credit"], each["memory_reserved"], gauge)),
        ("PSI", 60, _worst_pressure),
        (">TIME", 50, lambda each: words.age(each, now)),
        ("JOB", 0, words.title),
    ]
    if any(map(words.branches, executions)):
        columns.insert(-1, ("BRANCHES", 76, lambda each: words.branches(each) or "-"))
    shown = [(name, cell) for name, least, cell in columns if room >= least]
    rows = [[cell(each) for _, cell in shown] for each in executions]
    return Columns(*(name for name, _ in shown)).lines(rows, width)


def _worst_pressure(execution: Json) -> str:
    if not (pressure := execution["pressure"]):
        return "-"
    return words.levels(dict([max(pressure.items(), key=lambda pair: pair[1])]), 0.5) or "0%"


def waiting_table(executions: list[Json], now: float, width: int | None) -> list[list[str]]:
    """A heading, and the lines of each. On a narrow terminal the reason goes below."""
    rows = [
        [
            str(each["id"]),
            str(each["position"] or "-"),
            clip(words.user(each["owner"]), 12),
            words.size(each),
            words.age(each, now),
        ]
        for each in executions
    ]
    headings = (">ID", ">PLACE", "USER", ">SIZE", ">WAITED", "JOB")
    if width is None or width >= _ROOMY:
        for row, each in zip(rows, executions, strict=True):
            row += [clip(words.title(each), _TITLE), words.reason(each)]
        return [[line] for line in Columns(*headings, "REASON").lines(rows, width)]
    for row, each in zip(rows, executions, strict=True):
        row.append(words.title(each))
    top, *lines = Columns(*headings).lines(rows, width)
    reasons = [hang("    ", words.reason(each), width)[:3] if each["blockers"] else [] for each in executions]
    return [[top], *([line, *below] for line, below in zip(lines, reasons, strict=True))]


def more(count: int) -> list[str]:
    return [f"and {count} more; see `admit list`"] if count > 0 else []


def summary(status: Json, now: float, width: int | None) -> list[str]:
    memory, inner = status["memory"], width and width - 10
    lines = [*flow(heading(status, now), width, "  "), "", f"memory    {bar(memory, min(inner or 60, 60))}"]
    lines += [" " * 10 + line for line in legend(memory, inner)]
    lines += [*hang("pressure  ", gate(status["pressure"]), width), *hang("jobs      ", counts(status), width)]
    lines += [line for label, text in sharing(status).items() for line in hang(f"{label:<10}", text, width)]
    lines += [line for alert in alerts(status) for line in hang("!         ", alert, width)]
    if running := status["running"]:
        lines += ["", *running_table(running, now, width), *more(holding(status) - len(running))]
    if waiting := words.in_queue_order(status["waiting"]):
        lines += ["", *(line for entry in waiting_table(waiting, now, width) for line in entry)]
        lines += more(status["counts"]["waiting"] - len(waiting))
    return lines


def list_columns() -> Columns:
    """With room for what later pages are likely to bring."""
    columns = Columns(">ID", "STATE", "USER", "TENANT", ">USED", ">SIZE", ">START", ">TIME", ">EXIT", "JOB")
    columns.lines([["00000", "succeeded", "", "", "00.0M", "~00.0M", "00:00:00", "00m00s", "", ""]], None)
    return columns


def list_row(execution: Json, now: float) -> list[str]:
    status = execution["exit_status"]
    return [
        str(execution["id"]),
        words.state(execution),
        words.user(execution["owner"]),
        clip(printable(execution["tenant"] or "-"), 16),
        words.used(execution),
        words.size(execution),
        words.start(execution, now),
        words.age(execution, now),
        "-" if status is None else str(status),
        words.title(execution),
    ]
