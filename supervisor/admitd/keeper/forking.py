"""A small process that forks a keeper for each request, which is quicker than starting an interpreter."""

from __future__ import annotations

import os

from admitd import syscalls
from admitd.cpython import c_function, signal, socket
from admitd.keeper import inheritance, process  # noqa: F401 - loaded once here, and not in each fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_BYTES, _MOST_DESCRIPTORS = 1 << 17, 5


def serve(keep: Callable[..., None]) -> None:
    """Requests arrive on stdin, until that is closed. Each fork calls `keep` with the request and its descriptors."""
    process.block_signals()
    syscalls.close_all_but(0, 1, 2)
    os.chdir("/")
    c_function("prctl")  # as with the imports
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests, room = socket.socket(fileno=0), socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS)
    while True:
        data, ancillary, _, _ = requests.recvmsg(_MOST_BYTES, room, socket.MSG_CMSG_CLOEXEC)
        if not data:
            return
        fds = list(memoryview(ancillary[0][2]).cast("i"))
        try:
            if os.fork() == 0:
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    keep(data, *fds)
                finally:
                    os._exit(0)
        except BlockingIOError:
            pass  # the caller sees its descriptors close
        for fd in fds:
            os.close(fd)
