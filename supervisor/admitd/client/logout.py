"""Lets jobs under a user manager outlive a logout, as a command under nohup does.

logind stops a user's manager, with all its units, when the last process of the last login session has gone. A job has
moved out of its session, so one small shell stays there in its place for as long as the private daemon has work.
"""

import fcntl
import os

from admitd.protocol import statefolder

# Its standard input is the lock. It looks again after unlocking, since a caller that found the lock held relies on it.
_STAND_IN = """
has_work() { grep -qsx 'populated 1' "$1" || { set -- "$2"/*.env; [ -e "$1" ]; }; }
exec 3<&0
while has_work "$@" && flock -n 3; do
    while has_work "$@"; do sleep 2; done
    flock -u 3
done &
"""


def hold_session() -> None:
    """Call it when a job is to go on without this process. It does nothing outside a login session."""
    uid = os.geteuid()
    user = f"/user.slice/user-{uid}.slice"
    try:
        with open("/proc/self/cgroup", "rb") as file:
            if uid == 0 or f"::{user}/session-".encode() not in file.read():
                return
        if os.path.isdir(spool := f"{statefolder.user_state()}/jobs"):
            with open(f"/run/user/{uid}/admitd-session.lock", "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _start(lock.fileno(), f"/sys/fs/cgroup{user}/user@{uid}.service/admit.slice/cgroup.events", spool)
    except OSError:
        pass  # there is a stand-in already, or no manager to keep


def _start(lock: int, *places: str) -> None:
    import subprocess

    command, null = ["/bin/sh", "-c", _STAND_IN, "admit-session", *places], subprocess.DEVNULL
    subprocess.call(command, stdin=lock, stdout=null, stderr=null, cwd="/", env={}, start_new_session=True)
