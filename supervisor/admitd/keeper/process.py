"""What a keeper changes about its own process."""

from __future__ import annotations

import os

from admitd import syscalls
from admitd.cpython import c_function, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
KEEPER_NAME = b"keeper"
PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)
TERMINAL_STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
_ALL_SIGNALS = signal.valid_signals()


def become_subreaper() -> None:
    """Orphans below this process become its children, so it has none only when the whole tree is gone."""
    if c_function("prctl")(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("the kernel refused PR_SET_CHILD_SUBREAPER")


def rename(name: bytes) -> None:
    c_function("prctl")(_PR_SET_NAME, name, 0, 0, 0)


def retitle(title: bytes) -> None:
    """Without this, a `pkill` that is aimed at the client would look to the keeper like a signal to the whole group."""
    rename(title)
    try:
        with open("/proc/self/stat", "rb", buffering=0) as stat, open("/proc/self/mem", "wb", buffering=0) as memory:
            start, end = map(int, stat.read(2048).rpartition(b")")[2].split()[45:47])
            os.pwrite(memory.fileno(), title[: end - start - 1].ljust(end - start, b"\0"), start)
    except OSError:
        pass


def block_signals() -> set[int]:
    """Returns the mask as it was."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)


def restore_signals(mask: Iterable[int]) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def signal_pipe(signals: set[int]) -> int:
    """A descriptor that gives one byte, the number, for each of these signals."""
    read, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(write, warn_on_full_buffer=False)
    for number in signals:
        signal.signal(number, lambda number, frame: None)
    return read


def caught_signals(pipe: int) -> bytes:
    """The numbers that a `signal_pipe` has now, without waiting for any."""
    try:
        return os.read(pipe, 4096)
    except BlockingIOError:
        return b""


def undo_python() -> None:
    """Put back the signal dispositions that the interpreter changes when it starts."""
    for number in PYTHON_IGNORES:
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def inheritable_descriptors() -> list[int]:
    return [fd for fd in syscalls.open_descriptors() if is_inheritable(fd)]


def is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False
