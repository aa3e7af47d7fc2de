"""The listening sockets, and who gets a connection."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from admitd.core.errors import AdmitError, LimitReached, NotPermitted
from admitd.daemon.config import Limits
from admitd.daemon.rpc.connection import Account, Connection, Dispatch, error_reply
from admitd.daemon.rpc.peer import Peer
from admitd.daemon.storage.journal import log
from admitd.protocol.encoding import encode_reply


class Server:
    def __init__(
        self, listeners: list[socket.socket], dispatch: Dispatch, limits: Callable[[], Limits], *, shared: bool
    ) -> None:
        self._listeners, self._dispatch, self._limits, self._shared = listeners, dispatch, limits, shared
        self._loop = asyncio.get_running_loop()
        self._accounts: dict[int, Account] = {}
        self._opening: set[asyncio.Task[object]] = set()
        self._accepting = False
        self.on_accept: Callable[[], None] = lambda: None
        self.last_close = self._loop.time()

    @property
    def connections(self) -> list[Connection]:
        return [connection for account in self._accounts.values() for connection in account.connections]

    def start(self) -> None:
        self._accepting = True
        for listener in self._listeners:
            listener.setblocking(False)
            self._listen(listener)

    def stop(self) -> None:
        self._accepting = False
        for listener in self._listeners:
            self._loop.remove_reader(listener)

    def accept_pending(self) -> None:
        for listener in self._listeners if self._accepting else ():
            self._accept(listener)

    def _listen(self, listener: socket.socket) -> None:
        if self._accepting:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(32):
            try:
                connection, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                log.warning("cannot accept connections for now: %s", error)
                self._loop.remove_reader(listener)
                self._loop.call_later(0.5, self._listen, listener)
                return
            try:
                protocol = self._admit(Peer(connection))
            except AdmitError as refusal:
                with connection, suppress(OSError):
                    reply = encode_reply(error_reply(refusal))
                    connection.send(reply, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            else:
                self.on_accept()
                self._open(connection, protocol)

    def _admit(self, peer: Peer) -> Connection:
        if not self._shared and not peer.is_operator:
            raise NotPermitted(f"this daemon is private to uid {os.geteuid()}; unset ADMIT_SOCKET to use your own")
        account = self._accounts.get(peer.uid) or self._accounts.setdefault(peer.uid, Account(self._limits))
        if len(account.connections) >= (most := self._limits().connections):
            raise LimitReached(f"you have {most} open connections ([limits] connections); close some")
        return Connection(peer, account, self._dispatch, self._closed)

    def _open(self, connection: socket.socket, protocol: Connection) -> None:
        task = self._loop.create_task(self._loop.connect_accepted_socket(lambda: protocol, connection))
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)

    def _closed(self) -> None:
        self.last_close = self._loop.time()
