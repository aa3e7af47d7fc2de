"""admit run"""

import os

from admitd.cli import foreground
from admitd.cli.parse import Arguments
from admitd.client import request
from admitd.keeper.launch import Launch


def main(arguments: Arguments) -> int:
    inherited = foreground.prepare()
    command = Launch([os.fsencode(word) for word in arguments.command], foreground.original_environment())
    parameters = arguments.wants() | request.about_command(command.argv, request.current_folder(), command.environment)
    return foreground.Foreground("Admit", parameters, command, inherited, arguments).main()
