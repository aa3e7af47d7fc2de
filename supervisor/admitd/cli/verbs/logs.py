"""admit logs"""

from admitd.cli import calls, terminal
from admitd.cli.parse import Arguments
from admitd.client.streams import Output
from admitd.core.errors import OutputCut
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    follow, tail = bool(arguments.get("follow")), arguments.get("tail")
    output = Output(calls.link(), arguments.execution(), follow=follow, tail=tail, on_gap=terminal.say)
    try:
        while (piece := drive(output.next())) is not None:
            calls.print_bytes(piece)
    except OutputCut as error:  # which has been said
        return error.exit_status
    return 0
