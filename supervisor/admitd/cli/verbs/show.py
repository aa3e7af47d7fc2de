"""admit show"""

import time

from admitd.cli import calls
from admitd.cli.display import layout
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    execution = calls.call("Show", id=arguments.execution())["execution"]
    if arguments.get("json"):
        calls.print_json(execution)
    else:
        from admitd.cli.display.detail import describe

        layout.emit(describe(execution, time.time(), layout.terminal_width()))
    return 0
