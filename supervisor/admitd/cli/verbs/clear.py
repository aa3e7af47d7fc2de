"""admit clear"""

from admitd.cli import calls
from admitd.cli.parse import Arguments, UsageError


def main(arguments: Arguments) -> int:
    status = {"exit_code": arguments.get("exit-code"), "signal": arguments.get("signal")}
    if None not in status.values():
        raise UsageError("a process exits or is killed: give --exit-code or --signal, not both")
    return calls.change(arguments, "Clear", id=arguments.execution(), **status)
