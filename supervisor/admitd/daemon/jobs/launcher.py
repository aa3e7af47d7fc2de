"""What follows a grant: workspaces are made, and then a detached job's keeper is started."""

import asyncio
import errno
from collections import defaultdict
from collections.abc import Callable

import msgspec

from admitd.core.effects import Recorded
from admitd.core.errors import AdmitError, LaunchFailed, LedgerFailed
from admitd.core.events.durable import ManagerFailed
from admitd.core.events.jobs import Noted
from admitd.core.events.requests import Prepared, Spooled
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Happening, Job, Outcome, State, Verdict
from admitd.daemon.engine import Engine
from admitd.daemon.monitors.diskwatch import DiskWatch
from admitd.daemon.storage.spool import Spool
from admitd.daemon.storage.workspaces import Workspaces
from admitd.launch.backend import HostFailure, ManagerBusy

_AT_ONCE = 4  # keepers that are starting, for each core and user: a user can stop their own
_DISK_RETRY = 1.0
_MANAGER_RETRY = 2.0


class Launcher:
    def __init__(self, engine: Engine, spool: Spool, workspaces: Workspaces, disks: DiskWatch, socket: str) -> None:
        self._engine, self._spool, self._workspaces, self._disks = engine, spool, workspaces, disks
        self._socket = socket
        at_once = _AT_ONCE * engine.core.policy.cores
        self._starts: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(at_once))
        self._starting: dict[int, asyncio.Event] = {}
        engine.on(Recorded, self._on_event)

    def adopt(self, job: Job) -> None:
        self._engine.backend.track(job)
        self._launch_if_due(job)

    def _launch_if_due(self, job: Job) -> None:
        if job.state is State.RESERVED and (job.grant.preparing or job.detached):
            self._engine.spawn(self._launch(job))

    def fail(self, job: Job, error: AdmitError) -> None:
        if isinstance(error, HostFailure):
            self._engine.send(ManagerFailed(job))
        self._engine.stop(job, Verdict(Outcome.REFUSED, error.message))

    def _on_event(self, effect: Recorded) -> None:
        job = effect.job
        self._engine.backend.track(job)
        if job.detached and effect.event is job.history[0]:
            self._spool.remove_output(job)  # a ledger that was moved away had this id too
        if effect.event.what is Happening.RESERVED:
            self._launch_if_due(job)
        elif job.state is not State.RESERVED and (started := self._starting.pop(job.id, None)):
            started.set()
        if job.state in FINAL and job.spool:
            self._remove_spec(job.spool)
            self._engine.send(Spooled(job, None, job.owner))

    def _remove_spec(self, name: str) -> None:
        """Until the job's end is on disk, the next daemon may still have to start it."""

        def committed(error: LedgerFailed | None) -> None:
            if error:
                self._engine.loop.call_later(_DISK_RETRY, self._remove_spec, name)
            else:
                self._spool.remove_spec(name)

        self._engine.ledger.writer.after_commit(committed)

    async def _launch(self, job: Job) -> None:
        grant = job.grant.time

        def still_due() -> bool:
            return job.state is State.RESERVED and job.grant.time == grant

        try:
            if job.grant.preparing:
                await self._workspaces.prepare(job, still_due)
                await self._disks.baseline(job)
            if not job.detached:
                if still_due():
                    self._prepared(job)
                return
            async with self._starts[job.owner.uid]:
                await self._recorded()
                log = await self._make_log(job, still_due)
                if job.elastic:
                    await self._engine.backend.set_backstop(self._engine.core.budget.backstop)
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
        self._engine.send(Prepared(job, ready=False))  # so that it does not lapse
        await self._pause(job, _MANAGER_RETRY, f"it is tried again shortly, because {error.message}")

    async def _pause(self, job: Job, seconds: float, note: str) -> None:
        """The job has the note meanwhile."""
        self._engine.send(Noted(job, note))
        try:
            await asyncio.sleep(seconds)
        finally:
            self._engine.send(Noted(job, note, withdrawn=True))

    def _prepared(self, job: Job) -> float | None:
        self._engine.send(Prepared(job))
        self._engine.wake(job.id)
        return job.grant.time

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
            await self._pause(job, _DISK_RETRY, f"it waits for free space for its log in {self._spool.folder}")
        return None

    async def _start_keeper(self, job: Job, written: int, ring: int) -> bool:
        """Returns when the keeper has called Start, or with True when it has ended."""
        engine = self._engine
        orders = {
            "id": job.id,
            "attempt": job.attempt.number,
            "socket": self._socket,
            "written": written,
            "ring": ring,
            "in_service": engine.backend.capabilities.services,
            "worktree": job.directory if job.places.worktree else None,
            "scratch": job.places.scratch,
            "variables": job.grant.variables,
        }
        started = self._starting.setdefault(job.id, asyncio.Event())
        ended = await engine.backend.start_keeper(job, msgspec.json.encode(orders).decode(), self._spool.files(job))
        if ended:
            ended.add_done_callback(lambda _: started.set())
        await started.wait()
        self._starting.pop(job.id, None)
        return ended is not None and not ended.cancel()
