"""admit pause"""

from admitd.cli import calls
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    return calls.change(arguments, "Pause", id=arguments.execution(), undo=bool(arguments.get("undo")))
