"""Grouped, synced commits. They run in a thread, so that a slow disk never holds up the event loop and its guard."""

import asyncio
import sqlite3
from collections.abc import Callable, Hashable
from queue import SimpleQueue
from threading import Thread

from admitd.core.errors import LedgerFailed
from admitd.ledger.reserve import Reserve

Write = Callable[[sqlite3.Connection], object]

LAZY = 1.0  # how long a write that nobody waits for may be put off; also the pause after a failure


class Writer:
    def __init__(self, connection: sqlite3.Connection, path: str, reserve: Reserve | None = None) -> None:
        self._connection = connection
        self._path = path
        self._reserve = reserve
        self._may_use_reserve = False
        self._loop = asyncio.get_running_loop()
        self._urgent: dict[Hashable, Write] = {}
        self._lazy: dict[Hashable, Write] = {}
        self._committing: dict[Hashable, Write] = {}
        self._next: list[Callable[[LedgerFailed | None], object]] = []
        self._current: list[Callable[[LedgerFailed | None], object]] = []
        self._scheduled = False
        self._is_due = False  # a prompt write is still to be begun
        self._timer: asyncio.TimerHandle | None = None
        self._commits: SimpleQueue[bool] = SimpleQueue()
        self._thread = Thread(target=self._commit_forever, name="ledger", daemon=True)
        self._thread.start()
        self.error: LedgerFailed | None = None

    def put(self, row: Hashable, write: Write, *, lazy: bool = False, prompt: bool = True, vital: bool = False) -> None:
        """A later write to the same row replaces an earlier one. After a failure, writes are kept and tried again.

        A `lazy` write is never waited for. One that is not `prompt` is, but starts no commit until somebody does wait.
        If the disk is full, a `vital` write gets one more try with space from the reserve.
        """
        self._may_use_reserve |= vital
        if lazy and row not in self._urgent:
            self._lazy[row] = write
            self._later()
        else:
            self._lazy.pop(row, None)
            self._urgent[row] = write
            if prompt:
                self._is_due = True
                self._soon()
            else:
                self._later()

    def is_pending(self, row: Hashable) -> bool:
        return row in self._urgent or row in self._committing or row in self._lazy

    def after_commit(self, callback: Callable[[LedgerFailed | None], object]) -> None:
        """Called when the writes so far are on disk, or have failed. Lazy ones alone are not waited for."""
        if self._urgent:
            self._next.append(callback)
            self._soon()
        elif self._committing:
            self._current.append(callback)
        else:
            callback(None)

    async def synced(self) -> None:
        if self._urgent or self._committing:
            done: asyncio.Future[LedgerFailed | None] = self._loop.create_future()
            self.after_commit(lambda error: None if done.done() else done.set_result(error))
            if error := await done:
                raise LedgerFailed(error.message)

    async def flush(self) -> None:
        self._hurry()
        await self.synced()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._commits.put(False)
        self._thread.join(30)
        self._connection.close()
        if self._reserve:
            self._reserve.refill()

    def _soon(self) -> None:
        if not self._scheduled and not self._committing:
            self._scheduled = True
            self._loop.call_soon(self._begin)

    def _later(self) -> None:
        self._timer = self._timer or self._loop.call_later(LAZY, self._hurry)

    def _hurry(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._urgent, self._lazy = None, self._urgent | self._lazy, {}
        if self._urgent:
            self._is_due = True
            self._soon()

    def _begin(self) -> None:
        self._scheduled = self._is_due = False
        # Lazy writes go along, so that a crash never leaves one half of a change to two records.
        self._committing, self._urgent, self._lazy = self._urgent | self._lazy, {}, {}
        self._current, self._next = self._next, []
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            for write in self._committing.values():
                write(self._connection)
        except sqlite3.Error as error:
            self._end(error)
        else:
            self._commits.put(True)

    def _commit_forever(self) -> None:
        while self._commits.get():
            self._loop.call_soon_threadsafe(self._end, self._commit())

    def _commit(self) -> sqlite3.Error | None:
        try:
            self._connection.commit()
        except sqlite3.Error as error:
            return error
        return None

    def _end(self, failure: sqlite3.Error | None) -> None:
        committed, callbacks, self._committing, self._current = self._committing, self._current, {}, []
        self.error = None
        if failure:
            self._connection.rollback()
            self._urgent = committed | self._urgent
            may_use_reserve, self._may_use_reserve = self._may_use_reserve, False
            if may_use_reserve and self._reserve and self._reserve.release():
                self._next = callbacks + self._next
                self._begin()
                return
            self.error = LedgerFailed(
                f"cannot write the ledger {self._path}: {failure}. Running jobs go on, and new ones are refused until "
                "it can be written; check its disk's free space"
            )
            self._later()
        elif not self._urgent:
            self._may_use_reserve = False
        if self._reserve:
            self._reserve.refill()
        if self._next or (self._is_due and not failure):
            self._soon()
        for callback in callbacks:
            callback(self.error)
