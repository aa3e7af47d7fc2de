"""admit cancel"""

from admitd.cli import calls
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    return calls.change_each(arguments, "Cancel", arguments.executions())
