"""admit step"""

import os
import sys

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments
from admitd.client import steps
from admitd.keeper.family import Exit
from admitd.protocol.ops import drive


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main(arguments: Arguments) -> int:
    name, argv = arguments.operands[0], [os.fsencode(word) for word in arguments.command]
    # Output that goes where the errors go is a log. Anywhere else, a later command may depend on it.
    is_log = os.isatty(1) or os.path.samestat(os.fstat(1), os.fstat(2))
    try:
        result = drive(
            steps.step(
                calls.link(), name, argv, arguments.get("needs") or (), _write, needs_output=not is_log, target=1
            )
        )
    except OSError as error:
        if error.filename is None:  # not from the exec
            raise
        terminal.say(Exit(0, error=error.errno or 0).complaint(argv[0], None) or str(error))
        return 127 if isinstance(error, FileNotFoundError) else 126
    if result.output_lost:
        then = "so it is left out" if result.replayed else "so it was run again"
        terminal.say(f"step {name} has succeeded before, but its output was too late or too large to keep, {then}")
    elif result.replayed and not arguments.get("quiet"):
        terminal.say(f"step {name} has succeeded before, so it was not run again")
    return result.returncode
