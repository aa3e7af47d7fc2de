"""admit repair"""

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.core.text import printable


def main(arguments: Arguments) -> int:
    execution = calls.call("Repair", ticket=arguments.operands[0], grant=arguments.get("grant"))["execution"]
    if arguments.get("json"):
        calls.print_json(execution)
    else:
        id, granted = execution["id"], printable(", ".join(execution["ticket"]["shortfall"]))
        print(f"granted {granted} to execution {id}; its owner goes on with `admit resume {id}`")
    return 0
