"""admit logs"""

import sys

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments
from admitd.client.streams import Output
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    output = Output(calls.link(), arguments.number(), follow=bool(arguments.get("follow")), on_gap=terminal.say)
    while (piece := drive(output.next())) is not None:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
    return 0
