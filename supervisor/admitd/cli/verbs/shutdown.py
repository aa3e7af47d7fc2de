"""admit shutdown"""

from contextlib import suppress

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments
from admitd.client.finder import Finder, NoDaemon
from admitd.protocol.link import Dropped
from admitd.protocol.ops import drive, within


def main(arguments: Arguments) -> int:
    cancel = bool(arguments.get("cancel"))
    link = Finder(start=cancel, on_notice=terminal.say).link()  # jobs outlive their daemon, and stopping them takes one
    try:
        executions = drive(link.call("Shutdown", {"cancel": cancel}))["executions"]
        with suppress(Dropped, TimeoutError):
            drive(within(30, link.receive()))  # the connection ends with the daemon
    except NoDaemon as absent:
        executions = []
        terminal.say(absent.message)
    if arguments.get("json"):
        calls.print_json(executions)
        return 0
    for each in executions:
        code, signal = each["exit_code"], each["signal"]
        how = f"killed by signal {signal}" if signal else "no exit status" if code is None else f"exit code {code}"
        print(
            f"execution {each['id']}: {each['outcome'] or each['state']}, {how if each['started'] else 'never started'}"
        )
    return 0
