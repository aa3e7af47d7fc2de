"""admit wait"""

from admitd.cli import calls, ending
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    ids = arguments.executions()
    for id in ids[1:]:
        calls.call("Wait", id=id, timeout=0)  # a wrong id is told now, not after the others have ended
    executions = [calls.call("Wait", id=id)["execution"] for id in ids]
    statuses = [ending.conclude(execution, quiet=bool(arguments.get("quiet"))) for execution in executions]
    if arguments.get("json"):
        calls.print_json(executions if len(ids) > 1 else executions[0])
    return next((status for status in statuses if status), 0)
