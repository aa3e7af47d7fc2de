"""Samples the running jobs, at the pace that the core asks for, and tells the kernel whom to kill first."""

import asyncio
import time

from admitd.core.door import FASTEST_SAMPLE
from admitd.core.events.host import Sampled
from admitd.core.job.model import Job
from admitd.core.quantities import MIB
from admitd.core.readings import Usage
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.watch import Watch
from admitd.daemon.monitors.diskio import DiskIo
from admitd.daemon.monitors.stalls import Stalls
from admitd.daemon.monitors.turns import Turns
from admitd.daemon.storage.journal import log
from admitd.host.memory import Reading
from admitd.launch import drivers
from admitd.launch.tree import Tree

SLICE = 0.002  # the longest that sampling keeps the loop from its callers
LARGE_TREE = 100  # a job with more processes would not fit in a slice, so it is read in a thread
AVAILABLE_JITTER = 32 * MIB


class Sampler:
    def __init__(self, engine: Engine, watch: Watch, stalls: Stalls) -> None:
        self._engine, self._watch, self._stalls, self._loop = engine, watch, stalls, engine.loop
        self._timer: asyncio.TimerHandle | None = None
        self._sampling = False
        self._sampled_at = 0.0
        self._cost = 0.0
        self._io = DiskIo()
        self._host = Reading(0, 0)  # at the last sample
        self._listeners: list[asyncio.Future[None]] = []
        self._turns = Turns(engine, watch, self._next_sample)
        engine.after_changes.append(self._plan)

    async def refresh(self) -> None:
        """Return with figures that are as fresh as can be afforded."""
        if self._watch.watched and self._loop.time() - self._sampled_at > max(0.02, 20 * self._cost):
            await self._next_sample()

    async def answered(self) -> None:
        """Return when no waiting request is held back only for want of a sample."""
        if self._engine.core.wants_sample:
            await self._next_sample()

    def _next_sample(self) -> asyncio.Future[None]:
        self._listeners.append(done := self._loop.create_future())
        self._plan()
        return done

    def _demanded(self) -> float | None:
        """When the core or a caller needs a sample, in the loop's time."""
        core, soonest = self._engine.core, self._sampled_at + 2 * self._cost
        if self._listeners or core.wants_sample:
            return soonest
        due = core.next_due()
        return None if due is None else max(self._loop.time() + due - self._engine.now(), soonest)

    def _plan(self) -> None:
        core = self._engine.core
        is_imminent = self._timer and self._timer.when() <= self._loop.time() + FASTEST_SAMPLE
        if self._sampling or (is_imminent and not (self._listeners or core.wants_sample)):
            return
        when = self._demanded()
        if self._watch.watched or core.has_candidates:
            tick = self._loop.time() + core.pace(self._engine.now()).tick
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
        now, demanded = self._loop.time(), self._demanded()
        if demanded is not None and demanded <= now + 0.001:
            return True
        host = self._engine.host.read()
        change = host.anonymous - self._host.anonymous
        if (taken := self._host.available - host.available) > AVAILABLE_JITTER:
            change = max(change, taken)  # kernel memory, such as pipe buffers, shows only here
        return self._engine.core.pace(self._engine.now()).is_due(now - self._sampled_at, self._cost, change)

    async def _sample(self) -> None:
        try:
            await self._observe()
        except Exception:
            log.exception("sampling failed")
            await asyncio.sleep(1)
        self._sampling, self._sampled_at = False, self._loop.time()
        self._plan()

    async def _observe(self) -> None:
        engine, watched = self._engine, self._watch.watched
        listeners, self._listeners = self._listeners, []
        before = engine.host.read()
        samples: dict[int, Usage] = {}
        cost, began = 0.0, time.perf_counter()
        visited = list(watched.items())
        names = drivers.names(engine.config.builds.drivers)
        try:
            for id, each in visited:
                if watched.get(id) is each and each.tree.count > LARGE_TREE:
                    samples[id] = await self._loop.run_in_executor(None, self._read, each.tree, names)
                elif watched.get(id) is each:
                    samples[id] = self._read(each.tree, names)
                if (spent := time.perf_counter() - began) > SLICE:
                    await asyncio.sleep(0)
                    cost, began = cost + spent, time.perf_counter()
            for id, each in visited:
                if watched.get(id) is not each or self._is_excused(each.tree.job, samples[id]):
                    samples.pop(id, None)
            # Whether jobs grew or shrank meanwhile, the lower reading cannot make their use count twice.
            after = engine.host.read() if samples else before
            self._io.keep_only(samples)
            self._pause_again(samples)
            self._watch.kills.check_all()
            self._watch.residue.refresh()
            self._stalls.refresh()
            engine.send(Sampled(samples, min(before.available, after.available)))
            self._steer_kernel(samples)
        finally:
            for listener in listeners:
                if not listener.done():
                    listener.set_result(None)
        self._host = before
        # The pauses are multiples of this, so one stall must not be taken for what sampling costs.
        self._cost = min(cost + time.perf_counter() - began, 2 * self._cost + SLICE)

    def _read(self, tree: Tree, names: frozenset[str]) -> Usage:
        return self._io.added_to(tree.sample(names), tree, self._loop.time())

    def _is_excused(self, job: Job, usage: Usage) -> bool:
        return (usage.memory or 0) > job.grant.reserved and self._watch.is_losing_limit(job)

    def _pause_again(self, samples: dict[int, Usage]) -> None:
        """A paused job grows if someone has sent it SIGCONT, or if it forked as it was being stopped."""
        for job in self._engine.core.paused:
            if job.id in samples and (job.attempt.suspended or (samples[job.id].memory or 0) > job.attempt.use + MIB):
                self._watch.watched[job.id].tree.pause()

    def _steer_kernel(self, samples: dict[int, Usage]) -> None:
        elastic = False
        for id in samples:
            tree = self._watch.watched[id].tree
            if tree.job.elastic and "memory" in self._engine.backend.controllers:
                elastic = True
                tree.bias_oom_killer(tree.job.attempt.use > max(tree.job.grant.reserved, tree.job.grant.protected))
        if elastic:
            self._engine.spawn(self._engine.backend.set_backstop(self._engine.core.budget.backstop))
