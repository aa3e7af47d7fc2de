"""The blocking client."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar, Unpack

import msgspec

from admitd.client import streams
from admitd.client.arguments import Options, Ref, Text
from admitd.client.session import Session
from admitd.protocol.ops import Op, drive
from admitd.protocol.types import Execution, Notice

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(operation: Callable[Concatenate[Session, P], Op[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(operation(client._session, *args, **kwargs))

    return method


class Reservation:
    """Leaving the `with` block clears it. If its processes live on, it is released when they are gone."""

    def __init__(self, session: Session, execution: Execution, joined: bool = False) -> None:
        self._session, self.id, self.execution = session, execution.id, execution
        self.joined = joined  # an earlier request has the key, and this is its execution

    def bind(self, pid: int) -> Execution:
        return self._update(self._session.bind(self.id, pid))

    def transfer(self, pid: int) -> Execution:
        return self._update(self._session.transfer(self.id, pid))

    def clear(self, returncode: int | None = None) -> Execution:
        return self._update(self._session.clear(self.id, returncode))

    def cancel(self) -> Execution:
        return self._update(self._session.cancel(self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.joined and self.execution.ended is None:
            self._update(self._session.leave(self.execution))

    def _update(self, operation: Op[Execution]) -> Execution:
        self.execution = drive(operation)
        return self.execution


class Client:
    """Finds the daemon as `admit` does, unless a socket is named. Threads can share one."""

    def __init__(self, socket: Text | None = None) -> None:
        self._session = Session(socket)
        weakref.finalize(self, self._session.close)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reserve(self, *, wait: bool = True, **options: Unpack[Options]) -> Reservation:
        """Wait for room for a process that the caller will start itself."""
        return Reservation(self._session, *drive(self._session.admit(wait, options)))

    def reserve_group(self, requests: Iterable[Options]) -> list[Reservation]:
        """All of them together, or none."""
        return [Reservation(self._session, each) for each in drive(self._session.admit_group(requests))]

    def follow(self, id: Ref, *, tail: int | None = None) -> Iterator[bytes]:
        """A detached job's output, until the job ends."""
        with closing(self._session.finder.link()) as link:
            output = streams.Output(link, drive(self._session.find(id)), follow=True, tail=tail)
            while (piece := drive(output.next())) is not None:
                yield piece

    def events(self, id: Ref | None = None) -> Iterator[Notice]:
        """What happens to the caller's executions, from the first `next` on; or to one of them, until it ends."""
        with closing(self._session.finder.link()) as link:
            events = streams.Events(link, None if id is None else drive(self._session.find(id)))
            while (some := drive(events.next())) is not None:
                yield from msgspec.convert(some, tuple[Notice, ...])

    run = _blocking(Session.run)
    submit = _blocking(Session.submit)
    resume = _blocking(Session.resume)
    step = _blocking(Session.step)
    wait = _blocking(Session.wait)
    logs = _blocking(Session.logs)
    stop = _blocking(Session.stop)
    stop_tenant = _blocking(Session.stop_tenant)
    pause = _blocking(Session.pause)
    set_priority = _blocking(Session.set_priority)
    plan = _blocking(Session.plan)
    bind = _blocking(Session.bind)
    transfer = _blocking(Session.transfer)
    clear = _blocking(Session.clear)
    cancel = _blocking(Session.cancel)
    recover = _blocking(Session.recover)
    show = _blocking(Session.show)
    list = _blocking(Session.executions)
    usage = _blocking(Session.usage)
    status = _blocking(Session.status)
    drain = _blocking(Session.drain)
    shutdown = _blocking(Session.shutdown)
    gc = _blocking(Session.gc)
    workspaces = _blocking(Session.workspaces)
    discard_workspace = _blocking(Session.discard_workspace)
    repair = _blocking(Session.repair)
    scopes = _blocking(Session.scopes)
    report_scope = _blocking(Session.report_scope)
    reset_scope = _blocking(Session.reset_scope)
