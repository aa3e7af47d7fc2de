"""The scheduler's plugin: what must be remembered about a task when it changes workers, or its worker is lost."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from admitd.dask.homes import Homes, Key
from admitd.dask.order import PLUGIN
from admitd.protocol.link import Json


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
        self._stopped_early: dict[str, str] = {}  # tasks whose stop overtook their submission, each with its client
        self._departures: dict[str, asyncio.Event] = {}  # by client
        self._homes = Homes()
        for_workers = self.arrive, self.move, self.refuse, self.claim, self.outlive
        for handler in (self.workers, self.keys, self.started, self.stop, self.tell, *for_workers):
            scheduler.handlers[f"admitd_{handler.__name__}"] = handler

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "forgotten":
            self._entries.pop(key, None)
            self._stopped_early.pop(key, None)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        """No further submission of that client's can come."""
        self._stopped_early = {key: each for key, each in self._stopped_early.items() if each != client}
        if departure := self._departures.pop(client, None):
            departure.set()

    async def close(self) -> None:
        self._homes.close()

    def workers(self) -> list[str]:
        return [worker.address for worker in self._scheduler.running]

    def keys(self, prefix: str, tenant: str) -> dict[str, str]:
        return self._homes.commands(tenant, prefix)

    def arrive(self, key: str, once: Key | None) -> Json:
        """`home` is the host that has started the request key `once`, unless it did so for this very task."""
        entry = self._entry(key)
        home = self._homes.of(once) if once and not entry.started_on else None
        waited = time.monotonic() - entry.since
        return {"waited": waited, "moves": entry.moves, "started_on": entry.started_on, "home": home}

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

    def claim(self, key: str, worker: str, host: str, once: Key | None, command: str) -> bool:
        """Asked before the command starts. A worker that has been given up on is told no.

        So is one whose request has a key, `once`, that another host has started, unless this is that start's retry.
        """
        entry = self._entry(key)
        if entry.stopped or key in self._stopped_early or not self._is_on(key, worker):
            return False
        if once and not self._homes.claim(once, command, host, take_over=bool(entry.started_on)):
            return False
        entry.started_on.append(worker)
        return True

    async def outlive(self, client: str) -> None:
        """Returns when that client has gone."""
        if client in self._scheduler.clients:
            await self._departures.setdefault(client, asyncio.Event()).wait()

    async def tell(self, messages: dict[str, Json]) -> None:
        """Each goes to its worker, unless that has gone."""
        send, present = self._scheduler.broadcast, messages.keys() & self._scheduler.workers.keys()
        await asyncio.gather(*(send(msg=messages[each], workers=[each], on_error="ignore") for each in present))

    def started(self, keys: list[str]) -> list[str]:
        return [key for key in keys if key in self._entries and self._entries[key].started_on]

    async def stop(self, keys: list[str], client: str) -> list[str]:
        """None of them starts from now on. Returns those that had, and whose result is still to be had."""
        for key in keys:
            if key in self._scheduler.tasks:
                self._entry(key).stopped = True
            elif client in self._scheduler.clients:
                self._stopped_early[key] = client
        await self._scheduler.broadcast(msg={"op": "admitd_stop", "keys": keys}, on_error="ignore")
        return [key for key in self.started(keys) if self._is_on(key, self._entries[key].started_on[-1])]

    def _is_on(self, key: str, worker: str) -> bool:
        task = self._scheduler.tasks.get(key)
        return bool(task) and any(
            each and each.address == worker for each in (task.processing_on, *(task.who_has or ()))
        )

    def _entry(self, key: str) -> Entry:
        return self._entries.setdefault(key, Entry()) if key in self._scheduler.tasks else Entry()
