"""Throw-away Debian hosts with a real systemd, for the integration tests. They need root.

    with Container("trixie") as host:
        host.install_units()
        host.run("admit run -- true")

By hand: `python -m integration.hosts --help`. What is slow to build is kept in ~/.cache/admitd-test.
"""

from .container import Container
from .errors import CommandFailed, CommandTimedOut, HostError
from .host import Host
from .link import Job
from .trees import SUITES, build
from .vm import VirtualMachine

__all__ = [
    "SUITES",
    "CommandFailed",
    "CommandTimedOut",
    "Container",
    "Host",
    "HostError",
    "Job",
    "VirtualMachine",
    "build",
]
