"""Control groups: where they are mounted, which one a process is in, and what they say."""

import errno
import os
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from admitd.core.job.causes import OomCounts
from admitd.host.files import field, read, try_read, write


class Mount(NamedTuple):
    root: str
    point: str

    def directory(self, path: str) -> str:
        inside = path.removeprefix(self.root) if self.root != "/" else path
        return (self.point + inside).rstrip("/")


@cache
def mount(controller: str = "") -> Mount | None:
    """The v2 hierarchy, or the v1 hierarchy of `controller`."""
    found = None
    for line in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
        place, _, kind = line.partition(" - ")
        filesystem, *_, options = kind.split()
        if (filesystem == "cgroup" and controller in options.split(",")) if controller else filesystem == "cgroup2":
            found = Mount(*place.split()[3:5])
    return found


def path_of(pid: int, controller: str = "") -> str | None:
    for line in os.fsdecode(try_read(f"/proc/{pid}/cgroup") or b"").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return path
    return None


def directory(path: str) -> str:
    return (mount() or Mount("/", "/sys/fs/cgroup")).directory(path)


def lineage(path: str) -> list[str]:
    """The path and all above it, ending with the root as an empty string."""
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


def controllers(path: str) -> frozenset[str]:
    return frozenset((try_read(f"{directory(path)}/cgroup.controllers") or b"").decode().split())


def populated(path: str) -> bool:
    """Raises OSError if there is no telling. A missing cgroup proves absence only while the hierarchy is there.

    The kernel removes only an empty cgroup, and its files before its folder. One that is open then gives ENODEV.
    """
    try:
        return field(read(f"{directory(path)}/cgroup.events"), b"populated ") != 0
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise
        device = hierarchy = os.stat(f"{directory('/')}/cgroup.procs").st_dev
        with suppress(FileNotFoundError):
            device = os.stat(directory(path)).st_dev
        if device != hierarchy:  # something is mounted over it
            raise
        return False


def prepare_for_a_move() -> None:
    """Blocks for an RCU grace period, which the kernel sits out before a move unless another came just before.

    This one takes the process to where it already is, so a real move that follows has that much less to wait.
    """
    if path := path_of(os.getpid()):
        write(f"{directory(path)}/cgroup.procs", str(os.getpid()))


def pids(path: str) -> list[int]:
    found: list[int] = []
    for folder, _, _ in os.walk(directory(path)):
        found += map(int, (try_read(f"{folder}/cgroup.procs") or b"").split())
    return [pid for pid in found if pid]


def oom_counts(path: str, file: str = "memory.events") -> OomCounts | None:
    """None if the cgroup is gone, or has no memory controller. memory.events.local leaves out the cgroups below."""
    text = try_read(f"{directory(path)}/{file}")
    return OomCounts(field(text, b"oom_kill ") or 0, field(text, b"oom ") or 0) if text else None


def killed_by_oomd(path: str) -> bool:
    """systemd-oomd marks a cgroup just before it kills all that is in it."""
    with suppress(OSError):
        return bool(os.getxattr(directory(path), "user.oomd_ooms"))
    return False


def oomd_is_running() -> bool:
    return os.path.isdir(directory("/system.slice/systemd-oomd.service"))


def counter(path: str, file: str, name: bytes) -> int | None:
    return field(try_read(f"{directory(path)}/{file}"), name + b" ")
