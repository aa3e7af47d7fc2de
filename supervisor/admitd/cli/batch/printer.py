"""A batch's writes, made in order by a thread, so that a slow reader never keeps it from its running jobs."""

import os
import queue
import select
import threading
from collections.abc import Callable

from admitd.protocol.ops import Op, Wait, block


class Printer:
    def __init__(self) -> None:
        self.backlog = 0  # tasks that are not known to be done
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._done, self._tell_done = os.pipe()  # one byte for each task
        self._error: BaseException | None = None
        self._written = 0
        self.blocked_on: int | None = None  # the descriptor of the write that is under way

    def put(self, task: Callable[[], None]) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, daemon=True)
            self._thread.start()
        self.backlog += 1
        self._tasks.put(task)

    def write(self, fd: int, data: bytes) -> None:
        """For the tasks."""
        self.blocked_on = fd
        try:
            while data:
                try:
                    data = data[os.write(fd, data) :]
                    self._written += 1
                except BlockingIOError:  # another program has made the descriptor non-blocking
                    select.select([], [fd], [])
        finally:
            self.blocked_on = None

    def progress(self) -> Op[None]:
        """Wait until a task is done. Raises what it raised."""
        yield Wait([self._done])
        self._count_done(0)
        self.check()

    def drain(self, patience: float | None = None) -> None:
        """Block until all is written, or until the reader has taken nothing for `patience` seconds."""
        while self.backlog:
            written = self._written
            if not self._count_done(patience) and patience is not None and written == self._written:
                return

    def check(self) -> None:
        if error := self._error:
            self._error = None
            raise error

    def _count_done(self, timeout: float | None) -> bool:
        if ready := block(Wait([self._done], timeout=timeout)):
            self.backlog -= len(os.read(self._done, 4096))
        return bool(ready)

    def _work(self) -> None:
        while True:
            try:
                self._tasks.get()()
            except Exception as error:
                self._error = self._error or error
            os.write(self._tell_done, b".")
