"""What goes to a worker, and what comes back."""

import socket
from typing import Any, NamedTuple

from admitd.protocol.link import Json
from admitd.protocol.ops import Op, Wait
from admitd.protocol.types import Execution

PLUGIN = "admitd"


class Order(NamedTuple):
    argv: list[bytes]
    folder: bytes
    variables: dict[bytes, bytes]  # on top of the worker's own
    wanted: Json  # fields of a request
    batch: str | None = None  # the Dask client that will confirm that it has printed the output


class Result(NamedTuple):
    """How a command ended. `execution` is that host's record, and is None if the host could not give one."""

    outcome: str
    exit_status: int | None  # as a shell would show it
    worker: str
    execution: Execution | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    notes: tuple[str, ...] = ()
    joined: bool = False  # an earlier request had the key: the status is that one's, and there is no output


def completion(future: Any) -> Op[None]:
    """Wait for a future of asyncio or of Dask, whose callback may come from another thread."""
    ours, theirs = socket.socketpair()
    with ours:
        future.add_done_callback(lambda _: theirs.close())
        while not (yield Wait([ours.fileno()])):
            pass
