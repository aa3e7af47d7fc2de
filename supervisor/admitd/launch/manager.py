"""The daemon's way to the service manager."""

import asyncio
import itertools
import socket
import subprocess
from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from admitd.host.children import end_helper, start_helper

TIMEOUT = 30.0
LINGER = 60.0  # an idle helper exits, to give its memory back
_IN_FLIGHT = 32  # so few requests always fit in the socket's buffer


class ManagerError(Exception):
    """`name` is the D-Bus error's. Without one, the manager did not answer."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name.rpartition(".")[2]


class Manager:
    def __init__(self, address: str) -> None:
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._helper: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._serials = itertools.count()
        self._in_flight = asyncio.Semaphore(_IN_FLIGHT)
        self._used = 0.0
        self.watched: set[int] = set()  # executions in scopes; the helper stays, to hear if somebody stops one
        self.on_stop: Callable[[str], None] = lambda scope: None

    async def call(self, method: str, *arguments: object) -> Any:
        """A method of `Bus`. Those that queue a job return its result."""
        async with self._in_flight:
            serial, self._used = next(self._serials), self._loop.time()
            deadline = self._loop.call_later(TIMEOUT, self.close, f"it did not answer within {TIMEOUT:.0f}s")
            try:
                self._connection().send(msgpack.encode((serial, method, arguments)))
                reply = self._calls[serial] = self._loop.create_future()
                return await reply
            except OSError as error:
                self.close()
                raise ManagerError(f"the helper that calls it failed: {error}") from None
            finally:
                deadline.cancel()
                self._calls.pop(serial, None)

    def close(self, why: str = "the connection to it was lost") -> None:
        if self._helper:
            (process, connection), self._helper = self._helper, None
            self._loop.remove_reader(connection)
            connection.close()
            end_helper(process)
        for reply in self._calls.values():
            if not reply.done():
                reply.set_exception(ManagerError(why))

    def _connection(self) -> socket.socket:
        if self._helper is None:
            process, ours = start_helper("admitd.launch.helper", self._address, kind=socket.SOCK_SEQPACKET)
            self._helper = process, ours
            self._loop.add_reader(ours, self._receive, ours)
            self._loop.call_later(LINGER, self._retire, ours)
        return self._helper[1]

    def _retire(self, connection: socket.socket) -> None:
        if self._helper and self._helper[1] is connection:
            if self._calls or self.watched or self._loop.time() - self._used < LINGER:
                self._loop.call_later(LINGER / 4, self._retire, connection)
            else:
                self.close()

    def _receive(self, connection: socket.socket) -> None:
        try:
            data = connection.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self.close()
            return
        serial, result, error = msgpack.decode(data)
        if serial is None:
            self.on_stop(result)
        elif (reply := self._calls.get(serial)) and not reply.done():
            if error:
                reply.set_exception(ManagerError(error[1] or error[0], error[0]))
            else:
                reply.set_result(result)
