"""Where a path leads for another process, which may have a mount namespace or a root folder of its own."""

import re
from typing import NamedTuple

from admitd.host.files import read

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Place(NamedTuple):
    device: bytes
    path: bytes  # from the root of that filesystem
    read_only: bool

    def is_same(self, other: "Place") -> bool:
        return (self.device, self.path) == (other.device, other.path)


class _Mount(NamedTuple):
    id: bytes
    parent: bytes
    point: bytes  # with a slash at its end
    top: Place


def _folder(field: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), field).rstrip(b"/") + b"/"


class MountTable:
    """From mountinfo, which needs no rights over the process and never waits for a dead filesystem."""

    def __init__(self, pid: int | str = "self") -> None:
        rows = (line.split(b" ") for line in read(f"/proc/{pid}/mountinfo").split(b"\n") if line)
        self._mounts = [
            _Mount(id, parent, _folder(point), Place(device, _folder(root), b"ro" in options.split(b",")))
            for id, parent, device, root, point, options, *_ in rows
        ]

    def place(self, path: bytes) -> Place:
        """`path` is absolute and has no symlinks. In a chroot, the table may lack its mount; it then has no device."""
        path = path.rstrip(b"/") + b"/"
        above = [mount for mount in self._mounts if path.startswith(mount.point)]
        ids = {mount.id for mount in above}
        found = Place(b"", path, read_only=False)
        reached = [mount for mount in above if mount.parent not in ids or mount.parent == mount.id]
        while reached:
            # The first mount on the way hides those that were made further down before it.
            mount = min(reached, key=lambda each: len(each.point))
            found = mount.top._replace(path=mount.top.path + path.removeprefix(mount.point))
            reached = [each for each in above if each.parent == mount.id != each.id]
        return found


def shares_path(pid: int, path: bytes, *, to_write: bool = False) -> bool:
    """Whether `path` leads to the same place for that process as for this one. False if that cannot be read."""
    try:
        theirs = MountTable(pid).place(path)
        return theirs.is_same(MountTable().place(path)) and not (to_write and theirs.read_only)
    except OSError:
        return False
