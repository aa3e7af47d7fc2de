"""admit why"""

from typing import TYPE_CHECKING

from admitd.cli import calls, ending
from admitd.cli.parse import Arguments
from admitd.core.text import printable

if TYPE_CHECKING:
    from admitd.protocol.link import Json

_SHOWN = 50


def main(arguments: Arguments) -> int:
    if arguments.operands:
        executions, waiting = [calls.call("Show", id=arguments.number())["execution"]], 0
    else:
        status = calls.call("GetStatus", limit=1000 if arguments.get("json") else _SHOWN)["status"]
        held = [each for each in status["running"] if each["paused"] or each["state"] == "ATTENTION_REQUIRED"]
        executions, waiting = held + status["waiting"], status["counts"]["waiting"] - len(status["waiting"])
    if arguments.get("json"):
        calls.print_json(executions[0] if arguments.operands else executions)
        return 0
    for execution in executions:
        print(*map(printable, _explain(execution)), sep="\n  ")
    if waiting or not executions:
        print(f"and {waiting} more wait" if waiting else "nothing waits")
    return 0


def _explain(execution: "Json") -> list[str]:
    subject = f"execution {execution['id']}"
    if execution["state"] == "WAITING":
        place = f", number {execution['position']} in the queue" if execution["position"] else ""
        reasons = [f"{blocker['message']}; until {blocker['remedy']}" for blocker in execution["blockers"]]
        return [f"{subject} waits{place}:", *(reasons or ["it is another user's"])]
    if execution["paused"]:
        detail = [event["detail"] for event in execution["history"] if event["what"] == "paused"][-1:]
        return [f"{subject} is paused until other jobs release memory", *detail]
    stalls = [
        f"it stalls on {name} {level:.0f}% of the time"
        for name, level in (execution["pressure"] or {}).items()
        if level >= 5
    ]
    outcome = f", {execution['outcome']}" if execution["outcome"] else ""
    return [f"{subject} does not wait: it is {execution['state']}{outcome}", *stalls, *ending.remarks(execution)]
