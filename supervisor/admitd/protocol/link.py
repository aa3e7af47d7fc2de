"""The calling side of a varlink connection. It outlasts a restart of the daemon by repeating the call."""

from __future__ import annotations

import time

from admitd.core.errors import ERRORS, AdmitError, InvalidRequest, LimitReached
from admitd.cpython import socket
from admitd.protocol import fastjson
from admitd.protocol.framing import INTERFACE, Framer
from admitd.protocol.ops import Wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from admitd.protocol.ops import Op

    Json = dict[str, Any]
else:
    Json = dict

PATIENCE = 60.0  # how long a daemon that was there may stay away
_MAX_REPLY = 1 << 28


class Unreachable(AdmitError):
    """No daemon answers. `passing` if one may yet."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


def _error(name: str, parameters: Json) -> AdmitError:
    if name == "org.varlink.service.InvalidParameter":
        return InvalidRequest(parameters.get("message") or f"invalid {parameters.get('parameter')}")
    kind = ERRORS.get(name.removeprefix(f"{INTERFACE}."))
    if kind is None:
        return AdmitError(f"the daemon answered {name} {parameters}; if it is older than this client, restart it")
    return kind(parameters["message"], parameters.get("id"))


class Link:
    def __init__(
        self, connect: Callable[[], Op[socket.socket]], patience: float = PATIENCE, *, expected: bool = False
    ) -> None:
        """A daemon that is `expected` was there before this link was made, so it is waited for from the first."""
        self._connect = connect
        self.patience = patience
        self._socket: socket.socket | None = None
        self._framer = Framer(_MAX_REPLY)
        self._served = expected
        self._lost_at: float | None = None
        self._connected_at: float | None = 0 if expected else None

    def close(self) -> None:
        """Closing cancels a call that waits."""
        if self._socket:
            self._socket.close()
        self._socket, self._framer = None, Framer(_MAX_REPLY)

    def call(
        self, method: str, parameters: Mapping[str, object], on_update: Callable[[Json], None] | None = None
    ) -> Op[Json]:
        """The last reply. With `on_update` the call is a stream, and the replies before the last go there."""
        while True:
            try:
                yield from self.send(method, parameters, more=on_update is not None)
                while True:
                    reply, continues = yield from self.receive()
                    if not continues or on_update is None:
                        return reply
                    on_update(reply)
            except Dropped:
                yield from self.recover()
            except BaseException as error:
                if not isinstance(error, AdmitError):
                    self.close()  # the reply is still to come, and would be taken for the next call's
                raise

    def send(self, method: str, parameters: Mapping[str, object], *, more: bool = False) -> Op[None]:
        message: Json = {"method": f"{INTERFACE}.{method}", "parameters": parameters}
        if more:
            message["more"] = True
        data = memoryview(fastjson.dumps(message) + b"\0")
        sock = yield from self.open()
        while data:
            try:
                data = data[sock.send(data, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                yield Wait(write=[sock.fileno()])
            except ConnectionError:
                return  # `receive` finds the daemon's refusal, or its absence

    def receive(self) -> Op[tuple[Json, bool]]:
        """One reply, and whether more follow."""
        assert self._socket
        while (frame := self._framer.next()) is None:
            yield Wait([self._socket.fileno()])
            try:
                data = self._socket.recv(1 << 17)
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            if not data:
                raise Dropped
            self._framer.feed(data)
        reply = fastjson.loads(frame)
        if reply.get("error") == f"{INTERFACE}.CannotStart":
            if self._served:  # a caller that has a place or a job gives the operator time to mend it
                raise Dropped
            self.close()
            raise Unreachable(reply["parameters"]["message"])
        self._lost_at, self._served = None, True
        if "error" in reply:
            error = _error(reply["error"], reply.get("parameters") or {})
            if isinstance(error, LimitReached):
                self.close()  # the daemon hangs up after some of these
            raise error
        return reply.get("parameters") or {}, bool(reply.get("continues"))

    def open(self) -> Op[socket.socket]:
        while self._socket is None:
            try:
                self._socket = yield from self._connect()
                self._connected_at = time.monotonic()
            except Unreachable as error:
                if not (error.passing and self._connected_at is not None):
                    raise
                yield from self.recover()
        return self._socket

    def recover(self) -> Op[None]:
        """Pause before the next try, the longer the more time has passed."""
        now = time.monotonic()
        was_back = self._socket is not None and now - (self._connected_at or 0) > 1
        self.close()
        if self._lost_at is None or was_back:
            self._lost_at = now
        elif now - self._lost_at > self.patience:
            self._lost_at = None
            raise Unreachable(f"the daemon went away and has not answered for {self.patience:.0f}s; see `admit doctor`")
        yield Wait(timeout=min((now - self._lost_at) / 4 + 0.005, 0.5))

    def attend(self) -> Op[None]:
        """Stay connected while no call is under way, so that a daemon that dies is started again."""
        try:
            while True:
                yield Wait([(yield from self.open()).fileno()])
                yield from self.recover()
        except Unreachable:
            pass  # the job is not harmed, and the call that reports its end tries again


class Dropped(Exception):
    """The connection ended before the reply."""
