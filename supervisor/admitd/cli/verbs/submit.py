"""admit submit"""

import os

from admitd.cli import calls, terminal
from admitd.cli.forking import original_environment
from admitd.cli.parse import Arguments
from admitd.client import logout, request
from admitd.core.errors import InvalidRequest


def main(arguments: Arguments) -> int:
    environment, argv = original_environment(), [os.fsencode(word) for word in arguments.command]
    if (folder := request.current_folder()) is None:
        raise InvalidRequest("the current folder has been deleted, so a detached job cannot enter it; cd to another")
    parameters = arguments.wants() | request.about_command(argv, folder, environment)
    return detach(arguments, "Submit", **parameters)


def detach(arguments: Arguments, method: str, **parameters: object) -> int:
    inherit = request.inheritance(original_environment())
    reply = calls.call(method, **parameters, inherit=inherit, token=request.token())
    execution = reply["execution"]
    logout.hold_session()
    if not arguments.get("quiet"):
        if reply["joined"]:
            terminal.say(f"execution {execution['id']} has this key, so nothing new was queued")
        for note in execution["notes"]:
            terminal.say(note)
    if arguments.get("json"):
        calls.print_json(execution)
    else:
        print(execution["id"])
    return 0
