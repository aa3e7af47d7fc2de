"""What the tests of `admit run` and of the client have in common."""

import os
import select
import signal
from contextlib import contextmanager

from tests.harness import TIMEOUT, eventually

AMPLE = TIMEOUT / 7.5  # seconds in which a command surely starts, for limits that a test must also sit out


def live(site):
    return site.call("List")["executions"]


def one_in(site, state):
    """The one live execution in that state, once there is one."""
    (found,) = eventually(lambda: [each for each in live(site) if each["state"] == state])
    return found


def newest(site):
    page = site.call("List", all=True)
    while page["next"] is not None:
        following = site.call("List", all=True, after=page["next"])
        page = following if following["executions"] else page | {"next": None}
    return site.show(page["executions"][-1]["id"]) if page["executions"] else None


def fill_pool(site):
    """Returns the id to clear."""
    return site.call("Admit", memory=site.status()["memory"]["pool"])["execution"]["id"]


def line(stream):
    """The next line of a pipe, or "" at its end. Nothing beyond it is read."""
    data = b""
    while not data.endswith(b"\n"):
        assert select.select([stream], [], [], TIMEOUT)[0], f"nothing more came after {data!r}"
        if not (byte := os.read(stream.fileno(), 1)):
            break
        data += byte
    return data.decode().rstrip("\n")


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
