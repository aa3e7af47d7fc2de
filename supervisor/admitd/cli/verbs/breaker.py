"""admit breaker list, report and reset"""

import os
import time

from admitd.cli import calls
from admitd.cli.parse import Arguments, UsageError
from admitd.core.quantities import format_time, parse_time
from admitd.core.text import printable


def main(arguments: Arguments) -> int:
    if arguments.verb == "breaker report":
        try:
            retry_after = parse_time(arguments.get("retry-after") or "0")
        except ValueError as error:
            raise UsageError(f"--retry-after: {error}") from None
        report = {"scope": arguments.operands[1], "ok": arguments.get("ok"), "retry_after": retry_after}
        reply = calls.call("ReportScope", id=arguments.execution(), **report)
    elif arguments.verb == "breaker reset":
        reply = calls.call("ResetScope", scope=next(iter(arguments.operands), None), owner=arguments.get("owner"))
    else:
        reply = calls.call("ListScopes")
    if arguments.get("json"):
        calls.print_json(reply["scopes"])
        return 0
    for scope in reply["scopes"]:
        facts = [
            scope["state"]
            + (f" for another {format_time(max(scope['until'] - time.time(), 0))}" if scope["until"] else "")
        ]
        if scope["reason"] or scope["failures"]:
            facts.append(scope["reason"] or f"{scope['failures']} recent failure(s)")
        if scope["canary"]:
            facts.append(f"its canary is execution {scope['canary']}")
        owner = "" if scope["owner"] in (None, os.geteuid()) else f" (uid {scope['owner']})"
        print(printable(f"{scope['name']}{owner}: {'; '.join(facts)}"))
    if not reply["scopes"]:
        print("nothing has failed lately")
    return 0
