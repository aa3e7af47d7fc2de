"""The loop between the core and everything else: after each change, admit what fits and carry out the effects."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from random import Random
from typing import Any, TypeVar

from admitd.core.effects import Changed, Effect, Learned, Recorded, ScopeChanged
from admitd.core.guard import BURST
from admitd.core.lifecycle import FINAL
from admitd.core.model import Job, Verdict
from admitd.core.scheduler import Scheduler
from admitd.daemon import journal
from admitd.daemon.clock import Clock
from admitd.daemon.config import Config
from admitd.daemon.connection import Call
from admitd.daemon.journal import Entry, log
from admitd.daemon.publisher import Publisher
from admitd.daemon.records import Records
from admitd.daemon.settings import policy_for
from admitd.host.memory import HostMemory
from admitd.launch.backend import Backend
from admitd.ledger.store import Ledger

E = TypeVar("E", bound=Effect)

ANY = 0  # in place of an id: wake at every execution's events


class Engine:
    def __init__(
        self, config: Config, ledger: Ledger, backend: Backend, write_entries: Callable[[list[Entry]], None]
    ) -> None:
        self.config, self.ledger, self.backend = config, ledger, backend
        self.loop = asyncio.get_running_loop()
        self.uid = os.geteuid()
        self.now = Clock(ledger)
        self.host = HostMemory(backend.jobs_cgroup)
        self.scheduler = Scheduler(policy_for(config, self.host.total), Random())
        self.books = self.scheduler.books
        self.records = Records(ledger, self.books.jobs)
        self.synced = ledger.writer.synced
        self.happenings: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.tidying: set[int] = set()  # ended executions whose workspaces are being looked at
        self.has_lost_workspace: Callable[[Job], bool] = lambda job: False
        self.before_admitting: list[Callable[[], None]] = []
        self.after_settling: list[Callable[[], None]] = []
        self.publisher = Publisher(ledger.writer, write_entries)
        self._handlers: dict[type, list[Callable[[Any], None]]] = {}
        self._watchers: dict[int, set[Call]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._settling = self._unsettled = False
        ledger.writer.may_block = self._can_spare_the_loop
        self.on(Recorded, self._record)
        self.on(Changed, lambda effect: self.records.save(effect.job, lazy=True))
        self.on(Learned, lambda effect: ledger.save_size(effect.key, effect.peaks, self.now()))
        self.on(ScopeChanged, self._record_scope)

    def on(self, kind: type[E], handler: Callable[[E], None]) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    def reconfigure(self, config: Config) -> None:
        host = HostMemory(self.backend.jobs_cgroup)
        self.scheduler.configure(policy_for(config, host.total), self.now())
        self.config, self.host = config, host
        self.settle()

    def settle(self) -> None:
        """Call after every change to the core. A handler may change the core and call it again."""
        self._unsettled = True
        if self._settling:
            return
        self._settling = True
        try:
            while self._unsettled:
                self._unsettled = False
                if self.books.queue:
                    for hook in self.before_admitting:
                        hook()
                    self.scheduler.schedule(self.host.read().available, self.now())
                for effect in self.scheduler.take_effects():
                    for handler in self._handlers.get(type(effect), ()):
                        try:
                            handler(effect)
                        except Exception:
                            log.exception("could not carry out %s", type(effect).__name__)
        finally:
            self._settling = False
        for hook in self.after_settling:
            hook()

    @contextmanager
    def one_change(self) -> Iterator[None]:
        """Nothing is admitted or carried out until the block ends."""
        self._settling = True
        try:
            yield
        finally:
            self._settling = False
            self.settle()

    def halt(self) -> None:
        """From here on nothing is admitted, carried out or stored. The next daemon starts from the ledger."""
        self._settling = True

    def stop(self, job: Job, verdict: Verdict, *, at_once: bool = False) -> None:
        self.scheduler.stop(job, verdict, self.now(), at_once=at_once)
        self.settle()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    async def until(
        self, call: Call, done: Callable[[], object], ids: Iterable[int], timeout: float | None = None
    ) -> bool:
        """Wait until `done()`, asking again at each event of these executions. False if the time ran out."""
        if done():
            return True
        ids, end = list(ids), None if timeout is None else self.loop.time() + timeout
        for id in ids:
            self._watchers.setdefault(id, set()).add(call)
        try:
            while not done():
                if end is not None and self.loop.time() >= end:
                    return False
                await call.sleep(None if end is None else end - self.loop.time())
        finally:
            for id in ids:
                self._watchers[id].discard(call)
                if not self._watchers[id]:
                    del self._watchers[id]
        return True

    def wake(self, id: int) -> None:
        for call in (*self._watchers.get(id, ()), *self._watchers.get(ANY, ())):
            call.nudge()

    def _can_spare_the_loop(self) -> bool:
        """Were the disk to stall all the same, no job could cross a line for a second."""
        return self.books.memory.room > BURST * self.books.policy.cores and not self.scheduler.disks.holders

    def _record(self, effect: Recorded) -> None:
        job, event = effect.job, effect.event
        self.records.save(job)
        self.happenings[event.what] += 1
        if event.state in FINAL and effect.outcome and event.what.name == event.state.name:
            self.outcomes[effect.outcome] += 1
        self.publisher.publish(journal.of_event(effect, self.books.memory))
        self.publisher.announce(effect)
        self.wake(job.id)

    def _record_scope(self, effect: ScopeChanged) -> None:
        if effect.detail is None:
            self.ledger.forget_scope(effect.scope)
        else:
            self.ledger.save_scope(effect.scope)
            self.publisher.publish(journal.of_scope(effect.scope, effect.detail))

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a task failed", exc_info=error)
