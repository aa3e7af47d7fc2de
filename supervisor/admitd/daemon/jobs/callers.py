"""A caller that dies takes its attached requests with it."""

import asyncio
import os

from admitd.core.effects import Recorded
from admitd.core.events.requests import Abandoned, Unattached
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Holder, Job
from admitd.daemon.engine import Engine
from admitd.host import processes

LINGER = 0.5  # a caller whose requests have ended is watched a little longer, since it often asks again


class Callers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watched: dict[Holder, tuple[int, dict[int, Job]]] = {}
        self._sweep: asyncio.TimerHandle | None = None
        engine.on(Recorded, self._on_event)

    def attach(self, job: Job) -> None:
        caller = job.caller
        if caller is None or job.state in FINAL:
            return
        if caller not in self._watched:
            try:
                pidfd = processes.open_pidfd(caller)
            except OSError:
                return  # not known to be dead; an unbound reservation still lapses
            if pidfd is None:
                self.abandon(job, unwatched=True)
                return
            self._watched[caller] = pidfd, {}
            self._engine.loop.add_reader(pidfd, self._died, caller)
        self._watched[caller][1][job.id] = job

    def detach(self, job: Job) -> None:
        if (caller := job.caller) is not None:
            self._engine.send(Unattached(job))
        if caller in self._watched:
            self._watched[caller][1].pop(job.id, None)
            self._sweep = self._sweep or self._engine.loop.call_later(LINGER, self._forget_idle)

    def abandon(self, job: Job, *, unwatched: bool = False) -> None:
        self.detach(job)
        self._engine.records.unindex(job)  # if it goes on detached, the caller's token must not withdraw it
        self._engine.send(Abandoned(job, unwatched))
        self._engine.records.index(job)

    def _forget_idle(self) -> None:
        self._sweep = None
        for caller in [caller for caller, (_, jobs) in self._watched.items() if not jobs]:
            self._forget(caller)

    def _forget(self, caller: Holder) -> list[Job]:
        pidfd, jobs = self._watched.pop(caller)
        self._engine.loop.remove_reader(pidfd)
        os.close(pidfd)
        return list(jobs.values())

    def _on_event(self, effect: Recorded) -> None:
        if effect.job.state in FINAL and effect.job.caller:
            self.detach(effect.job)

    def _died(self, caller: Holder) -> None:
        """A daemon that was held up finds a caller's last report and its death together, and the report goes first."""
        self._engine.loop.call_soon(self._abandon_all, caller, self._forget(caller))

    def _abandon_all(self, caller: Holder, jobs: list[Job]) -> None:
        for job in jobs:
            if job.caller == caller:
                self.abandon(job)
