"""admit priority"""

from admitd.cli import calls
from admitd.cli.parse import Arguments, UsageError


def main(arguments: Arguments) -> int:
    try:
        priority = int(arguments.operands[1])
    except ValueError:
        raise UsageError(f"{arguments.operands[1]!r} is not a priority; give a number from -1000 to 1000") from None
    return calls.change(arguments, "SetPriority", id=arguments.execution(), priority=priority)
