"""Follows each bound job until its whole tree is proved gone, and stops, pauses and resumes it when told to."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from admitd.core.causes import OomCounts
from admitd.core.effects import Pause, Relimit, Resume, Stop
from admitd.core.lifecycle import BOUND, keeps_background
from admitd.core.model import Happening, Holder, Job, Outcome, State, Verdict
from admitd.core.quantities import format_size
from admitd.core.sizing import best_peak
from admitd.core.text import printable
from admitd.daemon.engine import Engine
from admitd.daemon.kills import Kills
from admitd.daemon.peer import Peer
from admitd.daemon.residue import Residue
from admitd.daemon.spool import Receipt, Spool
from admitd.host import cgroups, processes
from admitd.host.processes import Stat
from admitd.launch.tree import Tree

SETTLING = 0.25  # a leftover that may not stay often ends by itself just after the command, like `>(tee log)`
REPORT_WAIT = 5.0  # how long a tree that is gone keeps its budget for a report of how it ended
_RAN_ON = "could not be stopped and ran on"
_STOPPED_BY_MANAGER = Verdict(Outcome.STOPPED, "the service manager or the host stopped it")


class Watched:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.pidfd: int | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.pause = 0.002
        self.term_at: float | None = None
        self.kill_at: float | None = None
        self.gone_at: float | None = None
        self.keeper_seen = False
        self.cleared = False
        self.concluding = False


class Watch:
    def __init__(self, engine: Engine, spool: Spool) -> None:
        self._engine, self._spool, self._loop = engine, spool, engine.loop
        self.kills, self.residue = Kills(engine), Residue(engine)
        self.watched: dict[int, Watched] = {}
        self.holders: dict[int, int] = {}  # executions by pid
        self.awaited: set[int] = set()  # bound executions whose exit record is on its way from the kernel
        self._cgroups: dict[str, Job] = {}
        engine.on(Stop, self._stop)
        engine.on(Pause, lambda effect: self._with_tree(effect.job, Tree.pause))
        engine.on(Resume, lambda effect: self._with_tree(effect.job, Tree.resume))
        engine.on(Relimit, lambda effect: self.relimit(effect.job))

    def follow(self, job: Job, *, adopted: bool = False, oom_counts: OomCounts | None = None) -> None:
        """Call `review` next. `oom_counts` are from before the job was put under its limits."""
        watched = self.watched[job.id] = Watched(Tree(job, self.holders))
        self.kills.follow(job, oom_counts)
        if adopted and job.elastic and job.cgroup:
            watched.tree.recognise_bias()
        watched.keeper_seen = not adopted
        if job.boot_id == processes.boot_id():
            self.holders.update((holder.pid, job.id) for holder in job.holders if not adopted or _may_live(holder))
            if job.cgroup:
                self._cgroups[job.cgroup] = job

    def enclosing(self, peer: Peer) -> Job | None:
        """The innermost execution that the caller is part of."""
        if not self.watched or not peer.pid:
            return None
        for path in cgroups.lineage(cgroups.path_of(peer.pid) or "") if self._cgroups else ():
            if job := self._cgroups.get(path):
                return job
        if len(self._cgroups) < len(self.watched):
            for process in peer.ancestry:
                if (job := self.holding(process)) and not job.cgroup:
                    return job
        return None

    def holding(self, process: Holder) -> Job | None:
        watched = self.watched.get(self.holders.get(process.pid, 0))
        return watched.tree.job if watched and process in watched.tree.job.holders else None

    def report(self, job: Job, end: Receipt) -> None:
        """Take in how the command ended."""
        engine, now = self._engine, self._engine.now()
        if job.reported or job.started is None or (end.exit_code is None and end.signal is None):
            return
        job.exec_failed, job.interrupted = end.exec_failed, end.interrupted
        if end.uptime and (exited := engine.now.at(job.boot_id, end.uptime)):
            job.ended_unseen = exited if job.started <= exited < engine.now.started else None
        if end.error:
            job.notes.append(f"its command could not be started; `admit logs {job.id}` says why")
        job.peak = best_peak(job.peak, min(end.max_rss, job.fixed or end.max_rss))
        if end.lost:
            job.notes.append(f"{format_size(end.lost)} of output was lost, because the log's disk was full")
        watched = self.watched.get(job.id)
        own = OomCounts(end.oom_kills, end.oom_kills if end.ooms is None else end.ooms) if end.oom_kills else None
        killed = watched and job.detached and self.kills.judge(job, own)
        if watched and end.stopped and not killed:
            engine.books.condemn(job, _STOPPED_BY_MANAGER, now)
        engine.scheduler.report(job, end.exit_code, end.signal, now)
        if end.exec_failed:
            engine.scheduler.breaker.exec_failed(job, now)

    def review(self, job: Job, *, seen: Holder | None = None) -> None:
        """Look at the job's tree, unless a holder has just been `seen`; do what is due; and arrange the next look."""
        watched = self.watched.get(job.id)
        if watched is None or watched.concluding:
            return
        self._disarm(watched)
        scheduler, now = self._engine.scheduler, self._engine.now()
        try:
            witness = seen or watched.tree.witness()
            if witness:
                scheduler.seen_alive(job, now)
                self._attend(watched, witness)
            else:
                self._gone(watched)
        except OSError as error:
            scheduler.doubt(job, f"its processes cannot be read: {error}", now)
            self._look_again(watched, 1)
        self._engine.settle()

    def adopt_leftovers(self, job: Job) -> None:
        """If a command and then its caller ended while there was no daemon, that caller did not abandon the job."""
        if job.leftover:
            self.relimit(job)  # the last daemon may have died before it lifted the limit
            return
        unheard = job.supervised and not (job.verdict or job.reported) and job.request.keep_background is not False
        if unheard and job.caller and not _may_live(job.caller) and not _may_live(job.holders[-1]):
            with suppress(OSError):
                self._leave_behind(self.watched[job.id])

    def orphan(self, job: Job) -> None:
        """Nothing is left to report the command's end, so what still runs is stopped. Call `review` next."""
        if (watched := self.watched.get(job.id)) and watched.term_at is None:
            watched.term_at = self._loop.time() + SETTLING

    def release(self, job: Job) -> None:
        if watched := self._drop(job):
            self._disarm(watched)
            self.residue.job_ended(watched.tree, (other.tree for other in self.watched.values()))
        self._engine.scheduler.release(job, self._engine.now())

    def resume_all(self) -> None:
        """No job stays paused while there is no daemon to resume it."""
        for job in self._engine.books.paused.values():
            self._with_tree(job, Tree.resume)

    def _attend(self, watched: Watched, witness: Holder | bool) -> None:
        job, now = watched.tree.job, self._loop.time()
        watched.keeper_seen |= witness == job.holders[0]
        if job.detached and not job.reported and witness != job.holders[0]:
            self.report(job, self._spool.receipt(job) or Receipt(0))
        orphaned = job.supervised and (job.reported or (job.kept and witness != job.holders[0]))
        if orphaned and watched.term_at is None and not job.leftover:
            if keeps_background(job):
                self._leave_behind(watched)
            else:
                watched.term_at = now + SETTLING
        if watched.kill_at is None and watched.term_at is not None and now >= watched.term_at:
            self._name_leftovers(watched)
            self._terminate(watched)
        if watched.kill_at is not None and now >= watched.kill_at:
            watched.tree.send(signal.SIGKILL)
        if isinstance(witness, Holder) and (pidfd := processes.open_pidfd(witness)) is not None:
            watched.pidfd = pidfd
            self._loop.add_reader(pidfd, self.review, job)
        due = watched.term_at if watched.kill_at is None else watched.kill_at
        must_poll = job.reported and job.supervised and (job.kept or not job.leftover)
        if watched.pidfd is None or due is not None or must_poll:
            watched.pause = min(2 * watched.pause, 1) if watched.pidfd is None else max(min(2 * watched.pause, 1), 0.05)
            self._look_again(watched, min(watched.pause, due - now) if due and due > now else watched.pause)

    def _gone(self, watched: Watched) -> None:
        job, engine = watched.tree.job, self._engine
        same_boot = job.boot_id == processes.boot_id()
        if job.detached and not job.reported:
            try:
                receipt = self._spool.receipt(job)
            except FileNotFoundError:
                receipt = Receipt(job.attempt)
            if receipt is None and same_boot and not job.verdict:
                self._drop(job)
                engine.scheduler.seen_alive(job, engine.now())  # any doubt is over
                engine.scheduler.requeue(job, "its keeper ended before the command was started", engine.now())
                return
            self.report(job, receipt or Receipt(0))
            if receipt and not job.reported and same_boot and not job.cgroup and not watched.keeper_seen:
                reason = "its keeper was killed while no daemon was watching, so processes may have escaped it"
                engine.scheduler.doubt(job, reason, engine.now())
                return
        watched.gone_at = watched.gone_at or self._loop.time()
        wait = watched.gone_at + REPORT_WAIT - self._loop.time()
        if not job.reported and wait > 0 and self._expects_report(watched):
            self._look_again(watched, wait)
        elif self.kills.needs_unit_result(job) or _failed_in_scope(job):
            watched.concluding = True
            engine.spawn(self._conclude(job))
        else:
            self.release(job)

    def _expects_report(self, watched: Watched) -> bool:
        """A launcher's may come after the release, except that work which runs after this job would be refused."""
        job = watched.tree.job
        if job.supervised:
            return job.caller is not None
        decides = self._engine.scheduler.has_dependents(job) and not (watched.cleared or job.verdict)
        return decides or job.id in self.awaited

    async def _conclude(self, job: Job) -> None:
        if self.kills.needs_unit_result(job):
            await self.kills.conclude(job)
        if _failed_in_scope(job) and await self._engine.backend.was_stopped(job) and job.state in BOUND:
            self._engine.books.condemn(job, _STOPPED_BY_MANAGER, self._engine.now())
        if job.id in self.watched:
            self.release(job)
        self._engine.settle()

    def _leave_behind(self, watched: Watched) -> None:
        """One look can miss a process whose parent forks it and ends, so each review tries again."""
        tree, job = watched.tree, watched.tree.job
        if not (left := list(tree.processes().values())):
            return
        if self.kills.judge(job):  # the rest of the tree is still dying
            return
        if job.worktree:
            job.notes.append(f"its worktree stays for as long as {_names(left)} runs; `admit stop {job.id}` ends that")
        self._engine.scheduler.leave_behind(job, tree.usage().memory or 0, _names(left), self._engine.now())

    def _name_leftovers(self, watched: Watched) -> None:
        job, spared = watched.tree.job, _out_of_reach(watched.tree)
        if job.verdict:
            return
        if left := [stat for pid, stat in watched.tree.processes().items() if pid not in spared]:
            advice = "" if job.interrupted or not job.reported else "; --keep-background lets it stay"
            job.notes.append(f"stopped what the command left running: {_names(left)}{advice}")
        if spared:
            job.notes.append(_ran_on(spared))

    def _correct_verdict(self, watched: Watched) -> None:
        """The record must not say that processes were stopped which no signal of ours reaches."""
        job = watched.tree.job
        if job.verdict and _RAN_ON not in job.verdict.reason and (spared := _out_of_reach(watched.tree)):
            job.verdict = replace(job.verdict, reason=f"{_ran_on(spared)}. The order was: {job.verdict.reason}")
            self._engine.books.record(job, Happening.STOPPING, _ran_on(spared), self._engine.now())

    def _terminate(self, watched: Watched) -> None:
        watched.kill_at = self._loop.time() + self._engine.config.launch.grace
        watched.tree.send(signal.SIGTERM)
        watched.tree.send(signal.SIGCONT)

    def _stop(self, effect: Stop) -> None:
        if watched := self.watched.get(effect.job.id):
            self._correct_verdict(watched)
            if effect.at_once:
                watched.kill_at = self._loop.time()
                watched.tree.send(signal.SIGKILL)
            elif watched.kill_at is None:
                self._terminate(watched)
            (watched.tree.resume if effect.job.pauses else watched.tree.thaw)()
            watched.pause = 0.002
            self.review(effect.job)

    def relimit(self, job: Job) -> None:
        async def move_limit() -> None:
            attempt = job.attempt
            if not await self._engine.backend.relimit(job) and job.state is State.ALLOCATED and job.attempt == attempt:
                job.enforcement = "sampled"

        if job.fixed is not None and "memory" in self._engine.backend.controllers and job.id in self.watched:
            self._engine.spawn(move_limit())

    def _with_tree(self, job: Job, action: Callable[[Tree], None]) -> None:
        if watched := self.watched.get(job.id):
            action(watched.tree)

    def _look_again(self, watched: Watched, delay: float) -> None:
        watched.timer = self._loop.call_later(delay, self.review, watched.tree.job)

    def _disarm(self, watched: Watched) -> None:
        if watched.timer:
            watched.timer.cancel()
        if watched.pidfd is not None:
            self._loop.remove_reader(watched.pidfd)
            os.close(watched.pidfd)
        watched.timer = watched.pidfd = None

    def _drop(self, job: Job) -> Watched | None:
        for holder in job.holders:
            if self.holders.get(holder.pid) == job.id:
                del self.holders[holder.pid]
        self._cgroups.pop(job.cgroup or "", None)
        self.kills.forget(job)
        return self.watched.pop(job.id, None)


def _failed_in_scope(job: Job) -> bool:
    """Only the manager knows if it stopped a scope. A service's keeper sees that for itself."""
    has_failed = job.reported and job.exit_code != 0 and not (job.verdict or job.leftover or job.interrupted)
    return has_failed and job.unit is not None and not job.detached


def _names(stats: list[Stat]) -> str:
    names = ", ".join(f"{printable(stat.name)} (pid {stat.pid})" for stat in stats[:5])
    return f"{names} and {len(stats) - 5} more" if len(stats) > 5 else names


def _out_of_reach(tree: Tree) -> dict[int, Stat]:
    """Processes that have become another user's, as under sudo. In a scope, cgroup.kill ends even those."""
    found: dict[int, Stat] = {}
    if os.geteuid() != 0 and (tree.job.kept or not tree.job.cgroup):
        with suppress(OSError):
            for pid, stat in tree.processes().items():
                try:
                    os.kill(pid, 0)
                except PermissionError:
                    found[pid] = stat
                except ProcessLookupError:
                    pass
    return found


def _ran_on(spared: dict[int, Stat]) -> str:
    return f"{_names([*spared.values()])} {_RAN_ON}, because only the system daemon may signal another user's processes"


def _may_live(holder: Holder) -> bool:
    with suppress(OSError):
        return processes.living(holder) is not None
    return True
