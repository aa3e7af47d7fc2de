"""admit run"""

import os

from admitd.cli import calls, forking
from admitd.cli.parse import Arguments
from admitd.client import request
from admitd.keeper.launch import Launch


def main(arguments: Arguments) -> int:
    inherited, parameters = forking.prepare(), arguments.wants()
    command = Launch([os.fsencode(word) for word in arguments.command], forking.original_environment())
    calls.connect()
    forked = forking.fork_early(command, parameters)
    from admitd.cli.foreground import Foreground

    parameters |= request.about_command(command.argv, request.current_folder(), command.environment)
    run = Foreground("Admit", parameters, command, inherited, arguments)
    run.forked = forked
    return run.main()
