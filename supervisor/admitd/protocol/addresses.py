"""Where the daemon's socket, state and config are."""

from __future__ import annotations

import os

from admitd.cpython import socket

SYSTEM_SOCKET = "/run/admitd/socket"
SYSTEM_STATE = "/var/lib/admitd"
SYSTEM_CONFIG = "/etc/admitd/config.toml"
LOCK = "lock"  # in the state folder; holds the daemon's pid and socket, a line each
STARTUP_ERROR = "startup-error"  # in the state folder; a symlink whose target says why the last daemon could not start
_MAX_SOCKET_PATH = 107


def _xdg(variable: str) -> str | None:
    value = os.environ.get(variable, "")
    return value if value.startswith("/") else None  # the specification has relative paths ignored


def usual_user_state() -> str:
    """Hosts that share a home folder cannot all use it; `statefolder.user_state` gives this host's."""
    return f"{_xdg('XDG_STATE_HOME') or os.path.expanduser('~/.local/state')}/admitd"


def user_config() -> str:
    return f"{_xdg('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/admitd/config.toml"


def user_socket(state: str) -> str:
    """After su or sudo, XDG_RUNTIME_DIR can name another user's folder, or one that is gone."""
    runtime = _xdg("XDG_RUNTIME_DIR")
    if runtime and os.path.isdir(runtime) and os.stat(runtime).st_uid == os.geteuid():
        return f"{runtime}/admitd/socket"
    return f"{state}/socket"


def unix_socket(path: str, *, listen: bool = False) -> socket.socket:
    """A connected or bound socket. A path too long for a socket address is reached through its folder."""
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    folder = None
    try:
        if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
            folder = os.open(os.path.dirname(path), os.O_PATH)
            path = f"/proc/self/fd/{folder}/{os.path.basename(path)}"
        sock.setblocking(False)
        if listen:
            sock.bind(path)
        else:
            sock.connect(path)
    except BaseException:
        sock.close()
        raise
    finally:
        if folder is not None:
            os.close(folder)
    return sock
