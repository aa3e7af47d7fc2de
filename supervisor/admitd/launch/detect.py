"""Whether there is a service manager to use. Light, because a client's first call waits for it."""

import os
import pwd
from importlib.util import find_spec

from admitd.host import cgroups

NO_PYSTEMD = "systemd is running, but pystemd is not installed, so jobs get no units and no kernel limits"
INSTALL_PYSTEMD = (
    "sudo apt-get install gcc pkg-config libsystemd-dev python3-dev && pip install 'admitd[systemd]' && admit shutdown"
)


def manager_address() -> str | None:
    """The bus of this user's manager; empty for root, whose manager is the system's."""
    if not os.path.isdir("/run/systemd/system") or not cgroups.mount():
        return None
    if os.geteuid() == 0:
        return ""
    for runtime in (os.environ.get("XDG_RUNTIME_DIR"), f"/run/user/{os.geteuid()}"):  # cron sets none
        if runtime and os.access(f"{runtime}/bus", os.W_OK) and os.path.isdir(f"{runtime}/systemd"):
            return "unix:path=" + "".join(f"%{byte:02x}" for byte in os.fsencode(f"{runtime}/bus"))
    return None


def has_pystemd() -> bool:
    return find_spec("pystemd") is not None


def lingers() -> bool:
    """Whether this user's manager runs on after the last logout."""
    try:
        return os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.geteuid()).pw_name}")
    except KeyError:
        return False
