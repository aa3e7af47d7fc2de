"""System calls that some builds of Python lack.

Python offers only the calls that its build host knew, and conda-forge builds against the headers of an old kernel. The
running kernel has them all the same, so they are then made through the C library.
"""

import os

from admitd.cpython import c_errno, c_function, signal

# Calls that were added after Linux 5.0 have the same number on every architecture but Alpha and MIPS.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _PIDFD_GETFD = 424, 434, 438
_MFD_CLOEXEC = 1


def _call(function: str, *arguments: int | bytes) -> int:
    result = c_function(function)(*arguments)
    if result < 0:
        code = c_errno()
        raise OSError(code, os.strerror(code))
    return result


def pidfd_open(pid: int) -> int:
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return _call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(pidfd, number)
    else:
        _call("syscall", _PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    return _call("syscall", _PIDFD_GETFD, pidfd, fd, 0)


def tgkill(pid: int, thread: int, number: int) -> None:
    _call("tgkill", pid, thread, number)


def memfd_create(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def open_descriptors() -> list[int]:
    """The list includes the descriptor through which it was read, and that one is closed by now."""
    return [int(name) for name in os.listdir("/proc/self/fd")]


def close_all_but(*keep: int) -> None:
    """Without the call close_range, `os.closerange` would try each of two billion numbers in turn."""
    for fd in open_descriptors():
        if fd not in keep:
            try:
                os.close(fd)
            except OSError:
                pass
