"""Runs operations off the event loop, each with its caller's rights."""

import asyncio
import functools
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self, cast
from weakref import WeakValueDictionary

import msgspec

from .operations import Lane, Operation, R
from .process import WorkerProcess
from .results import Failure, Problem, Result, text
from .wire import Credentials, Setup, frame

__all__ = ["Credentials", "Workers"]

_MAX_IDLE = 8
_DEATH_TIMEOUT = 2.0  # a process that is stuck in a dead mount may not even die


class Workers:
    """One for the daemon, used from one event loop. Close it before the loop ends, or use `async with`.

    Workers start on demand and stay for `linger` seconds. Under root each has its caller's uid, gid and groups; under
    any other user they run as the daemon does. Calls are not ordered: await one on a workspace before making the next.
    """

    def __init__(self, *, linger: float = 5.0, max_calls: int = 1024) -> None:
        self._linger = linger
        self._max_calls = max_calls  # unfinished, for each user and lane
        self._calls: Counter[tuple[Lane, int]] = Counter()
        self._gates: WeakValueDictionary[tuple[Lane, int | None], asyncio.Semaphore] = WeakValueDictionary()
        self._workers: set[WorkerProcess] = set()
        self._idle: dict[WorkerProcess, asyncio.TimerHandle] = {}
        self._closed = False

    async def call(
        self, credentials: Credentials, operation: Operation[R], *, timeout: float | None = None
    ) -> R | Failure:
        """Carries out an operation. Every expected failure is returned, not raised.

        `timeout` includes the wait for a slot, and defaults to that of the operation's lane. On a timeout, and when the
        call is cancelled, the worker is killed together with any git that it started.
        """
        lane, key = operation.lane, (operation.lane, credentials.uid)
        if self._calls[key] >= self._max_calls:
            return Failure(Problem.BUSY, f"{self._max_calls} {lane.name} operations are unfinished for this user")
        try:
            request = frame(operation)
        except UnicodeEncodeError as error:
            return Failure(Problem.INVALID, f"not valid UTF-8: {error.object[:200]!a}"[:500])
        setup = Setup(credentials if os.geteuid() == 0 else None, lane.background)
        timeout = lane.timeout if timeout is None else timeout
        self._calls[key] += 1
        try:
            async with asyncio.timeout(timeout), self._slot(lane, credentials.uid), self._worker(setup) as worker:
                return cast("R | Failure", _decoder(operation.returns).decode(await worker.exchange(request)))
        except TimeoutError:
            return Failure(Problem.TIMEOUT, f"{type(operation).__name__} did not finish in {timeout:g} s")
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            return Failure(Problem.WORKER, text(f"the worker failed: {text(error)}"))
        finally:
            self._calls[key] -= 1
            if not self._calls[key]:
                del self._calls[key]

    async def close(self) -> None:
        """Kills every worker. Calls that are unfinished, and later ones, fail with WORKER."""
        self._closed = True
        for worker in list(self._idle):
            self._retire(worker)
        for worker in self._workers:
            worker.kill()
        if self._workers:
            await asyncio.wait([worker.ended for worker in self._workers], timeout=_DEATH_TIMEOUT)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @asynccontextmanager
    async def _slot(self, lane: Lane, uid: int) -> AsyncIterator[None]:
        own = self._gates.setdefault((lane, uid), asyncio.Semaphore(lane.width // 2))
        shared = self._gates.setdefault((lane, None), asyncio.Semaphore(lane.width))
        async with own, shared:
            yield

    @asynccontextmanager
    async def _worker(self, setup: Setup) -> AsyncIterator[WorkerProcess]:
        worker = self._take(setup)
        try:
            yield worker
        except BaseException:
            worker.close()
            # The caller may repeat the operation at once, and the two attempts must not overlap.
            await asyncio.wait([worker.ended], timeout=_DEATH_TIMEOUT)
            raise
        if self._closed:
            worker.close()
            return
        if len(self._idle) >= _MAX_IDLE:
            self._retire(next(iter(self._idle)))
        self._idle[worker] = asyncio.get_running_loop().call_later(self._linger, self._retire, worker)

    def _take(self, setup: Setup) -> WorkerProcess:
        if self._closed:
            raise ConnectionError("the daemon is shutting down")
        for worker in reversed(self._idle):
            if worker.setup == setup and not worker.ended.done():
                self._idle.pop(worker).cancel()
                return worker
        started = WorkerProcess(setup)
        self._workers.add(started)
        started.ended.add_done_callback(lambda _: self._workers.discard(started))
        return started

    def _retire(self, worker: WorkerProcess) -> None:
        self._idle.pop(worker).cancel()
        worker.close()


@functools.cache
def _decoder(result: type[Result]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(result | Failure)
