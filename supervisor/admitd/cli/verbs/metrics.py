"""admit metrics"""

import time

from admitd.cli import files
from admitd.cli.display.exposition import exposition
from admitd.cli.parse import Arguments
from admitd.cli.snapshot import fetch_status
from admitd.client.finder import Finder, NoDaemon
from admitd.protocol.ops import drive

_OLDEST = 20  # a resumed execution is out of order among them


def main(arguments: Arguments) -> int:
    """A timer calls this, so it starts no daemon. A failure is written too, or the last good figures would stand."""
    status = None
    try:
        status = drive(fetch_status(Finder(start=False).link(), _OLDEST))
    except NoDaemon:
        pass  # a private daemon exits when it is idle
    finally:
        data = exposition(status, time.time())
        if arguments.get("output") in (None, "-"):
            print(data.decode(), end="", flush=True)
        else:
            files.replace(arguments.get("output"), data)
    return 0
