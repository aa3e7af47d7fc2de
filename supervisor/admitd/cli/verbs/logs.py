"""admit logs"""

import sys

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments
from admitd.client.streams import Output
from admitd.core.quantities import format_size
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    output = Output(calls.link(), arguments.number(), follow=bool(arguments.get("follow")))
    while (piece := drive(output.next())) is not None:
        if output.dropped:
            terminal.say(
                f"{format_size(output.dropped)} of output is left out here: the log keeps the latest ([limits] log)"
            )
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
    return 0
