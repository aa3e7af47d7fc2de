"""Operations that never block: generators that yield what they wait for.

The client's logic is written once in this form. `drive` runs it blocking, and admitd.client.aio on asyncio. An
exception that interrupts the driver, such as Ctrl-C or a cancellation, is thrown into the operation, which may still
wait while it cleans up.
"""

from __future__ import annotations

import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Sequence
    from typing import Any, TypeAlias, TypeVar

    T = TypeVar("T")
    Op: TypeAlias = Generator["Wait", list[int], T]
else:
    Op = list  # any generic will do in an annotation, and `typing` is too slow to import


class Wait:
    """Until one of the descriptors is ready or the time is up. The answer lists those that are ready."""

    __slots__ = ("read", "timeout", "write")

    def __init__(self, read: Sequence[int] = (), write: Sequence[int] = (), timeout: float | None = None) -> None:
        self.read, self.write, self.timeout = read, write, timeout


def block(wait: Wait) -> list[int]:
    poll = select.poll()
    for fd in wait.read:
        poll.register(fd, select.POLLIN)
    for fd in wait.write:
        poll.register(fd, select.POLLOUT)
    return [fd for fd, _ in poll.poll(None if wait.timeout is None else min(max(wait.timeout, 0), 86400) * 1000)]


def drive(op: Op[T]) -> T:
    try:
        wait = next(op)
        while True:
            try:
                ready = block(wait)
            except BaseException as interruption:
                wait = op.throw(interruption)
            else:
                wait = op.send(ready)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class Tasks:
    """Runs several operations as one. When one fails or the whole is interrupted, each may clean up first."""

    def __init__(self) -> None:
        self._waiting: dict[Op[None], tuple[Wait, float]] = {}
        self._interrupted = False

    def __len__(self) -> int:
        return len(self._waiting)

    def start(self, op: Op[None]) -> None:
        """It first runs in the next step. After an interruption it never does, since nothing would end it."""
        if self._interrupted:
            op.close()
        else:
            self._waiting[op] = _NOW, 0

    def run(self, done: Callable[[], object]) -> Op[None]:
        """Until `done()`; operations that are left are then closed."""
        try:
            while not done():
                yield from self._step()
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self._interrupt(error)
            raise
        finally:
            for op in self._waiting:
                op.close()

    def _step(self) -> Op[None]:
        waiting = list(self._waiting.items())
        first = min(deadline for _, (_, deadline) in waiting)
        ready: set[int] = set()
        if first:
            read = [fd for _, (wait, _) in waiting for fd in wait.read]
            write = [fd for _, (wait, _) in waiting for fd in wait.write]
            ready.update((yield Wait(read, write, None if first == _NEVER else first - time.monotonic())))
        now = time.monotonic()
        for op, (wait, deadline) in waiting:
            if now >= deadline or not (ready.isdisjoint(wait.read) and ready.isdisjoint(wait.write)):
                self._advance(op, op.send, None if wait is _NOW else [*ready & {*wait.read, *wait.write}])

    def _advance(self, op: Op[None], resume: Callable[[Any], Wait], value: object) -> None:
        del self._waiting[op]
        try:
            wait = resume(value)
        except StopIteration:
            return
        self._waiting[op] = wait, _NEVER if wait.timeout is None else time.monotonic() + wait.timeout

    def _interrupt(self, error: BaseException) -> Op[None]:
        untold, self._interrupted = list(self._waiting), True
        while self._waiting:
            try:
                if untold:
                    self._advance(untold[-1], untold.pop().throw, error)
                else:
                    yield from self._step()
            except BaseException as other:
                if other is not error and not isinstance(other, Exception):
                    raise  # a second Ctrl-C


_NOW = Wait()
_NEVER = float("inf")


def alongside(main: Op[T], *others: Op[None]) -> Op[T]:
    """The result of `main`. The others run for as long as it does."""
    if not others:
        return (yield from main)
    result: list[T] = []

    def keep_result() -> Op[None]:
        result.append((yield from main))

    tasks = Tasks()
    for op in (keep_result(), *others):
        tasks.start(op)
    yield from tasks.run(lambda: result)
    return result[0]


def within(seconds: float, op: Op[T]) -> Op[T]:
    """Raises TimeoutError when the time is up."""

    def alarm() -> Op[None]:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            yield Wait(timeout=left)
        # A process that was held up finds the answer and the end of its time together, and the answer counts.
        yield Wait(timeout=0)  # `op` has one more look
        yield Wait(timeout=0)  # and its result is taken before this step
        raise TimeoutError(f"no answer within {seconds:g}s")

    return alongside(op, alarm())
