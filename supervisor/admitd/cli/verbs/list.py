"""admit list. Only one page is in memory at a time."""

from __future__ import annotations

import time

from admitd.cli import calls, moments, terminal
from admitd.cli.display import layout, overview
from admitd.cli.parse import Arguments, UsageError
from admitd.client.streams import Pages
from admitd.protocol import fastjson
from admitd.protocol.ops import drive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from admitd.protocol.link import Json


def main(arguments: Arguments) -> int:
    if (last := arguments.get("last")) is not None and last < 1:
        raise UsageError(f"-n: {last} is not a count; give 1 or more")
    everything, filters = bool(arguments.get("all")), arguments.wants() | {"since": moments.since(arguments)}
    pages = _nonempty(Pages(calls.link(), all=everything, last=last, **filters))
    if arguments.get("json"):
        _print_array(pages)
    elif not _print_table(pages):
        such = " such" * any(filters.values())
        if everything or filters["since"] is not None:
            terminal.say(f"no{such} executions are recorded")
        else:
            terminal.say(f"nothing{' like that' * bool(such)} is live; --all adds what has ended")
    return 0


def _nonempty(pages: Pages) -> Iterator[list[Json]]:
    while (page := drive(pages.next())) is not None:
        if page:
            yield page


def _print_array(pages: Iterator[list[Json]]) -> None:
    from msgspec.json import format  # the standard library indents in Python, many times slower

    before = "["
    for page in pages:
        print(before, format(fastjson.dumps(page), indent=2)[1:-2].decode(), sep="", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def _print_table(pages: Iterator[list[Json]]) -> bool:
    columns, width, printed = overview.list_columns(), layout.terminal_width(), False
    for page in pages:
        now = time.time()
        layout.emit(columns.lines([overview.list_row(each, now) for each in page], width, heading=not printed))
        printed = True
    return printed
