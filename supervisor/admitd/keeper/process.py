"""What a keeper changes about its own process."""

from __future__ import annotations

import _ctypes
import _signal
import os

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


# The ctypes package would add 3 ms to every `admit run`, for a function or two.
class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL
    _restype_ = _Int


def c_function(name: str) -> _Function:
    """One of the C library's that returns an int."""
    return _Function(_ctypes.dlsym(_ctypes.dlopen(None), name))  # type: ignore[arg-type]


_prctl = c_function("prctl")
PYTHON_IGNORES = (_signal.SIGPIPE, _signal.SIGXFSZ)
TERMINAL_STOPS = frozenset({_signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU})
_ALL_SIGNALS = _signal.valid_signals()


def become_subreaper() -> None:
    """Orphans below this process become its children, so it has none only when the whole tree is gone."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, _Long(1), _Long(0), _Long(0), _Long(0)):
        raise OSError("the kernel refused PR_SET_CHILD_SUBREAPER")


def retitle(title: bytes) -> None:
    """Without this, a `pkill` that is aimed at the client would look to the keeper like a signal to the whole group."""
    _prctl(_PR_SET_NAME, title, _Long(0), _Long(0), _Long(0))
    try:
        with open("/proc/self/stat", "rb", buffering=0) as stat, open("/proc/self/mem", "wb", buffering=0) as memory:
            start, end = map(int, stat.read(2048).rpartition(b")")[2].split()[45:47])
            os.pwrite(memory.fileno(), title[: end - start - 1].ljust(end - start, b"\0"), start)
    except OSError:
        pass


def block_signals() -> set[int]:
    """Returns the mask as it was."""
    return _signal.pthread_sigmask(_signal.SIG_BLOCK, _ALL_SIGNALS)


def restore_signals(mask: set[int]) -> None:
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def signal_pipe(signals: set[int]) -> int:
    """A descriptor that gives one byte, the number, for each of these signals."""
    read, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.set_wakeup_fd(write, warn_on_full_buffer=False)
    for number in signals:
        _signal.signal(number, lambda number, frame: None)
    return read


def undo_python() -> None:
    """Put back the signal dispositions that the interpreter changes when it starts."""
    for number in PYTHON_IGNORES:
        _signal.signal(number, _signal.SIG_DFL)
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def inheritable_descriptors() -> list[int]:
    return [fd for fd in map(int, os.listdir("/proc/self/fd")) if is_inheritable(fd)]


def is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def close_all_but(*keep: int) -> None:
    start = 0
    for fd in (*sorted(keep), 0x7FFFFFFF):
        if start < fd:
            os.closerange(start, fd)
        start = fd + 1
