"""admit reserve"""

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments, UsageError
from admitd.client import request
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    if arguments.operands:
        arguments.options["path"] = arguments.operands[0]
    wanted, token, count = arguments.wants(), request.token(), arguments.get("count")
    if "path" not in wanted:
        wanted |= request.about_folder(request.current_folder())
    on_update = None if arguments.get("quiet") else terminal.show_waiting
    if count is None:
        reply = drive(calls.link().call("Admit", wanted | {"token": token}, on_update))
        executions = [reply["execution"]]
        if reply["joined"] and on_update:
            terminal.say(f"execution {executions[0]['id']} has this key, and is {executions[0]['state']}")
    elif 1 <= count <= 1024:
        group = {"requests": [wanted | {"token": f"{token}.{index}"} for index in range(count)]}
        executions = drive(calls.link().call("AdmitGroup", group, on_update))["executions"]
    else:
        raise UsageError("--count must be from 1 to 1024")
    terminal.end_waiting()
    if arguments.get("json"):
        calls.print_json(executions[0] if count is None else executions)
    else:
        print(*(execution["id"] for execution in executions), sep="\n")
    return 0
