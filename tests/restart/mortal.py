"""Runs the daemon, and again each time that it is killed: python mortal.py FOLDER.

SIGUSR1 kills it now. The next call that arrives moves FOLDER/unlit to FOLDER/fuse. With "after bind 2" in that file,
the daemon removes it and kills itself when it passes that step for the second time. Each death is a line in
FOLDER/deaths. Every daemon is a fork of this process, to save the imports.
"""

import asyncio
import os
import random
import signal
import sys
import time
from contextlib import suppress
from functools import wraps
from pathlib import Path

from admitd.core.events import jobs, requests
from admitd.daemon import main
from admitd.daemon.rpc.connection import Connection
from admitd.daemon.storage.spool import Spool
from admitd.launch.process import ProcessBackend
from admitd.launch.systemd import SystemdBackend
from admitd.ledger.writer import Writer

STEPS = {
    Spool: ("write_spec", "prepare_output", "remove_spec"),
    ProcessBackend: ("enclose", "start_keeper"),
    SystemdBackend: ("enclose", "start_keeper"),
    Writer: ("_end",),  # the commit is on disk, and nobody has been told
    Connection: ("send",),
}
EVENTS = {
    "enqueue": requests.Requested,
    "prepared": requests.Prepared,
    "bind": requests.Bound,
    "report": jobs.Reported,
    "release": jobs.Gone,
}
FOLDER = Path(sys.argv[1])


def burn(step):
    with suppress(FileNotFoundError), open(FOLDER / "fuse", "r+") as fuse:
        wanted, _, left = fuse.read().rpartition(" ")
        if wanted == step and int(left) > 1:
            fuse.seek(0)
            fuse.write(f"{step} {int(left) - 1:02}")
        elif wanted == step:
            os.unlink(fuse.name)
            os.kill(os.getpid(), signal.SIGKILL)


def fused(function, step):
    def plain(*arguments, **options):
        burn(f"before {step}")
        result = function(*arguments, **options)
        burn(f"after {step}")
        return result

    async def awaited(*arguments, **options):
        burn(f"before {step}")
        result = await function(*arguments, **options)
        burn(f"after {step}")
        return result

    return wraps(function)(awaited if asyncio.iscoroutinefunction(function) else plain)


def lighting(receive):
    """The tail of an earlier call must not burn a fuse: a client that has never seen a daemon does not wait for one."""

    def light(*arguments):
        with suppress(FileNotFoundError):
            os.rename(FOLDER / "unlit", FOLDER / "fuse")
        receive(*arguments)

    return light


def run():
    Connection.buffer_updated = lighting(Connection.buffer_updated)
    for kind, names in STEPS.items():
        for name in names:
            setattr(kind, name, fused(getattr(kind, name), name))
    for step, event in EVENTS.items():
        event.apply = fused(event.apply, step)
    signals, pauses = {signal.SIGUSR1, signal.SIGCHLD}, random.Random(0)
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    del sys.argv[1:]
    while True:
        if (pid := os.fork()) == 0:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
            os._exit(main.main())
        if signal.sigwait(signals) == signal.SIGUSR1:
            os.kill(pid, signal.SIGKILL)
            signal.sigwait({signal.SIGCHLD})
        if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != -signal.SIGKILL:
            return code
        with open(FOLDER / "deaths", "a") as deaths:
            print(pid, file=deaths)
        time.sleep(pauses.choice([0, 0, 0.02, 0.1]))  # sometimes long enough for a job to end unseen


if __name__ == "__main__":
    sys.exit(run())
