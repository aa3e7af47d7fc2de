"""admit plan"""

import os

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.client import request
from admitd.core.errors import NeverFits, NotAdmitted
from admitd.core.quantities import format_size
from admitd.core.text import printable

_NO_WAIT = {"never": "it would be refused:", "key": "it would not run again:"}


def main(arguments: Arguments) -> int:
    wanted, folder = arguments.wants(), request.current_folder()
    if arguments.command:
        wanted |= request.about_command([os.fsencode(word) for word in arguments.command], folder, os.environb)
    elif "path" not in wanted:
        wanted |= request.about_folder(folder)
    plan = calls.call("Plan", **wanted)
    never = next((_NO_WAIT[each["kind"]] for each in plan["blockers"] if each["kind"] in _NO_WAIT), None)
    if arguments.get("json"):
        calls.print_json(plan)
    elif plan["fits"]:
        print(f"it fits now, and would reserve {format_size(plan['memory'])} of memory")
    else:
        print(never or "it would wait:")
        for blocker in plan["blockers"]:
            print(printable(f"  {blocker['message']}" + ("" if never else f"; until {blocker['remedy']}")))
    return 0 if plan["fits"] else (NeverFits if never else NotAdmitted).exit_status
