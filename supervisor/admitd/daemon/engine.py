"""The loop between the core and everything else: it sends events in, admits what fits, and carries out the effects.

An effect is stored at once. Other parts of the daemon hear of it when the code that sent the event has returned to the
event loop, so they never run in the middle of that code.
"""

import asyncio
import os
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterable
from random import Random
from typing import Any, TypeVar

from admitd.core.door import Core
from admitd.core.effects import Changed, Effect, Learned, Recorded, ScopeChanged
from admitd.core.events import Event
from admitd.core.events.host import Configured, HostRead, Sampled
from admitd.core.events.jobs import StopAsked
from admitd.core.job import accounting
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Happening, Job, Verdict
from admitd.daemon.config import Config
from admitd.daemon.rpc.connection import Call
from admitd.daemon.settings import policy_for
from admitd.daemon.storage import journal
from admitd.daemon.storage.clock import Clock
from admitd.daemon.storage.journal import Entry, log
from admitd.daemon.storage.publisher import Publisher
from admitd.daemon.storage.records import Records
from admitd.host.memory import HostMemory
from admitd.launch.backend import Backend
from admitd.ledger.store import Ledger
from admitd.protocol.types import Totals

E = TypeVar("E", bound=Effect)

ANY = 0  # in place of an id: wake at every execution's events
# Whatever follows from these waits for their commit, so they can share it with the next change to the same job.
_AWAITED = (Happening.QUEUED, Happening.RESERVED, Happening.RELEASED)


class Engine:
    def __init__(
        self, config: Config, ledger: Ledger, backend: Backend, write_entries: Callable[[list[Entry]], None]
    ) -> None:
        self.config, self.ledger, self.backend = config, ledger, backend
        self.loop = asyncio.get_running_loop()
        self.uid = os.geteuid()
        self.now = Clock(ledger)
        self.host = HostMemory(backend.jobs_cgroup)
        self.core = Core(policy_for(config, self.host.total), Random())
        self.records = Records(ledger, self.core.jobs, backend.highest_id())
        self.happenings: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.totals = Totals()
        self.tidying: set[int] = set()  # ended executions whose workspaces are being looked at
        self.has_lost_workspace: Callable[[Job], bool] = lambda job: False
        self.before_admitting: list[Callable[[], None]] = []
        self.after_changes: list[Callable[[], None]] = []
        self.publisher = Publisher(ledger.writer, write_entries)
        self._handlers: dict[type, list[Callable[[Any], None]]] = {}
        self._watchers: dict[int, set[Call]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._effects: deque[Effect] = deque()  # stored, and still to be carried out
        self._scheduled = self._flushing = self._halted = self._may_admit = False

    def on(self, kind: type[E], handler: Callable[[E], None]) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    def reconfigure(self, config: Config) -> None:
        host = HostMemory(self.backend.jobs_cgroup)
        self.send(Configured(policy_for(config, host.total)))
        self.config, self.host = config, host

    def send(self, event: Event) -> None:
        effects = self.core.handle(event, self.now())
        self._may_admit = not isinstance(event, HostRead | Sampled)
        if not (self._scheduled or self._flushing):
            self._scheduled = True
            self.loop.call_soon(self.flush)  # ahead of the commit, which then covers the grants that follow
        for effect in () if self._halted else effects:
            self._store(effect)
            self._effects.append(effect)

    def flush(self) -> None:
        """Admit what fits and carry out the effects now, instead of at the loop's next turn."""
        if not self._scheduled or self._flushing or self._halted:
            return
        self._scheduled, self._flushing = False, True
        try:
            while self._may_admit or self._effects:
                if self._may_admit and self.core.has_candidates:
                    for hook in self.before_admitting:
                        hook()
                    self.read_host()
                self._may_admit = False
                for _ in range(len(self._effects)):
                    self._carry_out(self._effects.popleft())
        finally:
            self._flushing = False
        for hook in self.after_changes:
            hook()

    def read_host(self) -> None:
        self.send(HostRead(self.host.read().available))

    async def synced(self) -> None:
        """Return when all that has happened is on disk."""
        self.flush()
        await self.ledger.writer.synced()

    def halt(self) -> None:
        """From here on nothing is admitted, carried out or stored. The next daemon starts from the ledger."""
        self.flush()
        self._halted = True

    def stop(self, job: Job, verdict: Verdict, *, at_once: bool = False) -> None:
        self.send(StopAsked(job, verdict, at_once))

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
        self.flush()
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
                self.flush()
        finally:
            for id in ids:
                self._watchers[id].discard(call)
                if not self._watchers[id]:
                    del self._watchers[id]
        return True

    def is_watched(self, id: int) -> bool:
        """A call waits for this execution."""
        return id in self._watchers

    def wake(self, id: int) -> None:
        for call in (*self._watchers.get(id, ()), *self._watchers.get(ANY, ())):
            call.nudge()

    def _store(self, effect: Effect) -> None:
        match effect:
            case Recorded():
                self._record(effect)
            case Changed():
                self.records.save(effect.job, lazy=not effect.urgent)
            case Learned():
                self.ledger.save_history(effect.key, effect.history, self.now())
            case ScopeChanged():
                self._record_scope(effect)

    def _carry_out(self, effect: Effect) -> None:
        for handler in self._handlers.get(type(effect), ()):
            try:
                handler(effect)
            except Exception:
                log.exception("could not carry out %s", type(effect).__name__)

    def _record(self, effect: Recorded) -> None:
        job, event = effect.job, effect.event
        self.records.save(job, prompt=event.what not in _AWAITED)
        self.happenings[event.what] += 1
        if event.state in FINAL and effect.outcome and event.what.name == event.state.name:
            self.outcomes[effect.outcome] += 1
            self._add_to_totals(job)
        self.publisher.publish(journal.of_event(effect, self.core))
        self.publisher.announce(effect)
        self.wake(job.id)

    def _add_to_totals(self, job: Job) -> None:
        totals, spent = self.totals, accounting.spent(job, self.now())
        totals.cpu_time += spent.cpu
        totals.io_read += spent.io_read
        totals.io_written += spent.io_written
        totals.waited += spent.waited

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
