"""admit list"""

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.client.streams import Pages
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    pages, found = Pages(calls.link(), all=bool(arguments.get("all"))), []
    while (page := drive(pages.next())) is not None:
        found += page
    calls.print_json(found)
    return 0
