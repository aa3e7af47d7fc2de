"""What a daemon must have before it serves: the lock on its state folder, and its sockets."""

import grp
import os
import socket
import stat
from contextlib import suppress

from admitd.core.errors import AdmitError, CannotStart
from admitd.daemon.rpc.connection import error_reply
from admitd.protocol.addresses import LOCK, unix_socket
from admitd.protocol.encoding import encode_reply

GROUP = "admit"
_BACKLOG = 4096


class AlreadyRunning(AdmitError):
    pass


def lock(state: str, first_socket: str, *, system: bool) -> int:
    """A record lock, because a client can test one without taking it. Held for as long as the descriptor is open."""
    os.makedirs(state, 0o700, exist_ok=True)
    if system:
        os.chmod(state, 0o711)  # users' workspaces are below it
    fd = os.open(f"{state}/{LOCK}", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.lockf(fd, os.F_TLOCK, 0)
    except (BlockingIOError, PermissionError):
        pid, _, path = os.fsdecode(os.read(fd, 8192)).strip().partition("\n")
        os.close(fd)
        raise AlreadyRunning(
            f"a daemon (pid {pid}) already serves {state} at {path}; `admit shutdown` ends it"
        ) from None
    with suppress(OSError):  # on a full disk, clients still find the usual sockets
        os.ftruncate(fd, os.pwrite(fd, os.fsencode(f"{os.getpid()}\n{first_socket}\n"), 0))
    return fd


def activated() -> list[socket.socket]:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    try:
        from pystemd.daemon import LISTEN_FDS_START, listen_fds
    except ImportError:
        raise AdmitError("socket activation needs pystemd: pip install 'admitd[systemd]'") from None
    listeners = [socket.socket(fileno=LISTEN_FDS_START + index) for index in range(listen_fds(True))]
    for listener in listeners:
        listener.listen(_BACKLOG)  # SO_PEERCRED names the last process to listen, so callers can see if it is stopped
    return listeners


def turn_away(listeners: list[socket.socket], message: str) -> None:
    """Tell the callers that wait why the daemon cannot start. Left queued, they would have it started for ever."""
    reply = encode_reply(error_reply(CannotStart(f"the daemon could not start: {message}")))
    for listener in listeners:
        listener.setblocking(False)
        with suppress(BlockingIOError):
            for _ in range(_BACKLOG):
                with listener.accept()[0] as connection, suppress(OSError):
                    connection.send(reply, socket.MSG_DONTWAIT)


def listen(path: str, *, system: bool) -> socket.socket:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder)
        os.chmod(folder, 0o755 if system else 0o700)
    try:
        unix_socket(path).close()
    except FileNotFoundError:
        pass
    except ConnectionRefusedError:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise AdmitError(f"{path} is in the way of the socket; remove it, or choose another path") from None
        os.unlink(path)
    else:
        raise AdmitError(f"another daemon already listens on {path}; `admit shutdown` ends it")
    listener = socket.socket(fileno=unix_socket(path, listen=True).detach())
    os.chmod(path, 0o600)
    if system:
        with suppress(KeyError):  # without the group it is for root alone
            os.chown(path, -1, grp.getgrnam(GROUP).gr_gid)
            os.chmod(path, 0o660)
    listener.listen(_BACKLOG)
    return listener
