"""What this host lets admitd enforce."""

import os
import shlex
from collections.abc import Collection, Iterator

from admitd.cli.checks.finding import Finding, Level, sudo
from admitd.cli.display.words import user
from admitd.host import cgroups, psi
from admitd.launch import detect
from admitd.protocol.backends import CAPABILITIES
from admitd.protocol.link import Json

_OPTIONS = {"memory": "kernel memory limits", "cpu": "--cpus", "io": "--io-*", "pids": "--tasks"}
_DROP_IN = "/etc/systemd/system/user@.service.d"


def _linger() -> str:
    return f"{sudo()}loginctl enable-linger {shlex.quote(user(os.geteuid()))}"


def _needs_boot_option(check: str, message: str, option: str) -> Finding:
    if any(map(os.path.exists, ("/run/systemd/container", "/.dockerenv", "/run/.containerenv"))):
        return Finding(check, Level.NOTE, f"{message}; only this container's host can change that")
    if not os.path.exists("/etc/default/grub"):
        return Finding(check, Level.NOTE, f"{message}; the kernel must be booted with {option}")
    line = f'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX {option}"'
    fix = f"echo '{line}' | {sudo()}tee -a /etc/default/grub && {sudo()}update-grub  # then reboot"
    return Finding(check, Level.WARNING, message, fix)


def backend(status: Json | None, configured: str) -> Iterator[Finding]:
    """Without a daemon, what a private one would find."""
    managed = detect.manager_address() is not None
    would_have_units = managed and detect.has_pystemd() and configured != "process"
    if CAPABILITIES[status["backend"]].services if status else would_have_units:
        yield Finding("backend", Level.OK, "systemd: each job gets a unit of its own")
    elif configured == "process":
        yield Finding("backend", Level.NOTE, "process, as [launch] backend asks: jobs get no units")
    elif not os.path.isdir("/run/systemd/system"):
        yield Finding("backend", Level.NOTE, "process, because systemd does not run here: jobs get no units")
    elif status and status["problems"]:
        yield Finding("backend", Level.NOTE, "process: jobs get no units")
    elif not cgroups.mount():
        message = "process, because there is no cgroup v2 hierarchy"
        yield _needs_boot_option("backend", message, "systemd.unified_cgroup_hierarchy=1")
    elif not managed:
        message = "process, because you have no systemd user manager: jobs get no units"
        yield Finding("backend", Level.WARNING, message, _linger() + " && admit shutdown" * bool(status))
    elif not detect.has_pystemd():
        yield Finding("backend", Level.WARNING, detect.NO_PYSTEMD, detect.INSTALL_PYSTEMD)
    else:
        yield Finding("backend", Level.WARNING, "process, though a new daemon could use systemd", "admit shutdown")


def enforcement(status: Json, on_host: Collection[str]) -> Iterator[Finding]:
    """`on_host` are the controllers at the root of the cgroup hierarchy."""
    if status["enforcement"] == "kernel":
        yield Finding("enforcement", Level.OK, "the kernel enforces memory limits")
    else:
        yield Finding("enforcement", Level.NOTE, "memory is sampled, so a fast job can pass its limit for a moment")
    missing = [name for name in _OPTIONS if name not in status["controllers"]]
    if not CAPABILITIES[status["backend"]].cgroups:
        yield Finding("controllers", Level.NOTE, "none, so --cpus, --tasks and --io-* are refused")
        return
    if not missing:
        yield Finding("controllers", Level.OK, f"jobs get {', '.join(_OPTIONS)}")
    if withheld := [name for name in missing if name in on_host]:
        fix = (
            f"sudo mkdir -p {_DROP_IN} && printf '[Service]\\nDelegate=cpu io memory pids\\n' | "
            f"sudo tee {_DROP_IN}/admitd.conf && sudo systemctl daemon-reload  # then restart your user manager"
        )
        yield Finding("controllers", Level.WARNING, f"your user manager is not delegated {_lack(withheld)}", fix)
    if absent := [name for name in missing if name not in on_host]:
        option = "systemd.unified_cgroup_hierarchy=1" + " cgroup_enable=memory" * ("memory" in absent)
        yield _needs_boot_option("controllers", f"the cgroup v2 hierarchy lacks {_lack(absent)}", option)


def _lack(controllers: list[str]) -> str:
    return f"{', '.join(controllers)}, so jobs go without {', '.join(_OPTIONS[name] for name in controllers)}"


def pressure(status: Json | None) -> Iterator[Finding]:
    if not (status["pressure"]["levels"] if status else psi.of_host()):
        yield _needs_boot_option("pressure", "the kernel gives no PSI, so the pressure gate is off", "psi=1")
    elif status and not status["pressure"]["enabled"]:
        yield Finding("pressure", Level.NOTE, "PSI works, but [pressure] enabled turns the gate off")
    elif status and (closed := status["pressure"]["closed"]):
        yield Finding("pressure", Level.NOTE, f"the gate is closed by {' and '.join(closed)} now; see `admit why`")
    else:
        yield Finding("pressure", Level.OK, "PSI works, and feeds the gate")


def lingering() -> Iterator[Finding]:
    """It matters only to jobs under a user manager."""
    if not detect.manager_address():
        return
    if detect.lingers():
        yield Finding("lingering", Level.OK, "your jobs outlive a logout")
    else:
        yield Finding("lingering", Level.WARNING, "your jobs outlive a logout only where nohup would", _linger())
