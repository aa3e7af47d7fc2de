"""admit logs"""

import sys

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments
from admitd.client.streams import Output
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    follow, tail = bool(arguments.get("follow")), arguments.get("tail")
    output = Output(calls.link(), arguments.execution(), follow=follow, tail=tail, on_gap=terminal.say)
    while (piece := drive(output.next())) is not None:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
    return 0
