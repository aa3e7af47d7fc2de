"""admit list. Only one page is in memory at a time."""

from __future__ import annotations

import time

from admitd.cli import calls, terminal
from admitd.cli.display import layout, overview
from admitd.cli.parse import Arguments
from admitd.client.streams import Pages
from admitd.protocol import fastjson
from admitd.protocol.ops import drive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from admitd.protocol.link import Json


def main(arguments: Arguments) -> int:
    everything = bool(arguments.get("all"))
    if arguments.get("json"):
        _print_array(_pages(everything))
    elif not _print_table(_pages(everything)):
        terminal.say("no executions are recorded" if everything else "nothing is live; --all adds what has ended")
    return 0


def _pages(everything: bool) -> Iterator[list[Json]]:
    pages = Pages(calls.link(), all=everything)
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
