"""One client's connection: framing, one call at a time, and bounds on what it can make the daemon hold."""

import asyncio
import os
import select
from collections.abc import Awaitable, Callable

import msgspec

from admitd.core.errors import ERRORS, AdmitError, InternalError, LimitReached
from admitd.core.quantities import format_size
from admitd.daemon.config import Limits
from admitd.daemon.rpc.peer import Peer
from admitd.daemon.storage.journal import log
from admitd.protocol.encoding import encode_reply
from admitd.protocol.escaping import unescape
from admitd.protocol.framing import INTERFACE, Framer, Oversized

_INBOX = memoryview(bytearray(1 << 16))  # for all connections, since what is read is copied at once
_SMALL_CALL = 1024  # always let in, so that a user at the bound can still look and stop


class VarlinkError(Exception):
    """An error of org.varlink.service."""

    def __init__(self, name: str, **parameters: str) -> None:
        self.reply = {"error": f"org.varlink.service.{name}", "parameters": parameters}


class HungUp(Exception):
    """The caller left while its call was waiting."""


def error_reply(error: AdmitError) -> dict[str, object]:
    name = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in ERRORS)
    return {"error": f"{INTERFACE}.{name}", "parameters": {"message": error.message, "id": error.id}}


class Account:
    """What one user's connections hold."""

    def __init__(self, limits: Callable[[], Limits]) -> None:
        self.limits = limits
        self.connections: set[Connection] = set()
        self.calls = 0  # unfinished, apart from waits
        self.asked = 0  # the bytes of all unfinished calls
        self.buffered = 0


class Call:
    def __init__(self, connection: "Connection", size: int) -> None:
        self.peer = connection.peer
        self.size = size
        self.more = self.oneway = False
        self._connection = connection
        self._sleeper: asyncio.Future[None] | None = None

    def update(self, reply: msgspec.Struct) -> None:
        """A reply that is not the last, for a caller that asked for `more`."""
        if self.more and not self.oneway:
            self._connection.send({"parameters": reply, "continues": True})

    def hold_open(self) -> None:
        """The caller sees its connection end only when this process has, and with it the lock on the state folder."""
        self._connection.hold_open()

    @property
    def is_abandoned(self) -> bool:
        """The caller wanted a reply, and has closed its connection in both directions without one."""
        return not self.oneway and self._connection.is_closed_by_peer

    @property
    def is_waiting(self) -> bool:
        return self._sleeper is not None and not self._sleeper.done()

    def nudge(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, timeout: float | None = None) -> None:
        """Until a nudge or the timeout. A hang-up cancels a call only here, so what was accepted is finished."""
        connection, loop = self._connection, asyncio.get_running_loop()
        if not connection.hung_up:
            self._sleeper = loop.create_future()
            timer = None if timeout is None else loop.call_later(timeout, self.nudge)
            connection.account.calls -= 1
            try:
                await self._sleeper
            finally:
                connection.account.calls += 1
                if timer:
                    timer.cancel()
        if connection.hung_up:
            raise HungUp


Dispatch = Callable[[Call, bytes], Awaitable[object]]


class Connection(asyncio.BufferedProtocol):
    def __init__(self, peer: Peer, account: Account, dispatch: Dispatch, on_close: Callable[[], None]) -> None:
        self.peer, self.account = peer, account
        self.hung_up = False
        self.call: Call | None = None
        self.buffered = 0
        self._dispatch, self._on_close = dispatch, on_close
        self._framer = Framer(account.limits().message)
        self._transport: asyncio.Transport | None = None
        self._task: asyncio.Task[None] | None = None
        self._congested = False
        self._unsent = bytearray()  # the transport's own queue takes longer to measure with every message in it
        account.connections.add(self)

    @property
    def is_answering(self) -> bool:
        """A reply is on its way, as opposed to a call that waits."""
        return self._congested or (self.call is not None and not self.call.is_waiting)

    @property
    def is_closed_by_peer(self) -> bool:
        if self._transport is None:
            return True
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket").fileno(), select.POLLHUP)
        return bool(poll.poll(0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        transport.set_write_buffer_limits(0)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _INBOX

    def buffer_updated(self, nbytes: int) -> None:
        self._framer.feed(_INBOX[:nbytes])
        self._advance()

    def eof_received(self) -> bool:
        self._hang_up()
        self._advance()
        return True  # it may have closed only its own direction, and still be reading

    def connection_lost(self, exc: Exception | None) -> None:
        self._let_go()
        self._hang_up()
        self.account.connections.discard(self)
        self._on_close()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        asyncio.get_running_loop().call_soon(self._flush)  # the transport cannot be closed from inside this call

    def send(self, message: object) -> None:
        if self._transport and not self._transport.is_closing():
            (self._unsent.extend if self._congested else self._transport.write)(encode_reply(message))
            if self._congested:
                self._account_for_buffers()

    def refuse(self, message: str) -> None:
        """Say why, if that can be sent at once, and drop the connection with all that it holds."""
        if transport := self._transport:
            if not self._congested and not transport.is_closing():
                transport.write(encode_reply(error_reply(LimitReached(message))))
            self._let_go()
            transport.abort()

    def hold_open(self) -> None:
        if self._transport and not self._transport.is_closing():
            os.dup(self._transport.get_extra_info("socket").fileno())

    def cut_off(self) -> None:
        """The daemon is exiting. Its waiting call is not cancelled, so the client keeps its place."""
        if self._task:
            self._task.cancel()
        if self._transport:
            self._transport.abort()

    def _let_go(self) -> None:
        self._transport, self._framer, self._unsent = None, Framer(0), bytearray()
        self._account_for_buffers()

    def _flush(self) -> None:
        unsent, self._unsent, self._congested = self._unsent, bytearray(), False
        if self._transport and not self._transport.is_closing():
            self._transport.write(unsent)
        self._advance()

    def _hang_up(self) -> None:
        self.hung_up = True
        if self.call:
            self.call.nudge()

    def _advance(self) -> None:
        transport = self._transport
        if transport is None or transport.is_closing():
            return
        if self.call is None and not self._congested:
            try:
                frame = self._framer.next()
            except Oversized:
                self.refuse(f"the message is over the limit of {format_size(self._framer.limit)} ([limits] message)")
                return
            if frame is not None:
                self.call = Call(self, len(frame))
                self._task = asyncio.create_task(self._answer(self.call, frame))
            elif self.hung_up:
                transport.close()
        if not self.hung_up:
            (transport.pause_reading if len(self._framer) > self._framer.limit else transport.resume_reading)()
        self._account_for_buffers()

    async def _answer(self, call: Call, frame: bytes) -> None:
        reply: object = None
        self.account.calls += 1
        self.account.asked += call.size
        try:
            if self.account.calls > (most := self.account.limits().calls):
                raise LimitReached(f"you have {most} unfinished calls ([limits] calls); try again shortly")
            if self.account.asked > (most := self.account.limits().requests) and call.size > _SMALL_CALL:
                raise LimitReached(f"your unfinished calls take {format_size(most)} ([limits] requests); let some end")
            answer = self._dispatch(call, unescape(frame))
            del frame  # a call may wait for days
            reply = {"parameters": await answer}
        except AdmitError as error:
            reply = error_reply(error)
        except VarlinkError as error:
            reply = error.reply
        except HungUp:
            if self._transport:
                self._transport.close()
        except Exception as error:
            log.exception("a call failed")
            reply = error_reply(InternalError(f"admitd failed with {error!r}; its log has the traceback"))
        finally:
            self.account.calls -= 1
            self.account.asked -= call.size
        self.call = self._task = None
        if reply and not call.oneway:
            self.send(reply)
        self._advance()

    def _account_for_buffers(self) -> None:
        account, transport = self.account, self._transport
        now = len(self._framer) + len(self._unsent) + (transport.get_write_buffer_size() if transport else 0)
        grew, account.buffered, self.buffered = now > self.buffered, account.buffered + now - self.buffered, now
        if grew and account.buffered > (most := account.limits().buffered):
            max(account.connections, key=lambda each: each.buffered).refuse(
                f"your connections hold over {format_size(most)} of unfinished or unread messages ([limits] buffered)"
            )
