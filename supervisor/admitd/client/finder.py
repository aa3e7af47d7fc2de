"""Finding the daemon, and starting a private one when there is none."""

from __future__ import annotations

import errno
import os

from admitd.cpython import socket
from admitd.protocol import addresses, statefolder
from admitd.protocol.link import Link, Unreachable
from admitd.protocol.ops import Wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from admitd.protocol.ops import Op

_NOBODY_THERE = (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTDIR)


class NoDaemon(Unreachable):
    """None is running, and this caller does not start one."""


def try_connect(path: str) -> Op[socket.socket | OSError]:
    for _ in range(3000):
        try:
            return addresses.unix_socket(path)
        except BlockingIOError:  # its backlog is full
            yield Wait(timeout=0.01)
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EAFNOSUPPORT):
                raise Unreachable(
                    f"a sandbox forbids Unix sockets here ({error.strerror}), so no daemon can be reached. Allow "
                    f"AF_UNIX and {path} in the sandbox's settings, or call admit from outside it"
                ) from None
            return error
    raise Unreachable(f"the daemon at {path} accepts no connections; see `admit doctor`")


class Finder:
    """Once it has reached a daemon it stays with it: another would not know the same ids."""

    def __init__(
        self, socket: str | None = None, *, start: bool = True, on_notice: Callable[[str], None] | None = None
    ) -> None:
        self._fixed = socket or os.environ.get("ADMIT_SOCKET") or None
        self._private = False
        self._start, self._on_notice = start, on_notice
        self._usual_state = addresses.usual_user_state()
        self._state = ""  # this host's, once a private daemon is looked for

    def link(self) -> Link:
        return Link(self.connect)

    def connect(self) -> Op[socket.socket]:
        if self._fixed:
            found = yield from try_connect(self._fixed)
            if isinstance(found, OSError):
                advice = "join its group, admit" if found.errno == errno.EACCES else "start it, or unset ADMIT_SOCKET"
                message = f"no daemon answers at {self._fixed} ({found.strerror}); {advice}"
                # A socket that systemd has just made anew does not have its group yet.
                raise Unreachable(message, passing=found.errno in (*_NOBODY_THERE, errno.EACCES))
            return found
        if not self._private:
            if not isinstance(found := (yield from try_connect(addresses.SYSTEM_SOCKET)), OSError):
                self._fixed = addresses.SYSTEM_SOCKET
                return found
            if found.errno == errno.ECONNREFUSED:  # a private daemon would not see the promises that still stand
                raise Unreachable(
                    "the system daemon has been stopped; as root, run `systemctl start admitd.socket`, or remove "
                    f"{addresses.SYSTEM_SOCKET} if it is gone for good"
                )
        self._private, self._state = True, statefolder.user_state(self._usual_state)
        if private := (yield from self._connect_private()):
            return private
        if not self._start:
            raise NoDaemon("no daemon is running")
        from admitd.client.starter import start_daemon

        self._state = statefolder.user_state(self._usual_state, claim=True)
        return (yield from start_daemon(self._state, self._connect_private, self._on_notice))

    def _connect_private(self) -> Op[socket.socket | None]:
        for path in self._private_sockets():
            if not isinstance(found := (yield from try_connect(path)), OSError):
                return found
        return None

    def _private_sockets(self) -> Iterator[str]:
        yield addresses.user_socket(self._state)
        if announced := statefolder.announced_socket(self._state):
            yield announced
        yield f"{self._state}/socket"
        if not os.environ.get("XDG_RUNTIME_DIR") and not os.environ.get("XDG_STATE_HOME"):
            yield f"/run/user/{os.geteuid()}/admitd/socket"  # the user's socket unit, as seen from cron
