"""Starting keepers outside the daemon's own unit, on the process backend.

A child inherits the unit's seccomp filter, no_new_privs, read-only mounts and protection from the OOM killer, and can
shed none of the first three. So a daemon in such a unit has its service manager start the process that forks keepers.
"""

import os
import shutil
from typing import NamedTuple, Self

from admitd.core.job.model import Owner
from admitd.host import sandbox
from admitd.host.files import try_read
from admitd.launch import detect, properties

_SYSTEM_BUS = "/run/dbus/system_bus_socket"
_SETTINGS = (
    "Description=Keepers of admitd's detached jobs",
    "Slice=admit.slice",
    "KillMode=process",  # the keepers outlive the process that forked them
    "KillSignal=SIGKILL",  # that process blocks every other signal, and has nothing to save
    "OOMPolicy=continue",
)


class OwnManager(NamedTuple):
    """The service manager that started this daemon."""

    pid: int
    systemd_run: str
    bus: str  # empty for the system's

    @classmethod
    def if_confined(cls) -> Self | None:
        """None if the daemon has nothing to pass on that a job would mind, or no manager to ask."""
        if os.environ.get("SYSTEMD_EXEC_PID") != str(os.getpid()):
            return None
        manager, bus, systemd_run = os.getppid(), detect.manager_address(), shutil.which("systemd-run")
        if bus is None or systemd_run is None or (not bus and not os.path.exists(_SYSTEM_BUS)):
            return None
        if (manager == 1) == bool(bus):
            return None  # it would ask another manager than its own, as a system service that is not root would
        is_protected = (try_read("/proc/self/oom_score_adj") or b"").startswith(b"-")
        return cls(manager, systemd_run, bus) if is_protected or sandbox.confinements(os.getpid(), manager) else None

    def command(self, owner: Owner, argv: list[str]) -> list[str]:
        """A command that has the manager run `argv` for `owner`, with this command's standard streams."""
        program, *arguments = argv if self.bus else properties.with_ids_of(owner, argv)
        return [
            *(self.systemd_run, "--user" if self.bus else "--system", "--quiet", "--pipe", "--collect"),
            f"--unit=admitd-keepers-{owner.uid}-{os.urandom(4).hex()}",
            *(f"--property={each}" for each in _SETTINGS),
            *("--", program, *(each.replace("$", "$$") for each in arguments)),
        ]

    def environment(self) -> dict[str, str]:
        """What that command needs to find the manager."""
        return {"DBUS_SESSION_BUS_ADDRESS": self.bus} if self.bus else {}
