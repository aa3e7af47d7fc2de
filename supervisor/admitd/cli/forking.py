"""What a foreground command inherits, and the fork of its keeper. It imports little, so the fork can come early."""

from __future__ import annotations

import os

from admitd.client import request
from admitd.cpython import signal
from admitd.keeper import attached, process
from admitd.keeper.attached import KeptChild
from admitd.keeper.family import Family

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.keeper.launch import Launch
    from admitd.protocol.link import Json

keepers: list[int] = []  # the pids of those that were forked and are not yet collected


def original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own in the C locale."""
    try:
        with open("/proc/self/environ", "rb", buffering=0) as file:
            entries = [entry.partition(b"=") for entry in file.readall().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def prepare() -> list[int]:
    """Call before anything is opened. Returns the descriptors that the command is to inherit."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # the daemon cancels the request of a caller that dies
    return process.inheritable_descriptors()


def fork_keeper(command: Launch) -> KeptChild:
    """Wait for its `ready` next."""
    control, theirs = attached.control_pair()
    mask = process.block_signals()
    try:
        if (pid := os.fork()) == 0:
            try:
                control.close()
                reaping = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                attached.keep(theirs, Family(command, mask, lambda: signal.signal(signal.SIGCHLD, reaping)))
            finally:
                os._exit(0)
    finally:
        process.restore_signals(mask)
        theirs.close()
    keepers.append(pid)
    return KeptChild(control)


def fork_early(command: Launch, parameters: Json) -> KeptChild | None:
    """The keeper then forks the command while this process loads the rest of itself."""
    try:
        return fork_keeper(command) if request.can_be_held_early(parameters) else None
    except OSError:
        return None  # there may be a process to spare by the time that it is admitted
