"""admit clear"""

from admitd.cli import calls
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    status = {"exit_code": arguments.get("exit-code"), "signal": arguments.get("signal")}
    return calls.change(arguments, "Clear", id=arguments.number(), **status)
