"""The scheduler's plugin: what must be remembered about a task when it changes workers, or its worker is lost."""

import time
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from admitd.dask.order import PLUGIN
from admitd.protocol.link import Json

_KEYS_KEPT = 100_000


@dataclass
class Entry:
    since: float = field(default_factory=time.monotonic)
    moves: int = 0
    started_on: list[str] = field(default_factory=list)
    unfit: dict[str, str] = field(default_factory=dict)  # by worker: why it can never run there
    stopped: bool = False


class Register(SchedulerPlugin):  # type: ignore[misc]
    name = PLUGIN
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._entries: dict[str, Entry] = {}
        self._homes: dict[str, str] = {}  # by request key: the worker on which it was last started
        for handler in (self.workers, self.arrive, self.move, self.refuse, self.claim, self.started, self.stop):
            scheduler.handlers[f"admitd_{handler.__name__}"] = handler

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "forgotten":
            self._entries.pop(key, None)

    def workers(self) -> list[str]:
        return [worker.address for worker in self._scheduler.running]

    def arrive(self, key: str) -> Json:
        entry = self._entry(key)
        return {"waited": time.monotonic() - entry.since, "moves": entry.moves, "started_on": entry.started_on}

    def move(self, key: str, to: list[str]) -> None:
        """Only a preference, so that a task never waits for a worker that has gone."""
        self._entry(key).moves += 1
        if task := self._scheduler.tasks.get(key):
            task.worker_restrictions, task.loose_restrictions = set(to), True

    def refuse(self, key: str, worker: str, why: str) -> dict[str, str] | None:
        """Every worker's reason, once none is left to try."""
        unfit = self._entry(key).unfit
        unfit[worker] = why
        if others := [address for address in self.workers() if address not in unfit]:
            self.move(key, others)
            return None
        return unfit

    def claim(self, key: str, worker: str, once: str | None = None) -> bool:
        """Asked before the command starts. A worker that has been given up on is told no.

        So is one whose request has a key, `once`, that has been started on another. Only that one's daemon knows it.
        """
        entry = self._entry(key)
        if entry.stopped or not self._is_on(key, worker):
            return False
        if once is not None:
            home = self._homes.get(once, worker)
            if home != worker and home in self.workers() and home not in entry.unfit:
                self.move(key, [home])
                return False
            self._homes[once] = worker
            if len(self._homes) > _KEYS_KEPT:
                del self._homes[next(iter(self._homes))]
        entry.started_on.append(worker)
        return True

    def started(self, keys: list[str]) -> list[str]:
        return [key for key in keys if key in self._entries and self._entries[key].started_on]

    async def stop(self, keys: list[str]) -> list[str]:
        """None of them starts from now on. Returns those that had, and whose result is still to be had."""
        for key in keys:
            self._entries.setdefault(key, Entry()).stopped = True  # this call can overtake the task's submission
        await self._scheduler.broadcast(msg={"op": "admitd_stop", "keys": keys}, on_error="ignore")
        return [key for key in self.started(keys) if self._is_on(key, self._entries[key].started_on[-1])]

    def _is_on(self, key: str, worker: str) -> bool:
        task = self._scheduler.tasks.get(key)
        return bool(task) and any(
            each and each.address == worker for each in (task.processing_on, *(task.who_has or ()))
        )

    def _entry(self, key: str) -> Entry:
        return self._entries.setdefault(key, Entry()) if key in self._scheduler.tasks else Entry()
