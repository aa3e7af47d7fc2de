"""admit drain"""

from admitd.cli import calls
from admitd.cli.parse import Arguments


def main(arguments: Arguments) -> int:
    calls.call("Drain", undo=arguments.get("undo"))
    if arguments.get("json"):
        calls.print_json({"draining": not arguments.get("undo")})
    return 0
