"""The calling side of a varlink connection. It outlasts a restart of the daemon by repeating the call."""

from __future__ import annotations

import time

from admitd.core.errors import ERRORS, AdmitError, DeadlineExceeded, InvalidRequest, LimitReached, NotAdmitted
from admitd.cpython import socket
from admitd.protocol import escaping, fastjson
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

# How long a daemon may leave unread what it was sent. One that reads may take as long as it likes to reply.
_SILENCE = 70.0  # longer than its unit's watchdog takes to replace it
_SILENCE_WHEN_LATE = 10.0  # once the caller's own time is up; it may only be starting on a busy host
_STOPPED = 5.0  # if it is known to be stopped, and the caller has no place or job to lose
_STOPPED_WHEN_LATE = 1.0
_TICK = 0.5
_RAREST_PROBE = 30.0
_ABOUT_OWN_JOB = ("Start", "Finish", "BeginStep", "EndStep")
_NEVER = float("inf")


class Unreachable(AdmitError):
    """No daemon answers. `passing` if one may yet."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


def _error(name: str, parameters: Json) -> AdmitError:
    if name == "org.varlink.service.InvalidParameter":
        invalid = InvalidRequest(parameters.get("message") or f"invalid {parameters.get('parameter')}")
        invalid.parameter = parameters.get("parameter")
        return invalid
    kind = ERRORS.get(name.removeprefix(f"{INTERFACE}."))
    if kind is None:
        return AdmitError(f"the daemon answered {name} {parameters}; if it is older than this client, restart it")
    return kind(parameters["message"], parameters.get("id"))


def _time_limit(method: str, parameters: Mapping[str, Any]) -> tuple[float, type[AdmitError]]:
    """How long the caller has allowed this call to wait, and the error for running out of that time."""
    limits: dict[str, type[AdmitError]] = {}
    if method == "Wait":
        limits = {"timeout": Unreachable}
    elif method in ("Admit", "AdmitGroup"):
        limits = {"max_wait": NotAdmitted, "deadline": DeadlineExceeded}
    given = [
        (request[name], kind)
        for request in parameters.get("requests", [parameters])
        for name, kind in limits.items()
        if isinstance(request.get(name), int | float)
    ]
    return min(given, key=lambda limit: limit[0], default=(_NEVER, Unreachable))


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
        self.has_work = False  # its user has jobs running, so it waits for a stopped daemon as for an absent one
        self._hurried = False
        self._deadline = _NEVER
        self._too_late: type[AdmitError] = Unreachable
        self._sent_at = 0.0
        self._has_stake = False  # the daemon has taken up this call, or it is about a job that this caller runs

    def hurry(self) -> None:
        """The caller has been asked to end, so from now on it waits only for a daemon that answers."""
        self._hurried = True

    def close(self) -> None:
        """Closing cancels a call that waits."""
        if self._socket:
            self._socket.close()
        self._socket, self._framer = None, Framer(_MAX_REPLY)

    def call(
        self, method: str, parameters: Mapping[str, object], on_update: Callable[[Json], None] | None = None
    ) -> Op[Json]:
        """The last reply. With `on_update` the call is a stream, and the replies before the last go there."""
        seconds, self._too_late = _time_limit(method, parameters)
        self._deadline = time.monotonic() + seconds
        try:
            return (yield from self._repeat(method, parameters, on_update))
        finally:
            self._deadline, self._too_late = _NEVER, Unreachable

    def _repeat(
        self, method: str, parameters: Mapping[str, object], on_update: Callable[[Json], None] | None
    ) -> Op[Json]:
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
                if method == "Wait" and self._deadline != _NEVER:
                    yield from self.open()
                    parameters = {**parameters, "timeout": max(self._deadline - time.monotonic(), 0)}
            except BaseException as error:
                if not isinstance(error, AdmitError):
                    self.close()  # the reply is still to come, and would be taken for the next call's
                raise

    def send(self, method: str, parameters: Mapping[str, object], *, more: bool = False) -> Op[None]:
        message: Json = {"method": method if "." in method else f"{INTERFACE}.{method}", "parameters": parameters}
        if more:
            message["more"] = True
        data = memoryview(escaping.escape_call(fastjson.dumps(message)) + b"\0")
        sock = yield from self.open()
        self._sent_at, self._has_stake = time.monotonic(), self.has_work or method in _ABOUT_OWN_JOB
        while data:
            try:
                data = data[sock.send(data, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                yield from self._await_reading(sock, Wait(write=[sock.fileno()], timeout=_TICK))
            except ConnectionError:
                return  # `receive` finds the daemon's refusal, or its absence

    def receive(self) -> Op[tuple[Json, bool]]:
        """One reply, and whether more follow."""
        assert self._socket
        while (frame := self._framer.next()) is None:
            yield from self._await_reply(self._socket)
            try:
                data = self._socket.recv(1 << 17)
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            if not data:
                raise Dropped
            self._framer.feed(data)
        reply = fastjson.loads(escaping.unescape(frame))
        if reply.get("error") == f"{INTERFACE}.CannotStart":
            if self._served:  # a caller that has a place or a job gives the operator time to mend it
                raise Dropped
            self.close()
            raise Unreachable(reply["parameters"]["message"])
        self._lost_at, self._served, self._has_stake = None, True, True
        if "error" in reply:
            error = _error(reply["error"], reply.get("parameters") or {})
            if isinstance(error, LimitReached):
                self.close()  # the daemon hangs up after some of these
            raise error
        return reply.get("parameters") or {}, bool(reply.get("continues"))

    def _await_reply(self, sock: socket.socket) -> Op[None]:
        """Probes come ever less often, because thousands of callers may be waiting."""
        while True:
            now = time.monotonic()
            pause = min(1 + (now - self._sent_at) / 4, _RAREST_PROBE, max(self._deadline - now, 1))
            if (yield Wait([sock.fileno()], timeout=pause)):
                return
            from admitd.protocol import liveness

            if not liveness.has_unread(sock):
                self._has_stake = True
                liveness.probe(sock)
            if (yield from self._await_reading(sock, Wait([sock.fileno()], timeout=_TICK))):
                return

    def _await_reading(self, sock: socket.socket, tick: Wait) -> Op[bool]:
        """Until the socket is ready, which gives True, or the daemon has read all that it was sent."""
        from admitd.protocol import liveness

        silence = 0.0  # counted in ticks, so that time in which this process was itself stopped does not count
        while not (yield tick):
            if not liveness.has_unread(sock):
                return False
            silence += _TICK
            if pid := liveness.stopped_peer(sock):
                allowed = _STOPPED_WHEN_LATE if self._is_late else _SILENCE if self._has_stake else _STOPPED
                why = f"its process is stopped; `kill -CONT {pid}` lets it go on"
            else:
                allowed = _SILENCE_WHEN_LATE if self._is_late else _SILENCE
                why = f"it has read nothing for {silence:.0f}s; see `admit doctor`"
            if silence >= allowed:
                raise self._give_up(f"the daemon does not answer: {why}")
        return True

    @property
    def _is_late(self) -> bool:
        return self._hurried or time.monotonic() >= self._deadline

    def _give_up(self, message: str) -> AdmitError:
        self.close()
        self._lost_at = None
        return (self._too_late if time.monotonic() >= self._deadline else Unreachable)(message)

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
        elif now - self._lost_at > min(self.patience, _SILENCE_WHEN_LATE if self._is_late else _NEVER):
            away = now - self._lost_at
            raise self._give_up(f"the daemon went away and has not answered for {away:.0f}s; see `admit doctor`")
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
