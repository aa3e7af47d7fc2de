"""admit why. The reasons are the scheduler's own; nothing is decided again here."""

from admitd.cli import calls, ending
from admitd.cli.display import layout, words
from admitd.cli.parse import Arguments
from admitd.core.text import printable
from admitd.protocol.link import Json

_SHOWN = 50


def main(arguments: Arguments) -> int:
    width = layout.terminal_width()
    if arguments.operands:
        execution = calls.call("Show", id=arguments.execution())["execution"]
        found, lines = execution, explain(execution, width)
    else:
        status = calls.call("GetStatus", limit=1000)["status"]
        found, lines = _held(status) + status["waiting"], explain_all(status, width)
    if arguments.get("json"):
        calls.print_json(found)
    else:
        layout.emit(lines)
    return 0


def _held(status: Json) -> list[Json]:
    return [
        each for each in status["running"] if each["paused"] or words.held(each) or each["state"] == words.ATTENTION
    ]


def explain_all(status: Json, width: int | None) -> list[str]:
    waiting = words.in_queue_order(status["waiting"])[:_SHOWN]
    lines = [line for each in _held(status) + waiting for line in explain(each, width)]
    if rest := status["counts"]["waiting"] - len(waiting):
        lines.append(f"and {rest} more wait; `admit why ID` explains any of them")
    elif not lines:
        lines.append("nothing waits")
    stalls = map(words.stall_sentence, words.stalling(status["running"])[:5])
    return lines + [line for stall in stalls for line in layout.hang("", stall, width)]


def explain(execution: Json, width: int | None) -> list[str]:
    if execution["state"] == "WAITING":
        verdict = f"waits, number {execution['position']} in the queue" if execution["position"] else "waits"
        reasons = [words.blocker(each) for each in execution["blockers"]]
    elif execution["paused"] and any(each["kind"] == "quota" for each in execution["blockers"]):
        verdict, reasons = "is paused at a quota", [words.blocker(each) for each in execution["blockers"]]
    elif execution.get("suspended") or execution["paused"]:
        verdict, reasons = "is paused", [words.blocker(each) for each in execution["blockers"]]
    elif words.held(execution):
        verdict = f"runs, and its branches are {words.branches(execution)}"
        room = "the memory that the pool can give" if execution["elastic"] else "its memory limit"
        reasons = [f"they do not all fit in {room}; a held one goes on when others end"]
    else:
        outcome = f", {execution['outcome']}" if execution["outcome"] else ""
        verdict = f"does not wait: it is {execution['state']}{outcome}"
        stall = words.stall(execution)
        reasons = [*([f"it stalls on {stall} of the time"] if stall else []), *ending.remarks(execution)]
    lines = layout.hang("", f"{words.subject(execution)} {verdict}", width)
    return lines + [line for reason in reasons for line in layout.hang("  - ", printable(reason), width)]
