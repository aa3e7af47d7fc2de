"""admit transfer"""

from admitd.cli import calls
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    return calls.change(arguments, "Transfer", id=arguments.number(0), pid=arguments.number(1))
