"""admit resume"""

import os

from admitd.cli import calls, foreground, forking
from admitd.cli.parse import Arguments
from admitd.cli.verbs.submit import detach
from admitd.core.text import from_wire, to_wire
from admitd.keeper.launch import Launch


def main(arguments: Arguments) -> int:
    given = [to_wire(os.fsencode(word)) for word in arguments.command]
    parameters = arguments.wants() | {"id": arguments.execution(), "command": given}
    if arguments.get("detach"):
        return detach(arguments, "Resume", **parameters)
    inherited = forking.prepare()
    recorded = calls.call("Show", id=parameters["id"])["execution"]
    environment, folder = forking.original_environment(), from_wire(recorded["cwd"]) if recorded["cwd"] else None
    if folder and b"PWD" in environment:
        environment[b"PWD"] = folder
    command = Launch([from_wire(word) for word in recorded["command"]], environment, folder)
    return foreground.Foreground("Resume", parameters, command, inherited, arguments).main()
