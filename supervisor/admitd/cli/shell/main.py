"""The `admit-bash` program."""

from __future__ import annotations

import gc
import os
import sys

from admitd.cli import calls, ending, foreground, forking, terminal
from admitd.cli.main import run_to_exit
from admitd.cli.parse import Arguments
from admitd.cli.shell import bash, nesting, settings
from admitd.client import request
from admitd.core.errors import AdmitError, NotAdmitted
from admitd.keeper import process
from admitd.keeper.launch import Launch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from admitd.protocol.link import Json


class AdmittedShell(foreground.Foreground):
    """An agent takes stderr for the command's own, so a wait is shown only on a terminal, where it is erased again."""

    def __init__(self, parameters: Json, command: Launch, inherited: list[int]) -> None:
        arguments = Arguments("run")
        arguments.options["quiet"] = not terminal.is_terminal()
        super().__init__("Admit", parameters, command, inherited, arguments)
        self.on_update = self._updated
        self._max_wait: float = parameters["max_wait"]
        self._blockers: list[Json] = []

    def _updated(self, reply: Json) -> None:
        self._blockers = reply["execution"]["blockers"] or self._blockers
        super()._updated(reply)

    def main(self) -> int:
        try:
            return super().main()
        except NotAdmitted as error:
            from admitd.cli.shell import advice

            terminal.say(advice.waited_in_vain(self._max_wait, self._blockers))
            return error.exit_status

    def conclude(self, execution: Json, *, quiet: bool) -> int:
        if execution["reason"]:
            from admitd.cli.shell import advice

            if line := advice.ended(execution):
                terminal.say(line)
                return ending.exit_status(execution)
        return super().conclude(execution, quiet=False)


def _run() -> int:
    inherited, environment = forking.prepare(), forking.original_environment()
    argv = [bash.find(environment), *map(os.fsencode, sys.argv[1:])]
    invocation = bash.Invocation(argv[1:])
    if invocation.only_informs or nesting.is_nested(environment):
        _become(argv, environment)
    if invocation.is_session:  # as one job it would hold its place for hours, and be paused or evicted whole
        terminal.say("an interactive shell is not admitted; put `admit run --` before each heavy command")
        _become(argv, environment)
    folder = request.current_folder()
    parameters = settings.parameters(environment, folder, invocation.script)
    nesting.announce(environment)
    calls.connect()
    forked = forking.fork_early(command := Launch(argv, environment), parameters)
    parameters |= request.about_command(argv, folder, environment)
    gc.freeze()
    gc.enable()  # the program's script has turned it off for the imports
    shell = AdmittedShell(parameters, command, inherited)
    shell.forked = forked
    return shell.main()


def _become(argv: list[bytes], environment: dict[bytes, bytes]) -> NoReturn:
    process.undo_python()
    os.execve(argv[0], argv, environment)


def _run_or_advise() -> int:
    try:
        return _run()
    except AdmitError as error:
        from admitd.cli.shell import advice

        terminal.say(advice.not_started(error))
        return error.exit_status


def main() -> NoReturn:
    run_to_exit(_run_or_advise)
