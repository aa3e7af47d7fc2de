"""admit stop"""

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments, UsageError, usage


def main(arguments: Arguments) -> int:
    if ("tenant" in arguments.options) == bool(arguments.operands):
        problem = "give ids or --tenant, not both" if arguments.operands else "ID is missing"
        raise UsageError(f"{problem}; {usage('stop')}")
    if arguments.operands:
        return calls.change_each(arguments, "Stop", arguments.executions())
    stopped = calls.call("StopTenant", **arguments.wants())["executions"]
    if arguments.get("json"):
        calls.print_json(stopped)
    elif not stopped:
        terminal.say(f"nothing of your tenant {arguments.get('tenant')!r} is live; see `admit list`")
    return 0
