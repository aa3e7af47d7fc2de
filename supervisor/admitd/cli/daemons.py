"""Which daemons run on this host, as the kernel tells it."""

import os
from typing import NamedTuple

import psutil

from admitd.protocol import addresses, statefolder


class Running(NamedTuple):
    pid: int
    uid: int
    system: bool


def lock_holder(state: str) -> int | None:
    """The pid of the daemon that serves this state folder. The pid that is written in the file may be stale."""
    pid = statefolder.locking_pid(state)
    return pid if pid and pid > 0 else None


def socket_of(pid: int) -> str | None:
    """Where a daemon listens, whatever folders it was given: it holds its state folder's lock open."""
    try:
        files = psutil.Process(pid).open_files()
    except psutil.Error:
        return None
    folders = (os.path.dirname(file.path) for file in files if os.path.basename(file.path) == addresses.LOCK)
    return next((statefolder.announced_socket(state) for state in folders if lock_holder(state) == pid), None)


def is_daemon(argv: list[str]) -> bool:
    if not argv or not os.path.basename(argv[0]).startswith("python"):
        return False
    program = next((word for word in argv[1:] if not word.startswith("-")), "")
    serves = {"--check-config", "--version", "--help", "-h"}.isdisjoint(argv)
    return serves and os.path.basename(program) in ("admitd", "admitd.daemon.main")


def running() -> list[Running]:
    """Those in containers are left out. With hidepid on /proc, so are other users'."""
    depth, found = _namespaces(os.getpid()), []
    for process in psutil.process_iter(["cmdline", "uids"]):
        argv, uids = process.info["cmdline"] or [], process.info["uids"]
        if uids and is_daemon(argv) and _namespaces(process.pid) == depth:
            found.append(Running(process.pid, uids.effective, "--system" in argv))
    return found


def _namespaces(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            return next((len(line.split()) for line in status if line.startswith(b"NSpid:")), 0)
    except OSError:
        return -1
