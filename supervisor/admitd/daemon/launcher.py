"""What follows a grant: workspaces are made, and then a detached job's keeper is started."""

import asyncio
import errno
from collections import defaultdict
from collections.abc import Callable

import msgspec

from admitd.core.effects import Recorded
from admitd.core.errors import AdmitError, LaunchFailed, LedgerFailed
from admitd.core.lifecycle import FINAL
from admitd.core.model import Happening, Job, Outcome, State, Verdict
from admitd.daemon.diskwatch import DiskWatch
from admitd.daemon.engine import Engine
from admitd.daemon.spool import Spool
from admitd.daemon.workspaces import Workspaces
from admitd.launch.backend import HostFailure, ManagerBusy

_AT_ONCE = 4  # keepers that are starting, for each core and user: a user can stop their own
_DISK_RETRY = 1.0
_MANAGER_RETRY = 2.0


async def _pause(job: Job, seconds: float, note: str) -> None:
    """The job has the note meanwhile. The ledger may have kept it from before a restart."""
    if note not in job.notes:
        job.notes.append(note)
    try:
        await asyncio.sleep(seconds)
    finally:
        if note in job.notes:
            job.notes.remove(note)


class Launcher:
    def __init__(self, engine: Engine, spool: Spool, workspaces: Workspaces, disks: DiskWatch, socket: str) -> None:
        self._engine, self._spool, self._workspaces, self._disks = engine, spool, workspaces, disks
        self._socket = socket
        at_once = _AT_ONCE * engine.books.policy.cores
        self._turns: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(at_once))
        self._starting: dict[int, asyncio.Event] = {}
        engine.on(Recorded, self._on_event)

    def adopt(self, job: Job) -> None:
        self._engine.backend.track(job)
        self._launch_if_due(job)

    def _launch_if_due(self, job: Job) -> None:
        if job.state is State.RESERVED and (job.preparing or job.detached):
            self._engine.spawn(self._launch(job))

    def fail(self, job: Job, error: AdmitError) -> None:
        if isinstance(error, HostFailure):
            self._engine.scheduler.breaker.manager_failed(job, self._engine.now())
        self._engine.stop(job, Verdict(Outcome.REFUSED, error.message))

    def _on_event(self, effect: Recorded) -> None:
        job = effect.job
        self._engine.backend.track(job)
        if job.detached and effect.event is job.history[0]:
            self._spool.remove_output(job)  # a ledger that was moved away had this id too
        if effect.event.what is Happening.RESERVED:
            job.preparing |= job.detached
            self._launch_if_due(job)
        elif job.state is not State.RESERVED and (started := self._starting.pop(job.id, None)):
            started.set()
        if job.state in FINAL and job.spool:
            self._remove_spec(job.spool)
            job.spool = None

    def _remove_spec(self, name: str) -> None:
        """Until the job's end is on disk, the next daemon may still have to start it."""

        def committed(error: LedgerFailed | None) -> None:
            if error:
                self._engine.loop.call_later(_DISK_RETRY, self._remove_spec, name)
            else:
                self._spool.remove_spec(name)

        self._engine.ledger.writer.after_commit(committed)

    async def _launch(self, job: Job) -> None:
        grant = job.granted

        def still_due() -> bool:
            return job.state is State.RESERVED and job.granted == grant

        try:
            if job.preparing:
                await self._workspaces.prepare(job, still_due)
                await self._disks.baseline(job)
            if not job.detached:
                if still_due():
                    self._prepared(job)
                return
            async with self._turns[job.owner.uid]:
                await self._recorded()
                log = await self._make_log(job, still_due)
                if job.elastic:
                    await self._engine.backend.set_backstop(self._engine.books.memory.backstop)
                while log and still_due():
                    grant = self._prepared(job)
                    try:
                        if await self._start_keeper(job, *log) and still_due():
                            raise LaunchFailed("its keeper ended before it could start the command; see `admit doctor`")
                        return
                    except ManagerBusy as error:
                        await self._sit_out(job, error)
        except AdmitError as error:
            if still_due():
                self.fail(job, error)

    async def _sit_out(self, job: Job, error: ManagerBusy) -> None:
        """An acknowledged job is not given up because the host is going down, or its manager is slow."""
        job.preparing = job.state is State.RESERVED  # so that it does not lapse
        await _pause(job, _MANAGER_RETRY, f"it is tried again shortly, because {error.message}")

    def _prepared(self, job: Job) -> float | None:
        self._engine.scheduler.prepared(job, self._engine.now())
        self._engine.settle()
        self._engine.wake(job.id)
        return job.granted

    async def _recorded(self) -> None:
        """An acknowledged job is not given up for a full disk."""
        while True:
            try:
                return await self._engine.synced()
            except LedgerFailed:
                await asyncio.sleep(_DISK_RETRY)

    async def _make_log(self, job: Job, still_due: Callable[[], bool]) -> tuple[int, int] | None:
        """The same holds here: the ledger reuses its own blocks, so it can outlast the disk's free space."""
        while still_due():
            try:
                return self._spool.prepare_output(job, self._engine.config.limits.log)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise LaunchFailed(f"cannot make the job's log in {self._spool.folder}: {error.strerror}") from None
            await _pause(job, _DISK_RETRY, f"it waits for free space for its log in {self._spool.folder}")
        return None

    async def _start_keeper(self, job: Job, written: int, ring: int) -> bool:
        """Returns when the keeper has called Start, or with True when it has ended."""
        engine = self._engine
        orders = {
            "id": job.id,
            "attempt": job.attempt,
            "socket": self._socket,
            "written": written,
            "ring": ring,
            "in_service": engine.backend.name == "systemd",
            "worktree": job.directory if job.worktree else None,
            "scratch": job.scratch,
        }
        started = self._starting.setdefault(job.id, asyncio.Event())
        ended = await engine.backend.start_keeper(job, msgspec.json.encode(orders).decode(), self._spool.files(job))
        if ended:
            ended.add_done_callback(lambda _: started.set())
        await started.wait()
        self._starting.pop(job.id, None)
        return ended is not None and not ended.cancel()
