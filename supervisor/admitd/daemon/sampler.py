"""Samples the running jobs: often while memory moves or room is short, and seldom while nothing happens.

A read of /proc/meminfo tells whether anything on the host has grown, so sleeping jobs are hardly ever visited.
"""

import asyncio
import time

from admitd.core.effects import Recorded
from admitd.core.guard import BURST, Usage
from admitd.core.model import Happening
from admitd.core.quantities import MIB
from admitd.daemon.engine import Engine
from admitd.daemon.journal import log
from admitd.daemon.stalls import Stalls
from admitd.daemon.watch import Watch
from admitd.host.memory import Reading

FASTEST = 0.01
CALM_TICK = 0.1
SLICE = 0.002  # the longest that sampling keeps the loop from its callers
STIR = 2 * MIB
ALERT_FOR = 1.0
AVAILABLE_JITTER = 32 * MIB


class Sampler:
    def __init__(self, engine: Engine, watch: Watch, stalls: Stalls) -> None:
        self._engine, self._watch, self._stalls, self._loop = engine, watch, stalls, engine.loop
        self._timer: asyncio.TimerHandle | None = None
        self._sampling = False
        self._sampled_at = 0.0
        self._cost = 0.0
        self._host = Reading(0, 0)  # at the last sample
        self._alert_until = 0.0  # jobs have started or grown lately
        self._listeners: list[asyncio.Future[None]] = []
        engine.after_settling.append(self._plan)
        engine.on(Recorded, self._on_event)

    async def refresh(self) -> None:
        """Return with figures that are as fresh as can be afforded."""
        if self._watch.watched and self._loop.time() - self._sampled_at > max(0.02, 20 * self._cost):
            await self._next_sample()

    async def answered(self) -> None:
        """Return when no waiting request is held back only for want of a sample."""
        if self._engine.scheduler.admission.wants_sample:
            await self._next_sample()

    async def _next_sample(self) -> None:
        self._listeners.append(done := self._loop.create_future())
        self._plan()
        await done

    def _on_event(self, effect: Recorded) -> None:
        if effect.event.what is Happening.ALLOCATED:
            self._alert_until = self._loop.time() + ALERT_FOR

    def _demanded(self) -> float | None:
        """When the core or a caller needs a sample, in the loop's time."""
        scheduler, soonest = self._engine.scheduler, self._sampled_at + 2 * self._cost
        if self._listeners or (scheduler.admission.wants_sample and scheduler.books.queue):
            return soonest
        due = scheduler.next_due()
        return None if due is None else max(self._loop.time() + due - self._engine.now(), soonest)

    def _plan(self) -> None:
        if self._sampling:
            return
        books, now = self._engine.books, self._loop.time()
        when = self._demanded()
        if self._watch.watched or books.queue:
            alert = now < self._alert_until or books.paused
            pace = books.memory.room / (BURST * books.policy.cores) if books.memory.moving else CALM_TICK
            tick = now + (FASTEST if alert else min(max(pace, FASTEST), CALM_TICK))
            when = tick if when is None else min(when, tick)
        if when is not None and (self._timer is None or when < self._timer.when()):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._tick)

    def _tick(self) -> None:
        self._timer = None
        if self._is_due():
            self._sampling = True
            self._engine.spawn(self._sample())
        else:
            self._plan()

    def _is_due(self) -> bool:
        books, now = self._engine.books, self._loop.time()
        age, demanded = now - self._sampled_at, self._demanded()
        if demanded is not None and demanded <= now + 0.001:
            return True
        if age < 2 * self._cost:
            return False
        if age >= max(0.25 if books.queue else 1, (50 if books.queue else 400) * self._cost):
            return True
        host = self._engine.host.read()
        change = host.anonymous - self._host.anonymous
        if (taken := self._host.available - host.available) > AVAILABLE_JITTER:
            change = max(change, taken)  # kernel memory, such as pipe buffers, shows only here
        # A fixed job may be near its own limit, while elastic ones have all the room there is.
        step = 32 * MIB if books.memory.fixed else max(books.memory.room // 64, 32 * MIB)
        if books.paused or change > min(max(books.memory.room // 4, STIR), step):
            return True
        if now < self._alert_until:
            return age >= (10 if abs(change) > STIR else 30) * self._cost
        return abs(change) > STIR and age >= 50 * self._cost

    async def _sample(self) -> None:
        try:
            await self._observe()
        except Exception:
            log.exception("sampling failed")
            await asyncio.sleep(1)
        self._sampling, self._sampled_at = False, self._loop.time()
        self._engine.settle()

    async def _observe(self) -> None:
        engine, watched = self._engine, self._watch.watched
        listeners, self._listeners = self._listeners, []
        before = engine.host.read()
        samples: dict[int, Usage] = {}
        cost, began = 0.0, time.perf_counter()
        visited = list(watched.items())
        try:
            for id, each in visited:
                if watched.get(id) is each:
                    members = each.tree.job.members
                    samples[id] = each.tree.usage()
                    if members != each.tree.job.members:
                        engine.records.save(each.tree.job, lazy=True)
                if (spent := time.perf_counter() - began) > SLICE:
                    await asyncio.sleep(0)
                    cost, began = cost + spent, time.perf_counter()
            for id, each in visited:
                if watched.get(id) is not each:
                    samples.pop(id, None)
            # Whether jobs grew or shrank meanwhile, the lower reading cannot make their credit count twice.
            after = engine.host.read() if samples else before
            self._react(samples)
            self._watch.residue.refresh()
            self._stalls.refresh()
            engine.scheduler.observe(samples, min(before.available, after.available), engine.now())
            self._steer_kernel(samples)
        finally:
            for listener in listeners:
                if not listener.done():
                    listener.set_result(None)
        self._host = before
        # The pauses are multiples of this, so one stall must not be taken for what sampling costs.
        self._cost = min(cost + time.perf_counter() - began, 2 * self._cost + SLICE)

    def _react(self, samples: dict[int, Usage]) -> None:
        for id, usage in samples.items():
            tree = self._watch.watched[id].tree
            growth = (usage.memory or 0) - tree.job.credit
            if growth > STIR // 2:
                self._alert_until = self._loop.time() + ALERT_FOR
                if tree.job.paused is not None:
                    tree.pause()  # someone sent it SIGCONT, or it forked as it was being stopped
        self._watch.kills.check_all()

    def _steer_kernel(self, samples: dict[int, Usage]) -> None:
        elastic = False
        for id in samples:
            tree = self._watch.watched[id].tree
            if tree.job.elastic and "memory" in self._engine.backend.controllers:
                elastic = True
                tree.bias_oom_killer(tree.job.credit > tree.job.reserved)
        if elastic:
            self._engine.spawn(self._engine.backend.set_backstop(self._engine.books.memory.backstop))
