"""Calling the daemon from a verb."""

from __future__ import annotations

import sys

from admitd.cli import terminal
from admitd.client.finder import Finder
from admitd.core.errors import AdmitError
from admitd.protocol.link import Unreachable
from admitd.protocol.ops import Tasks, drive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.cli.parse import Arguments
    from admitd.protocol.link import Json, Link
    from admitd.protocol.ops import Op

_link: list[Link] = []


def link() -> Link:
    if not _link:
        _link.append(Finder(on_notice=terminal.say).link())
    return _link[0]


def connect() -> None:
    """The daemon then takes the connection in while this process prepares its call."""
    drive(link().open())


def call(method: str, **parameters: object) -> Json:
    return drive(link().call(method, {name: value for name, value in parameters.items() if value is not None}))


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2))


def print_bytes(data: bytes) -> None:
    """As `print`, it does nothing if admit was started without a stdout."""
    if sys.stdout:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def change(arguments: Arguments, method: str, **parameters: object) -> int:
    """For a verb that changes one execution, and says nothing unless it is asked for JSON."""
    execution = call(method, **parameters)["execution"]
    if arguments.get("json"):
        print_json(execution)
    return 0


def change_each(arguments: Arguments, method: str, ids: list[int]) -> int:
    """The same for several ids. One refusal does not keep the others from being tried."""
    replies: dict[int, Json | None] = dict.fromkeys(ids)
    pending, finder, tasks = list(replies)[::-1], Finder(on_notice=terminal.say), Tasks()

    def work() -> Op[None]:
        own = finder.link()
        while pending:
            id = pending.pop()
            try:
                replies[id] = yield from own.call(method, {"id": id})
            except Unreachable:
                raise
            except AdmitError as error:
                terminal.say(error.message)
        own.close()

    for _ in pending[:64]:  # a stop can take its whole grace
        tasks.start(work())
    drive(tasks.run(lambda: not tasks))
    if arguments.get("json") and (executions := [reply["execution"] for reply in replies.values() if reply]):
        print_json(executions if len(arguments.operands) > 1 else executions[0])
    return AdmitError.exit_status if None in replies.values() else 0
