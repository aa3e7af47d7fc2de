"""How a caller sees that its job is paused, with no daemon to ask."""

from contextlib import suppress

from admitd.host import cgroups, processes
from admitd.host.files import try_read


def is_paused(pid: int, cgroup: str | None) -> bool:
    """The daemon freezes a job's cgroup where it can, and otherwise stops its processes."""
    with suppress(OSError):  # a sandbox may hide the cgroups
        if cgroup and try_read(f"{cgroups.directory(cgroup)}/cgroup.freeze") == b"1\n":
            return True
    command = processes.try_stat(pid)
    return command is not None and command.state in "Tt"
