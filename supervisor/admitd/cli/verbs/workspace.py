"""admit workspace list, and discard"""

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.core.text import printable


def main(arguments: Arguments) -> int:
    if arguments.verb == "workspace discard":
        return calls.change_each(arguments, "DiscardWorkspace", arguments.numbers())
    workspaces = calls.call("ListWorkspaces")["workspaces"]
    if arguments.get("json"):
        calls.print_json(workspaces)
        return 0
    for each in workspaces:
        print(
            printable(
                f"{each['id']}: {each['kind']} of execution {each['execution']}, {each['state']}, at {each['path']}"
            )
        )
        for reason in each["kept"]:
            print(printable(f"  {reason}"))
    if not workspaces:
        print("there are no workspaces")
    return 0
