"""The exit status and peak of bound processes, which are not the daemon's children. Nothing depends on getting them.

A helper listens to the kernel while something is bound. A bind does not wait for it to start, so a process that ends
in that moment stays `unknown`.
"""

import asyncio
import os
from contextlib import closing, suppress

from admitd.core.effects import Recorded
from admitd.core.job.model import Happening, Job, State
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.watch import Watch
from admitd.daemon.storage.spool import Receipt
from admitd.host import sandbox
from admitd.host.children import end_helper, start_helper

LINGER = 15.0  # a launcher that binds one job after another keeps the same helper
RETRY_AFTER = 600.0


class Exits:
    def __init__(self, engine: Engine, watch: Watch) -> None:
        self._engine, self._watch, self._loop = engine, watch, engine.loop
        self._followed: dict[int, Job] = {}  # by pid
        self._task: asyncio.Task[None] | None = None
        self._helper: asyncio.StreamWriter | None = None  # once it listens
        self._idle: asyncio.TimerHandle | None = None
        self._not_before = 0.0
        if sandbox.sees_whole_host():
            engine.on(Recorded, self._on_event)
            self._loop.call_soon(self._adopt)

    def _adopt(self) -> None:
        for watched in self._watch.watched.values():
            self._follow(watched.tree.job)

    def _on_event(self, effect: Recorded) -> None:
        job = effect.job
        if effect.event.what is Happening.ALLOCATED and job.state is State.ALLOCATED:
            self._follow(job)
        elif effect.event.what is Happening.RELEASED and job.attempt.holders:
            pid = job.attempt.holders[0].pid
            if self._followed.get(pid) is job:
                self._forget(pid)
                if self._helper:
                    self._helper.write(b"%d\n" % pid)

    def _follow(self, job: Job) -> None:
        if job.attempt.supervised or job.attempt.reported or self._loop.time() < self._not_before:
            return
        if self._idle:
            self._idle.cancel()
        self._followed[job.attempt.holders[0].pid] = job
        self._order(job)
        self._task = self._task or self._engine.spawn(self._listen())

    def _order(self, job: Job) -> None:
        if self._helper:
            self._helper.write(b"%d %d\n" % (job.attempt.holders[0].pid, job.attempt.holders[0].start_ticks))
            self._watch.awaited.add(job.id)

    def _forget(self, pid: int) -> Job | None:
        if job := self._followed.pop(pid, None):
            self._watch.awaited.discard(job.id)
            if not self._followed:
                self._idle = self._loop.call_later(LINGER, self._retire)
        return job

    def _retire(self) -> None:
        if self._task and not self._followed:
            self._task.cancel()
            self._task = self._helper = None

    async def _listen(self) -> None:
        with suppress(OSError):
            process, connection = start_helper("admitd.launch.taskstats")
            try:
                reader, writer = await asyncio.open_unix_connection(sock=connection)
                with closing(writer):
                    if await reader.readline():
                        self._helper = writer
                        for job in self._followed.values():
                            self._order(job)
                    while (line := await reader.readline()).endswith(b"\n"):
                        self._ended(*map(int, line.split()))
            finally:
                end_helper(process)
        if not self._helper:  # this host gives no records
            self._not_before = self._loop.time() + RETRY_AFTER
        self._task = self._helper = None
        for pid in list(self._followed):
            self._ended(pid)

    def _ended(self, pid: int, status: int | None = None, peak: int = 0) -> None:
        if job := self._forget(pid):
            if status is not None:
                code = os.waitstatus_to_exitcode(status)
                exit_code, signal = (code, None) if code >= 0 else (None, -code)
                self._watch.report(job, Receipt(job.attempt.number, exit_code, signal, peak))
            self._watch.review(job)
