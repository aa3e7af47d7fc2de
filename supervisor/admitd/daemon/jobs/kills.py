"""Gathers the evidence on kills for memory, and gives a job that was killed its verdict.

A job's cgroup is often removed before the daemon can read its counters. Those of the slice above it stay, so each job
has a baseline: the slice's counters when the job was last seen unharmed.
"""

import signal

from admitd.core.events.jobs import Killed, Noted
from admitd.core.job import causes
from admitd.core.job.causes import OomCounts
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Job
from admitd.daemon.engine import Engine
from admitd.host import cgroups, processes

_SETTING = "oom_counts"
_KILL_FOLLOWS_WITHIN = 2.0  # the kernel counts a limit as reached, then writes its report, and only then kills


class Kills:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._baselines: dict[int, tuple[Job, OomCounts]] = {}
        boot, *counts = (engine.ledger.setting(_SETTING) or "none").split()
        self._inherited = OomCounts(*map(int, counts)) if boot == processes.boot_id() else OomCounts()
        self._latest, self._changed_at = self._inherited, 0.0

    def counts(self) -> OomCounts:
        """The counters over all jobs. They are stored, as the baseline of the jobs that the next daemon adopts."""
        if (counts := self._engine.backend.oom_counts()) != self._latest:
            self._latest, self._changed_at = counts, self._engine.loop.time()
            self._engine.ledger.save_setting(_SETTING, " ".join(map(str, (processes.boot_id(), *counts))))
        return counts

    def follow(self, job: Job, baseline: OomCounts | None) -> None:
        """A job that was adopted has no `baseline`."""
        if job.attempt.cgroup and job.boot_id == processes.boot_id():
            self._baselines[job.id] = job, baseline or self._inherited

    def forget(self, job: Job) -> None:
        self._baselines.pop(job.id, None)

    def check_all(self) -> None:
        """Condemn the running jobs that have lost a process, and move the baselines of the others up."""
        counts = self.counts()
        quiet = self._engine.loop.time() - self._changed_at > _KILL_FOLLOWS_WITHIN
        for job, baseline in list(self._baselines.values()):
            if baseline != counts and not job.attempt.verdict and (own := self._own_counts(job)):
                if own.kills:
                    self.judge(job, own)
                elif quiet or not (job.elastic or own.at_own_limit):
                    self._baselines[job.id] = job, counts

    def judge(self, job: Job, own: OomCounts | None = None, *, unit_oom_killed: bool = False) -> bool:
        """Whether the job was killed for memory. `own` are its counters, if the caller already has them."""
        own = own or self._own_counts(job)
        if (
            own and job.attempt.cgroup and cgroups.killed_by_oomd(job.attempt.cgroup)
        ):  # the unit's Result is about to say so
            unit_oom_killed = True
        shared = self.counts().since(self._baselines[job.id][1]) if job.id in self._baselines else OomCounts()
        cause = causes.cause_of_kill(elastic=job.elastic, own=own, shared=shared, unit_oom_killed=unit_oom_killed)
        if cause and job.request.launcher and _awaits_status(job):
            return False  # only its status tells whether the kill took the launcher itself, so `conclude` judges
        if cause and job.request.launcher and _has_survived(job):
            self._engine.send(Noted(job, "the kernel killed one of its processes for memory; see `journalctl -k`"))
            if job.id in self._baselines:
                self._baselines[job.id] = job, self.counts()
            return False
        if cause:
            self._engine.send(Killed(job, cause))
        return cause is not None

    def needs_unit_result(self, job: Job) -> bool:
        """Whether the unit of a job that has ended may have failed. Asking the manager delays the release."""
        if job.id not in self._baselines:
            return False
        if self.counts().kills != self._baselines[job.id][1].kills or (job.detached and not job.attempt.reported):
            return True
        return (job.attempt.signal == signal.SIGKILL or not job.attempt.reported) and cgroups.oomd_is_running()

    async def conclude(self, job: Job) -> None:
        """Judge a job that has ended by its unit's Result, and let the manager forget the unit."""
        killed = await self._engine.backend.was_oom_killed(job)
        if (killed is None or (job.request.launcher and not killed)) and job.id in self._baselines:  # it has no Result
            killed = job.attempt.signal == signal.SIGKILL and self.counts().kills != self._baselines[job.id][1].kills
        if killed and job.state in BOUND:
            self.judge(job, unit_oom_killed=True)
        self.check_all()

    def _own_counts(self, job: Job) -> OomCounts | None:
        return cgroups.oom_counts(job.attempt.cgroup) if job.attempt.cgroup and job.id in self._baselines else None


def _awaits_status(job: Job) -> bool:
    return job.caller is not None and not job.attempt.reported and processes.is_ending(job.attempt.holders[-1].pid)


def _has_survived(job: Job) -> bool:
    """Whether a kill in the job has spared its command."""
    if job.attempt.reported:
        return job.attempt.signal != signal.SIGKILL
    return not processes.is_ending(job.attempt.holders[-1].pid)
