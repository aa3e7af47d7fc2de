"""admit plan"""

import os

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.client import request
from admitd.core.errors import NeverFits, NotAdmitted
from admitd.core.quantities import format_size
from admitd.core.text import printable


def main(arguments: Arguments) -> int:
    wanted, folder = arguments.wants(), request.current_folder()
    if arguments.command:
        wanted |= request.about_command([os.fsencode(word) for word in arguments.command], folder, os.environb)
    elif "path" not in wanted:
        wanted |= request.about_folder(folder)
    plan = calls.call("Plan", **wanted)
    never = any(blocker["kind"] == "never" for blocker in plan["blockers"])
    if arguments.get("json"):
        calls.print_json(plan)
    elif plan["fits"]:
        print(f"it fits now, and would reserve {format_size(plan['memory'])} of memory")
    else:
        print("it would be refused:" if never else "it would wait:")
        for blocker in plan["blockers"]:
            print(printable(f"  {blocker['message']}" + ("" if never else f"; until {blocker['remedy']}")))
    return 0 if plan["fits"] else (NeverFits if never else NotAdmitted).exit_status
