"""admit status"""

import time

from admitd.cli import calls
from admitd.cli.display import layout, overview
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    if arguments.get("json"):
        calls.print_json(calls.call("GetStatus")["status"])
    else:
        layout.emit(overview.summary(calls.call("GetStatus", limit=10)["status"], time.time(), layout.terminal_width()))
    return 0
