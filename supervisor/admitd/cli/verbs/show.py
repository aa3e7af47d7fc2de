"""admit show"""

from admitd.cli import calls
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    calls.print_json(calls.call("Show", id=arguments.number())["execution"])
    return 0
