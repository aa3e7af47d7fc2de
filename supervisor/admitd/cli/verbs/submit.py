"""admit submit"""

import os
import stat

from admitd.cli import calls, terminal
from admitd.cli.forking import original_environment
from admitd.cli.parse import Arguments
from admitd.client import logout, request
from admitd.core.errors import InvalidRequest

_INPUT_DROPPED = "a detached job does not get this input; redirect inside the job, as in sh -c 'COMMAND <FILE'"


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
        if _is_given_input():
            terminal.say(_INPUT_DROPPED)
    if arguments.get("json"):
        calls.print_json(execution)
    else:
        print(execution["id"])
    return 0


def _is_given_input() -> bool:
    """Whether stdin has data that is meant for this command, and not for a loop or a script around it."""
    try:
        found = os.fstat(0)
        if stat.S_ISREG(found.st_mode):
            return found.st_size > 0 and os.lseek(0, 0, os.SEEK_CUR) == 0
        if stat.S_ISFIFO(found.st_mode) and os.readlink(f"/proc/{os.getppid()}/fd/0") != os.readlink("/proc/self/fd/0"):
            from admitd.client.input import queued

            return queued(0) > 0
    except OSError:
        pass
    return False
