"""Starts a private daemon that outlives its caller: python -m admitd.daemon.spawn. What it prints is for the user."""

import os
import select
import signal
import sys
import time

from admitd import syscalls
from admitd.launch import detect

_PASSED_ON = (
    "HOME",
    "LANG",
    "PATH",
    "PYTHONPATH",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
    "DBUS_SYSTEM_BUS_ADDRESS",
)
_COMMAND = [sys.executable, "-P", "-m", "admitd.daemon.main", "--exit-when-idle"]


def _as_unit(address: str, environment: dict[str, str]) -> bool:
    from admitd.launch import properties
    from admitd.launch.bus import Bus, DBusBaseError

    settings: properties.Properties = [
        ("Description", "admitd, started on first use"),
        ("Type", "exec"),
        *properties.execute(_COMMAND),
        ("Environment", [f"{name}={value}" for name, value in environment.items()]),
        ("Restart", "on-abnormal"),
        ("KillMode", "process"),  # on the process backend, detached jobs are in this unit
        ("OOMPolicy", "continue"),
        ("TasksMax", properties.INFINITY),
        ("CollectMode", "inactive-or-failed"),
    ]
    try:
        bus = Bus(address)
        job, end = bus.start_transient(f"admitd-{os.urandom(4).hex()}.service", settings), time.monotonic() + 30
        while (result := dict(bus.removed_jobs()).get(job)) is None and (left := end - time.monotonic()) > 0:
            select.select([bus], [], [], left)
    except (DBusBaseError, ValueError):
        return False
    return result in ("done", None)


def _as_orphan(environment: dict[str, str]) -> None:
    if os.fork() == 0:
        try:
            os.setsid()
            null = os.open(os.devnull, os.O_RDWR)
            for fd in range(3):
                os.dup2(null, fd)
            syscalls.close_all_but(0, 1, 2)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.execve(_COMMAND[0], _COMMAND, environment)
        finally:
            os._exit(1)


def main() -> None:
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    address = detect.manager_address()
    if address is not None and not detect.has_pystemd():
        print(f"{detect.NO_PYSTEMD}. Fix: {detect.INSTALL_PYSTEMD}", flush=True)
    elif address is not None and _as_unit(address, environment):
        return
    _as_orphan(environment)


if __name__ == "__main__":
    main()
