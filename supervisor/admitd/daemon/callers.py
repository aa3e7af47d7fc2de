"""A caller that dies takes its attached requests with it."""

import os

from admitd.core.effects import Recorded
from admitd.core.endings import ABANDONED
from admitd.core.lifecycle import FINAL
from admitd.core.model import Holder, Job
from admitd.daemon.engine import Engine
from admitd.host import processes


class Callers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watched: dict[Holder, tuple[int, dict[int, Job]]] = {}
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
                self._abandon(job)
                return
            self._watched[caller] = pidfd, {}
            self._engine.loop.add_reader(pidfd, self._died, caller)
        self._watched[caller][1][job.id] = job

    def detach(self, job: Job) -> None:
        caller, job.caller = job.caller, None
        if caller in self._watched:
            pidfd, jobs = self._watched[caller]
            jobs.pop(job.id, None)
            if not jobs:
                del self._watched[caller]
                self._engine.loop.remove_reader(pidfd)
                os.close(pidfd)

    def _on_event(self, effect: Recorded) -> None:
        if effect.job.state in FINAL and effect.job.caller:
            self.detach(effect.job)

    def _died(self, caller: Holder) -> None:
        for job in list(self._watched[caller][1].values()):
            self._abandon(job)
        self._engine.settle()

    def _abandon(self, job: Job) -> None:
        self.detach(job)
        if not job.reported:
            self._engine.scheduler.stop(job, ABANDONED, self._engine.now(), at_once=True)
