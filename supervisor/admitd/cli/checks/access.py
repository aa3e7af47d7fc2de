"""Reaching the daemon, and finding those that compete with it."""

import errno
import grp
import os
import shlex
from collections.abc import Iterator

from admitd.cli import daemons
from admitd.cli.checks.finding import Finding, Level, sudo
from admitd.cli.display.words import user
from admitd.cli.snapshot import fetch_status
from admitd.client.finder import Finder, NoDaemon
from admitd.core.errors import AdmitError
from admitd.daemon.startup import GROUP
from admitd.protocol import addresses
from admitd.protocol.link import Json
from admitd.protocol.ops import drive

_ENABLED = "/etc/systemd/system/sockets.target.wants/admitd.socket"
_INSTALL = "packaging/build-deb && sudo apt-get install ./dist/admitd_*.deb"


def system_socket() -> str:
    """absent, denied, down or usable. It is told from the file, since a connection would start the service."""
    try:
        os.stat(addresses.SYSTEM_SOCKET)
    except OSError as error:
        if error.errno == errno.EACCES:
            return "denied"
        return "down" if os.path.exists(_ENABLED) and os.path.isdir("/run/systemd/system") else "absent"
    return "usable" if os.access(addresses.SYSTEM_SOCKET, os.W_OK) else "denied"


def reach(system: str, patience: float) -> tuple[Json | None, Finding]:
    """Beside a system daemon no private one is started: it would compete with it."""
    chosen = os.environ.get("ADMIT_SOCKET")
    try:
        status = drive(fetch_status(Finder(start=system == "absent").link(), 20, patience))
    except AdmitError as error:
        if isinstance(error, NoDaemon) and system == "denied":
            return None, Finding("daemon", Level.NOTE, "none of yours runs; your first job would start a private one")
        if chosen and chosen != addresses.SYSTEM_SOCKET:
            fix = "unset ADMIT_SOCKET"
        elif system == "denied" and chosen:
            fix = _join(os.geteuid())
        elif system in ("usable", "down"):
            fix = f"{sudo()}systemctl restart admitd.socket admitd.service || {sudo()}journalctl -u admitd -n 20"
        else:
            fix = "admitd --exit-when-idle  # in the foreground, once what is named here is mended"
        message = "the system daemon's socket does not answer" if isinstance(error, NoDaemon) else error.message
        return None, Finding("daemon", Level.FAULT, message, fix)
    kind = "the system daemon" if status["system"] else "a private daemon"
    return status, Finding("daemon", Level.OK, f"{kind}, pid {status['pid']}, answers at {status['socket']}")


def membership(system: str, status: Json | None) -> Iterator[Finding]:
    if system == "denied":
        if _has_joined(os.geteuid()):
            message = f"you joined the group {GROUP} after this session began, so it cannot use the system daemon"
            yield Finding("access", Level.WARNING, message, f"newgrp {GROUP}  # or log in again")
        else:
            message = f"this host has a system daemon, but it serves only root and the group {GROUP}"
            yield Finding("access", Level.WARNING, message, _join(os.geteuid()))
    elif system != "absent" and status and not status["system"] and not os.environ.get("ADMIT_SOCKET"):
        message = "the system daemon's socket does not answer, so a private daemon serves you"
        yield Finding("access", Level.WARNING, message, f"{sudo()}systemctl restart admitd.socket")


def _has_joined(uid: int) -> bool:
    try:
        return user(uid) in grp.getgrnam(GROUP).gr_mem
    except KeyError:
        return False


def _join(uid: int) -> str:
    return f"{sudo()}usermod -aG {GROUP} {shlex.quote(user(uid))}  # it counts from the next login"


def competitors(system: str, status: Json | None, running: list[daemons.Running]) -> Iterator[Finding]:
    """Daemons do not see each other's promises, so two can grant the same memory."""
    others = [each for each in running if not status or each.pid != status["pid"]]
    private = [each for each in others if not each.system]
    harm = "daemons do not see each other's promises"
    found = []
    if status and not status["system"] and (system != "absent" or len(private) < len(others)):
        fix = "admit shutdown" + " && unset ADMIT_SOCKET" * bool(os.environ.get("ADMIT_SOCKET"))
        found.append((f"your private daemon runs beside the system daemon; {harm}", fix))
    for uid in sorted({each.uid for each in private}):
        pids = [each.pid for each in private if each.uid == uid]
        whose = "another daemon of yours" if uid == os.geteuid() else f"a private daemon of {user(uid)}"
        found.append((f"{whose} runs (pid {', '.join(map(str, pids))}); {harm}", _end(system, uid, pids)))
    yield from (Finding("competition", Level.WARNING, *each) for each in found)
    if not found:
        yield Finding("competition", Level.OK, "no competing daemon is seen")


def _end(system: str, uid: int, pids: list[int]) -> str:
    if uid != os.geteuid():
        if system == "absent":
            return f"{_INSTALL}  # in admitd's source: one system daemon for all"
        if not uid:
            return "sudo admit doctor"
        if _has_joined(uid):
            return f"{sudo()}runuser -u {shlex.quote(user(uid))} -- admit doctor  # it says how they end it"
        return _join(uid)
    if sockets := list(filter(None, map(daemons.socket_of, pids))):
        shutdowns = (f"ADMIT_SOCKET={shlex.quote(socket)} admit shutdown" for socket in sockets)
        return f"{'; '.join(shutdowns)}  # it waits for the running jobs"
    return "admit doctor  # again in a moment: that daemon is still starting, or already exiting"
