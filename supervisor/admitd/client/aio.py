"""The asyncio client. Cancelling a call withdraws its request, and stops its command."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from contextlib import closing
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import msgspec

from admitd.client import streams
from admitd.client.arguments import Options, Ref, Text
from admitd.client.session import Session
from admitd.protocol.ops import Op, Wait
from admitd.protocol.types import Execution, Notice

P = ParamSpec("P")
T = TypeVar("T")


async def _ready(wait: Wait) -> list[int]:
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()
    ready: list[int] = []

    def wake(fd: int | None = None) -> None:
        if fd is not None and fd not in ready:
            ready.append(fd)
        if not done.done():
            done.set_result(None)

    timer = None if wait.timeout is None else loop.call_later(wait.timeout, wake)
    try:
        for fd in wait.read:
            loop.add_reader(fd, wake, fd)
        for fd in wait.write:
            loop.add_writer(fd, wake, fd)
        await done
    finally:
        for fd in wait.read:
            loop.remove_reader(fd)
        for fd in wait.write:
            loop.remove_writer(fd)
        if timer:
            timer.cancel()
    return ready


async def drive(op: Op[T]) -> T:
    try:
        wait = next(op)
        while True:
            try:
                ready = await _ready(wait)
            except BaseException as interruption:
                wait = op.throw(interruption)
            else:
                wait = op.send(ready)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def _awaited(
    operation: Callable[Concatenate[Session, P], Op[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await drive(operation(client._session, *args, **kwargs))

    return method


class AsyncReservation:
    """As Reservation. The request is made when it is awaited, or entered with `async with`."""

    id: int
    execution: Execution
    joined: bool

    def __init__(self, session: Session, admission: Op[tuple[Execution, bool]] | Execution) -> None:
        self._session, self._admission = session, None if isinstance(admission, Execution) else admission
        if isinstance(admission, Execution):
            self.id, self.execution, self.joined = admission.id, admission, False

    async def bind(self, pid: int) -> Execution:
        return await self._update(self._session.bind(self.id, pid))

    async def transfer(self, pid: int) -> Execution:
        return await self._update(self._session.transfer(self.id, pid))

    async def clear(self, returncode: int | None = None) -> Execution:
        return await self._update(self._session.clear(self.id, returncode))

    async def cancel(self) -> Execution:
        return await self._update(self._session.cancel(self.id))

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if admission := self._admission:
            self._admission = None
            self.execution, self.joined = await drive(admission)
            self.id = self.execution.id
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self.joined and self.execution.ended is None:
            await self._update(self._session.leave(self.execution))

    async def _update(self, operation: Op[Execution]) -> Execution:
        self.execution = await drive(operation)
        return self.execution


class AsyncClient:
    """As Client, with every method awaited. Tasks can share one."""

    def __init__(self, socket: Text | None = None) -> None:
        self._session = Session(socket)
        weakref.finalize(self, self._session.close)

    async def close(self) -> None:
        self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def reserve(self, *, wait: bool = True, **options: Unpack[Options]) -> AsyncReservation:
        return AsyncReservation(self._session, self._session.admit(wait, options))

    async def reserve_group(self, requests: Iterable[Options]) -> list[AsyncReservation]:
        return [AsyncReservation(self._session, each) for each in await drive(self._session.admit_group(requests))]

    async def follow(self, id: Ref, *, tail: int | None = None) -> AsyncIterator[bytes]:
        with closing(self._session.finder.link()) as link:
            output = streams.Output(link, await drive(self._session.find(id)), follow=True, tail=tail)
            while (piece := await drive(output.next())) is not None:
                yield piece

    async def events(self, id: Ref | None = None) -> AsyncIterator[Notice]:
        with closing(self._session.finder.link()) as link:
            events = streams.Events(link, None if id is None else await drive(self._session.find(id)))
            while (some := await drive(events.next())) is not None:
                for notice in msgspec.convert(some, tuple[Notice, ...]):
                    yield notice

    run = _awaited(Session.run)
    submit = _awaited(Session.submit)
    resume = _awaited(Session.resume)
    step = _awaited(Session.step)
    wait = _awaited(Session.wait)
    logs = _awaited(Session.logs)
    stop = _awaited(Session.stop)
    stop_tenant = _awaited(Session.stop_tenant)
    pause = _awaited(Session.pause)
    set_priority = _awaited(Session.set_priority)
    plan = _awaited(Session.plan)
    bind = _awaited(Session.bind)
    transfer = _awaited(Session.transfer)
    clear = _awaited(Session.clear)
    cancel = _awaited(Session.cancel)
    recover = _awaited(Session.recover)
    show = _awaited(Session.show)
    list = _awaited(Session.executions)
    usage = _awaited(Session.usage)
    status = _awaited(Session.status)
    drain = _awaited(Session.drain)
    shutdown = _awaited(Session.shutdown)
    gc = _awaited(Session.gc)
    workspaces = _awaited(Session.workspaces)
    discard_workspace = _awaited(Session.discard_workspace)
    repair = _awaited(Session.repair)
    scopes = _awaited(Session.scopes)
    report_scope = _awaited(Session.report_scope)
    reset_scope = _awaited(Session.reset_scope)
