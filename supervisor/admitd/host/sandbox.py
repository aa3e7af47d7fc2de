"""Which of a process's confinements a job started elsewhere would escape."""

import os

from admitd.host.files import field, try_read
from admitd.host.processes import status_numbers

_PLACES = {"root": "chroot"} | {
    f"ns/{kind}": f"{kind} namespace" for kind in ("mnt", "pid", "net", "user", "ipc", "uts")
}


def _identity(pid: int, place: str) -> tuple[int, int] | None:
    try:
        found = os.stat(f"/proc/{pid}/{place}")
    except OSError:
        return None
    return found.st_dev, found.st_ino


def shares_pid_namespace(pid: int) -> bool:
    """NSpid has one number for each namespace from that of /proc down. Unlike ns/pid, anyone can read it."""
    return pid != 0 and len(status_numbers(pid, b"NSpid:")) <= 1


def sees_whole_host() -> bool:
    """Whether this process is in the kernel's first pid and user namespaces, whose inode numbers are fixed."""
    first = {"ns/pid": 0xEFFFFFFC, "ns/user": 0xEFFFFFFD}
    return all((_identity(os.getpid(), place) or (0, inode))[1] == inode for place, inode in first.items())


def confinements(pid: int, launcher: int) -> list[str]:
    """What binds `pid` and would not bind a child of `launcher`. What cannot be read counts as binding."""
    found = []
    for place, name in _PLACES.items():
        # A user manager may hold a capability that keeps its own user from looking. It shares our namespaces.
        launchers = _identity(launcher, place) or _identity(os.getpid(), place)
        # A hardened launcher has namespaces of its own, but whoever is in those of init has nothing to escape.
        if _identity(pid, place) not in (launchers, _identity(1, place) or launchers):
            found.append(name)
    own, other = try_read(f"/proc/{pid}/status"), try_read(f"/proc/{launcher}/status")
    for name, keys in (("seccomp filter", (b"Seccomp:", b"Seccomp_filters:")), ("no_new_privs", (b"NoNewPrivs:",))):
        if any((field(own, key) or 0) > (field(other, key) or 0) for key in keys):
            found.append(name)
    return found
