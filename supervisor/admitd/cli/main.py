"""The `admit` program."""

from __future__ import annotations

import gc
import os
import sys

from admitd.cli import terminal
from admitd.cli.parse import HelpWanted, parse
from admitd.core.errors import AdmitError, InvalidRequest
from admitd.cpython import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn


def _dispatch(words: list[str]) -> int:
    if words == ["--version"]:
        from admitd import __version__

        print(f"admit {__version__}")
        return 0
    try:
        arguments = parse(words)
    except HelpWanted as wanted:
        from admitd.cli.help import text

        print(text(wanted.topic), file=sys.stdout if words else sys.stderr)
        return 0 if words else AdmitError.exit_status
    verb = __import__(f"admitd.cli.verbs.{arguments.verb.split()[0]}", fromlist=["main"])
    gc.freeze()
    gc.enable()  # the program's script has turned it off for the imports
    try:
        status: int = verb.main(arguments)
    except InvalidRequest as error:
        from admitd.cli import mismatch

        advice = f". It may be that {mismatch.ADVICE}" if error.parameter and mismatch.daemon_differs() else ""
        raise InvalidRequest(arguments.explain(error) + advice) from None
    except KeyError:  # a reply may lack a field
        from admitd.cli import mismatch

        if mismatch.daemon_differs():
            raise AdmitError(mismatch.ADVICE) from None
        raise
    return status


def main() -> NoReturn:
    run_to_exit(lambda: _dispatch(sys.argv[1:]))


def run_to_exit(program: Callable[[], int]) -> NoReturn:
    """A negative status is a signal to die by. The interpreter's own shutdown is left out, for speed."""
    try:
        status = program()
        if sys.stdout:
            sys.stdout.flush()
    except AdmitError as error:
        terminal.say(error.message)
        status = error.exit_status
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except OSError as error:
        terminal.say(f"{error.strerror or error}{f': {os.fsdecode(error.filename)}' if error.filename else ''}")
        status = AdmitError.exit_status
    terminal.end_waiting()
    if status < 0:
        _die_by(-status)
    os._exit(status)


def _die_by(number: int) -> NoReturn:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core is the one that is wanted
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    os._exit(128 + number)
