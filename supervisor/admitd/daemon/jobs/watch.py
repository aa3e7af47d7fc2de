"""Follows each bound job until its whole tree is proved gone, and stops, pauses and resumes it when told to."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from admitd.core.effects import Hold, KillBranch, PageOut, Pause, Relimit, Resume, Stop, TimeUp
from admitd.core.events import Event
from admitd.core.events.jobs import (
    Gone,
    LeftRunning,
    LimitEscaped,
    Noted,
    OutputLost,
    RanOn,
    Reported,
    Seen,
    StoppedUnheard,
)
from admitd.core.events.requests import Requeued
from admitd.core.job.causes import OomCounts
from admitd.core.job.lifecycle import keeps_background
from admitd.core.job.model import Holder, Job, Outcome, State, Verdict
from admitd.core.quantities import format_size
from admitd.daemon.engine import Engine
from admitd.daemon.jobs import leftovers, spending
from admitd.daemon.jobs.kills import Kills
from admitd.daemon.monitors.residue import Residue
from admitd.daemon.rpc.peer import Peer
from admitd.daemon.storage.spool import Receipt, Spool
from admitd.host import cgroups, processes
from admitd.launch.backend import execution_of
from admitd.launch.tree import Tree

LEFTOVER_GRACE = 0.25  # a leftover that may not stay often ends by itself just after the command, like `>(tee log)`
REPORT_WAIT = 5.0  # how long a tree that is gone keeps its budget for a report of how it ended
LONG_REPORT_WAIT = 60.0  # the same while somebody waits for that report, and nothing for the budget
_STOPPED_BY_MANAGER = Verdict(Outcome.STOPPED, "the service manager or the host stopped it")


class Watched:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.pidfd: int | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.pause = 0.002
        self.term_at: float | None = None
        self.kill_at: float | None = None
        self.ended_at: float | None = None  # of the command alone, if that was seen ahead of the report
        self.gone_at: float | None = None
        self.keeper_seen = False
        self.cleared = False
        self.waited_for_in: Tree | None = None  # the enclosing job, if one of its processes is this one's parent
        self.concluding = False
        self.stopped_by_manager = False
        self.hearing: asyncio.Task[None] | None = None  # asks the manager whether it has stopped the job's scope


class Watch:
    def __init__(self, engine: Engine, spool: Spool) -> None:
        self._engine, self._spool, self._loop = engine, spool, engine.loop
        self.kills, self.residue = Kills(engine), Residue(engine)
        self.watched: dict[int, Watched] = {}
        self.holders: dict[int, int] = {}  # executions by pid
        self.awaited: set[int] = set()  # bound executions whose exit record is on its way from the kernel
        self._cgroups: dict[str, Job] = {}
        engine.backend.on_stop(self._on_scope_stopped)
        engine.on(Stop, self._stop)
        engine.on(TimeUp, self._time_up)
        engine.on(Pause, lambda effect: self._with_tree(effect.job, Tree.pause))
        engine.on(PageOut, lambda effect: self._page_out(effect.job))
        engine.on(Resume, lambda effect: self._with_tree(effect.job, Tree.resume))
        engine.on(Hold, self._hold)
        engine.on(KillBranch, self._kill_branch)
        engine.on(Relimit, lambda effect: self.relimit(effect.job))

    def follow(self, job: Job, *, adopted: bool = False, oom_counts: OomCounts | None = None) -> None:
        """Call `review` next. `oom_counts` are from before the job was put under its limits."""
        since = time.time() - self._engine.now() + (job.attempt.started or 0) if job.attempt.supervised else 0
        watched = self.watched[job.id] = Watched(Tree(job, self.holders, self._tell, since))
        self.kills.follow(job, oom_counts)
        if not job.detached and (parent := self.watched.get(job.parent or 0)) and spending.is_waited_for_by_caller(job):
            watched.waited_for_in = parent.tree
        if adopted and job.elastic and job.attempt.cgroup:
            watched.tree.recognise_bias()
        watched.keeper_seen = not adopted
        if job.boot_id == processes.boot_id():
            self.holders.update(
                (holder.pid, job.id) for holder in job.attempt.holders if not adopted or _may_live(holder)
            )
            if job.attempt.cgroup:
                self._cgroups[job.attempt.cgroup] = job

    def enclosing(self, peer: Peer) -> Job | None:
        """The innermost execution that the caller is part of."""
        if not self.watched or not peer.pid:
            return None
        for path in cgroups.lineage(cgroups.path_of(peer.pid) or "") if self._cgroups else ():
            if job := self._cgroups.get(path):
                return job
        if len(self._cgroups) < len(self.watched):
            for process in peer.ancestry:
                if (job := self.holding(process)) and not job.attempt.cgroup:
                    return job
        return None

    def holding(self, process: Holder) -> Job | None:
        watched = self.watched.get(self.holders.get(process.pid, 0))
        return watched.tree.job if watched and process in watched.tree.job.attempt.holders else None

    def report(self, job: Job, end: Receipt) -> None:
        """Take in how the command ended."""
        engine, attempt = self._engine, job.attempt
        if attempt.reported or attempt.started is None or (end.exit_code is None and end.signal is None):
            return
        exited = engine.now.at(job.boot_id, end.uptime) if end.uptime else None
        unseen = exited if exited and attempt.started <= exited < engine.now.started else None
        if end.error:
            engine.send(Noted(job, f"its command could not be started; `admit logs {job.id}` says why"))
        if end.lost:
            engine.send(OutputLost(job, f"{format_size(end.lost)} of output was lost, because the log's disk was full"))
        watched = self.watched.get(job.id)
        cpu, read, written = spending.own(job, end, nested := watched.tree.nested if watched else (0, 0, 0))
        if watched and watched.waited_for_in:
            spending.leave_out_of(watched.waited_for_in, end)
        how = end.exec_failed, end.interrupted, unseen
        engine.send(Reported(job, end.exit_code, end.signal, end.max_rss, cpu, *how, read, written, any(nested)))
        own = OomCounts(end.oom_kills, end.oom_kills if end.ooms is None else end.ooms) if end.oom_kills else None
        killed = watched and job.detached and self.kills.judge(job, own)
        if watched and (end.stopped or watched.stopped_by_manager) and not killed:
            engine.stop(job, _STOPPED_BY_MANAGER)

    def review(self, job: Job, *, seen: Holder | None = None) -> None:
        """Look at the job's tree, unless a holder has just been `seen`; do what is due; and arrange the next look."""
        watched = self.watched.get(job.id)
        if watched is None or watched.concluding:
            return
        self._disarm(watched)
        try:
            witness = seen or (watched.gone_at is None and watched.tree.witness())
            if witness:
                if job.state is State.ATTENTION_REQUIRED:
                    self._engine.send(Seen(job))
                self._attend(watched, witness)
            else:
                self._gone(watched)
        except OSError as error:
            self._engine.send(Seen(job, doubt=f"its processes cannot be read: {error}"))
            self._look_again(watched, 1)

    def adopt_leftovers(self, job: Job) -> None:
        """If a command and then its caller ended while there was no daemon, that caller did not abandon the job."""
        if job.attempt.leftover:
            self.relimit(job)  # the last daemon may have died before it lifted the limit
            return
        unheard = (
            job.attempt.supervised
            and not (job.attempt.verdict or job.attempt.reported)
            and job.request.keep_background is not False
        )
        if unheard and job.caller and not _may_live(job.caller) and not _may_live(job.attempt.holders[-1]):
            with suppress(OSError):
                self._leave_behind(self.watched[job.id])

    def orphan(self, job: Job) -> None:
        """Nothing is left to report the command's end, so what still runs is stopped. Call `review` next."""
        if (watched := self.watched.get(job.id)) and watched.term_at is None:
            watched.term_at = self._loop.time() + LEFTOVER_GRACE

    def is_losing_limit(self, job: Job) -> bool:
        """Its command has just ended, and the report that frees its leftovers from its memory limit is on its way."""
        watched, now = self.watched[job.id], self._loop.time()
        must_go = job.request.keep_background is False or job.attempt.verdict or watched.term_at is not None
        if must_go or job.elastic or job.attempt.leftover or not job.attempt.supervised:
            return False
        if watched.tree.command_may_run():
            return False
        watched.ended_at = watched.ended_at or now
        return now < watched.ended_at + REPORT_WAIT

    def release(self, job: Job) -> None:
        if watched := self._drop(job):
            self._disarm(watched)
            if watched.stopped_by_manager and not job.attempt.leftover:  # its exit status may be still to come
                self._engine.stop(job, _STOPPED_BY_MANAGER)
            watched.tree.branches.hold(frozenset())
            if job.pauses:
                watched.tree.resume()  # it may have been killed while it was paused
            self.residue.job_ended(watched.tree, (other.tree for other in self.watched.values()))
        self._engine.send(Gone(job))

    def resume_all(self) -> None:
        """No job stays paused for memory while there is no daemon to resume it."""
        for job in self._engine.core.paused:
            if not job.attempt.suspended:
                self._with_tree(job, Tree.resume)

    def _attend(self, watched: Watched, witness: Holder | bool) -> None:
        job, now = watched.tree.job, self._loop.time()
        watched.keeper_seen |= witness == job.attempt.holders[0]
        if job.detached and not job.attempt.reported and witness != job.attempt.holders[0]:
            self.report(job, self._spool.receipt(job) or Receipt(0))
        orphaned = job.attempt.supervised and (
            job.attempt.reported or (job.attempt.kept and witness != job.attempt.holders[0])
        )
        if orphaned and watched.term_at is None and not job.attempt.leftover:
            if keeps_background(job):
                self._leave_behind(watched)
            else:
                watched.term_at = now + LEFTOVER_GRACE
        if watched.kill_at is None and watched.term_at is not None and now >= watched.term_at:
            for note in leftovers.notes_on_stopping(watched.tree):
                self._engine.send(Noted(job, note))
            self._terminate(watched)
        if watched.kill_at is not None and now >= watched.kill_at:
            watched.tree.send(signal.SIGKILL)
        if isinstance(witness, Holder) and (pidfd := processes.open_pidfd(witness)) is not None:
            watched.pidfd = pidfd
            self._loop.add_reader(pidfd, self.review, job)
        due = watched.term_at if watched.kill_at is None else watched.kill_at
        must_poll = job.attempt.reported and job.attempt.supervised and (job.attempt.kept or not job.attempt.leftover)
        if watched.pidfd is None or due is not None or must_poll:
            watched.pause = min(2 * watched.pause, 1) if watched.pidfd is None else max(min(2 * watched.pause, 1), 0.05)
            self._look_again(watched, min(watched.pause, due - now) if due and due > now else watched.pause)

    def _gone(self, watched: Watched) -> None:
        job, engine = watched.tree.job, self._engine
        same_boot = job.boot_id == processes.boot_id()
        if job.detached and not job.attempt.reported:
            try:
                receipt = self._spool.receipt(job)
            except FileNotFoundError:
                receipt = Receipt(job.attempt.number)
            if receipt is None and same_boot and not job.attempt.verdict:
                self._drop(job)
                engine.send(Seen(job))  # any doubt is over
                engine.send(Requeued(job, "its keeper ended before the command was started"))
                return
            self.report(job, receipt or Receipt(0))
            if (
                receipt
                and not job.attempt.reported
                and same_boot
                and not job.attempt.cgroup
                and not watched.keeper_seen
            ):
                reason = "its keeper was killed while no daemon was watching, so processes may have escaped it"
                engine.send(Seen(job, doubt=reason))
                return
        watched.gone_at = watched.gone_at or self._loop.time()
        if not job.attempt.reported and (wait := watched.gone_at + self._patience(watched) - self._loop.time()) > 0:
            self._look_again(watched, min(wait, 1))
        elif self._cannot_be_corrected(job) and not self._has_heard_manager(watched):
            return
        elif self.kills.needs_unit_result(job):
            watched.concluding = True
            engine.spawn(self._conclude(job))
        else:
            self.release(job)

    def _patience(self, watched: Watched) -> float:
        """A launcher's report may come after the release, but work that runs after this job would then be refused."""
        job, core = watched.tree.job, self._engine.core
        if not job.attempt.supervised:
            decides = core.has_dependents(job) and not (watched.cleared or job.attempt.verdict)
            return REPORT_WAIT if decides or job.id in self.awaited else 0
        is_needed = core.has_dependents(job) or self._engine.is_watched(job.id)
        is_in_the_way = core.has_candidates or core.paused or core.draining or job.attempt.verdict or watched.cleared
        return 0 if job.caller is None else LONG_REPORT_WAIT if is_needed and not is_in_the_way else REPORT_WAIT

    async def _conclude(self, job: Job) -> None:
        await self.kills.conclude(job)
        if job.id in self.watched:
            self.release(job)

    def _on_scope_stopped(self, scope: str) -> None:
        """Whatever the command then exits with, it was cut short. The news can come after its exit status."""
        job = self._engine.records.find(execution_of(scope))
        if job and job.state is State.WAITING and job.attempt.number == 1:  # its scope was made ahead of its grant
            self._engine.stop(job, _STOPPED_BY_MANAGER)
        if job is None or job.attempt.unit != scope or job.attempt.verdict or job.attempt.leftover:
            return
        if watched := self.watched.get(job.id):
            watched.stopped_by_manager = True
        if job.state is State.RELEASED:
            self._engine.send(StoppedUnheard(job, _STOPPED_BY_MANAGER))
        elif job.attempt.reported:
            self._engine.stop(job, _STOPPED_BY_MANAGER)

    def _cannot_be_corrected(self, job: Job) -> bool:
        """Whether something is decided by its outcome at once. An ordinary success is spared a call to the manager."""
        return job.attempt.exit_code != 0 or job.request.key is not None or self._engine.core.has_dependents(job)

    def _has_heard_manager(self, watched: Watched) -> bool:
        """If not, a review follows. Only the manager knows if it stopped a scope; a service's keeper sees that."""
        job, attempt = watched.tree.job, watched.tree.job.attempt
        if job.detached or attempt.verdict or attempt.leftover or not (attempt.unit and attempt.reported):
            return True
        if watched.hearing is None:
            watched.hearing = self._engine.spawn(self._engine.backend.hear_stops())
            watched.hearing.add_done_callback(lambda task: None if task.cancelled() else self.review(job))
        return watched.hearing.done()

    def _leave_behind(self, watched: Watched) -> None:
        """One look can miss a process whose parent forks it and ends, so each review tries again."""
        tree, job = watched.tree, watched.tree.job
        if not (left := list(tree.processes().values())):
            return
        if self.kills.judge(job) or not self._has_heard_manager(watched):  # the rest of the tree may be dying
            return
        self._engine.send(LeftRunning(job, tree.usage().memory or 0, leftovers.names(left)))

    def _terminate(self, watched: Watched) -> None:
        watched.kill_at = self._loop.time() + self._engine.config.launch.grace
        watched.tree.send(signal.SIGTERM)
        watched.tree.send(signal.SIGCONT)

    def _stop(self, effect: Stop) -> None:
        if watched := self.watched.get(effect.job.id):
            if spared := leftovers.out_of_reach(watched.tree):
                self._engine.send(RanOn(effect.job, leftovers.ran_on(spared)))
            if effect.at_once:
                watched.kill_at = self._loop.time()
                watched.tree.send(signal.SIGKILL)
            elif watched.kill_at is None:
                self._terminate(watched)
            watched.tree.resume()
            watched.pause = 0.002
            self.review(effect.job)

    def _time_up(self, effect: TimeUp) -> None:
        job = effect.job
        if (watched := self.watched.get(job.id)) and watched.tree.command_may_run():
            self._engine.stop(job, effect.verdict)
        elif job.request.keep_background is False:
            self.orphan(job)
            self.review(job)

    def relimit(self, job: Job) -> None:
        async def move_limit() -> None:
            attempt = job.attempt.number
            if (
                not await self._engine.backend.relimit(job)
                and job.state is State.ALLOCATED
                and job.attempt.number == attempt
            ):
                self._engine.send(LimitEscaped(job))

        if job.fixed is not None and "memory" in self._engine.backend.controllers and job.id in self.watched:
            self._engine.spawn(move_limit())

    def _tell(self, tree: Tree, event: Event) -> None:
        """A large tree is read in a thread, and its job may have been released meanwhile."""
        if threading.current_thread() is not threading.main_thread():
            self._loop.call_soon_threadsafe(self._tell, tree, event)
        elif (watched := self.watched.get(tree.job.id)) and watched.tree is tree:
            self._engine.send(event)

    def _hold(self, effect: Hold) -> None:
        self._with_tree(effect.job, lambda tree: tree.branches.hold(effect.pids, effect.room))

    def _kill_branch(self, effect: KillBranch) -> None:
        self._with_tree(effect.job, lambda tree: tree.branches.kill(effect.pid, effect.line))

    def _page_out(self, job: Job) -> None:
        if watched := self.watched.get(job.id):
            self._loop.run_in_executor(None, watched.tree.page_out)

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
        for holder in job.attempt.holders:
            if self.holders.get(holder.pid) == job.id:
                del self.holders[holder.pid]
        self._cgroups.pop(job.attempt.cgroup or "", None)
        self.kills.forget(job)
        return self.watched.pop(job.id, None)


def _may_live(holder: Holder) -> bool:
    with suppress(OSError):
        return processes.living(holder) is not None
    return True
