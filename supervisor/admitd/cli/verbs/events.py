"""admit events"""

import json
import time

from admitd.cli import calls
from admitd.cli.parse import Arguments
from admitd.client.streams import Events
from admitd.core.text import printable
from admitd.protocol.ops import drive


def main(arguments: Arguments) -> int:
    events = Events(calls.link(), arguments.execution() if arguments.operands else None)
    while (some := drive(events.next())) is not None:
        for event in some:
            clock = time.strftime("%H:%M:%S", time.localtime(event["time"]))
            line = f"{clock} {event['id']} {event['what']}: {printable(event['detail'])}"
            print(json.dumps(event) if arguments.get("json") else line, flush=True)
    return 0
