"""The worker's plugin: its connection to the host's daemon, and the search for room on other hosts."""

import asyncio
import os
import random
import time
from contextlib import suppress
from typing import Any

from distributed import Worker, WorkerPlugin

from admitd.client import aio, request
from admitd.client.session import Session
from admitd.client.spawning import KeeperServer
from admitd.core import errors
from admitd.core.text import from_wire, to_wire
from admitd.dask.custody import Custody
from admitd.dask.homes import this_host
from admitd.dask.order import PLUGIN, Order
from admitd.keeper.launch import Launch
from admitd.protocol.link import Json

MAX_WAITING = 64  # further tasks keep their threads, so Dask holds the rest back for whichever worker is free first
FIRST_STAY, LONGEST_STAY = 0.2, 60.0  # a task waits this long before it moves, twice as long after each move
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 0.5  # between two looks at other hosts
_ASKED = 3  # sizes and workers in one look
_ANSWER_WITHIN = 10.0


class Visit:
    """One stay of a task on this worker."""

    def __init__(self, key: str, order: Order) -> None:
        self.key, self.order = key, order
        self.task: asyncio.Task[Any] | None = asyncio.current_task()
        self.leaves_after = float("inf")
        self.target: str | None = None
        self.stopped = False

    def stay(self, moves: int) -> None:
        self.leaves_after = time.monotonic() + min(FIRST_STAY * 2 ** min(moves, 16), LONGEST_STAY)

    def interrupt(self) -> None:
        """Only once, because a second time would cut short its wait for the job's end."""
        if task := self.task:
            self.task = None
            task.cancel()


def command_for(order: Order) -> Launch:
    if not os.path.isdir(order.folder):
        raise errors.NeverFits(f"it has no folder {to_wire(order.folder)}; make it there, or run from another")
    return Launch(order.argv, {**os.environb, b"PWD": order.folder, **order.variables}, order.folder)


def parameters_for(order: Order, command: Launch) -> Json:
    return order.wanted | request.about_command(command.argv, command.folder, command.environment)


class Admission(WorkerPlugin):  # type: ignore[misc]
    name = PLUGIN
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.worker, self.session, self.keepers = worker, Session(None), KeeperServer()
        self.host, self.custody = this_host(), Custody(worker, self.session)
        self.visits: dict[str, Visit] = {}
        self._waiting: set[Visit] = set()
        self._places = asyncio.Semaphore(MAX_WAITING)
        self._scout: asyncio.Task[None] | None = None
        worker.handlers.update(admitd_plan=self._plan, admitd_stop=self._stop, admitd_host=lambda: self.host)
        worker.handlers.update(admitd_confirm=self.custody.confirm, admitd_give_up=self.custody.give_up)

    async def teardown(self, worker: Worker) -> None:
        tasks = [visit.task for visit in self.visits.values() if visit.task]
        for visit in self.visits.values():
            visit.interrupt()
        if tasks:
            await asyncio.wait(tasks, timeout=_ANSWER_WITHIN)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.custody.close(), _ANSWER_WITHIN)
        self.session.close()
        self.keepers.close()

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        """Dask itself lets a cancelled task run on."""
        if key in self.visits and finish == "released":
            self.visits[key].interrupt()

    async def join_queue(self, visit: Visit) -> None:
        await self._places.acquire()
        self._waiting.add(visit)
        if self._scout is None or self._scout.done():
            self._scout = asyncio.create_task(self._look_around())

    def leave_queue(self, visit: Visit) -> None:
        if visit in self._waiting:
            self._waiting.remove(visit)
            self._places.release()

    async def ask(self, order: Order, answer: str, workers: list[str]) -> str | None:
        """The first of these workers whose daemon gives that answer about the order."""
        question = {
            "argv": [to_wire(word) for word in order.argv],
            "folder": to_wire(order.folder),
            "wanted": order.wanted,
        }
        return next(iter(await self._answering(answer, workers, "admitd_plan", question)), None)

    async def on_host(self, host: str, workers: list[str]) -> list[str]:
        return await self._answering(host, workers, "admitd_host", {})

    async def _answering(self, answer: str, workers: list[str], handler: str, question: Json) -> list[str]:
        async def one(address: str) -> object:
            with suppress(OSError, ValueError):  # it has gone, or does not have this plugin yet
                return await asyncio.wait_for(getattr(self.worker.rpc(address), handler)(**question), _ANSWER_WITHIN)
            return None

        answers = await asyncio.gather(*map(one, workers))
        return [address for address, given in zip(workers, answers, strict=True) if given == answer]

    async def others(self) -> list[str]:
        workers = [each for each in await self.worker.scheduler.admitd_workers() if each != self.worker.address]
        return random.sample(workers, len(workers))

    async def _look_around(self) -> None:
        """One search for all that wait here. A task keeps its place in this host's queue until another has room."""
        pause = FIRST_PAUSE
        while self._waiting:
            await asyncio.sleep(pause)
            now = time.monotonic()
            due = [visit for visit in self._waiting if visit.task and visit.leaves_after <= now]
            random.shuffle(due)
            by_size = {visit.order.wanted.get("memory"): visit for visit in due}
            with suppress(OSError):  # the scheduler is away
                moved = [await self._try_to_move(visit) for visit in list(by_size.values())[:_ASKED]]
                pause = min(1.5 * pause, LONGEST_PAUSE) if moved and not any(moved) else FIRST_PAUSE

    async def _try_to_move(self, visit: Visit) -> bool:
        target = await self.ask(visit.order, "room", (await self.others())[:_ASKED])
        if target and visit in self._waiting and visit.task:
            visit.target = target
            visit.interrupt()
        return target is not None

    async def _plan(self, argv: list[str], folder: str, wanted: Json) -> str:
        order = Order([from_wire(word) for word in argv], from_wire(folder), {}, wanted)
        try:
            plan = await aio.drive(self.session.call("Plan", parameters_for(order, command_for(order))))
        except errors.Conflict:
            return "key"
        except errors.AdmitError:
            return "full"
        return "room" if plan["fits"] else "key" if plan["blockers"][0]["kind"] == "key" else "full"

    def _stop(self, keys: list[str]) -> None:
        for key in self.visits.keys() & keys:
            self.visits[key].stopped = True
            self.visits[key].interrupt()
