"""The life of scratch folders and worktrees. Each step is recorded first, so that a crash can be finished or undone."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from admitd.core.effects import Recorded
from admitd.core.errors import LaunchFailed, LedgerFailed
from admitd.core.events.jobs import Noted
from admitd.core.events.requests import Placed
from admitd.core.job import durable
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Happening, Job, Owner
from admitd.core.text import from_wire, printable, to_wire
from admitd.daemon.engine import Engine
from admitd.daemon.storage import journal, shortcuts
from admitd.host import mounts
from admitd.workspace import operations
from admitd.workspace.operations import Operation, R
from admitd.workspace.pool import Credentials, Workers
from admitd.workspace.results import Failure, Folder, Kept, Problem, Removal, Why, Worktree

Kind = Literal["scratch", "worktree"]

_NOT_WORK = (Why.REPLACED, Why.MOUNT, Why.MOVED, Why.ERROR, Why.DOUBT)
_UNDECIDED = (Problem.TIMEOUT, Problem.WORKER, Problem.BUSY)  # the folder may exist, so it stays recorded


class Record(Struct, kw_only=True):
    """The ledger stores this as it is, so a change here needs a default or a migration."""

    id: int
    kind: Kind
    owner: Owner
    execution: int
    path: bytes
    phase: Literal["planned", "created", "ready", "removing"] = "planned"
    folder: Folder | None = None
    repository: bytes = b""
    commit: str = ""
    kept: list[str] = []
    has_work: bool = False
    discard: bool = False
    shortcut: bytes = b""  # the link through which a scratch folder with a long path is reached

    @property
    def worktree(self) -> Worktree:
        assert self.folder
        return Worktree(self.folder, self.repository, self.commit)


def describe(kept: Kept) -> str:
    words = (kept.why.value, to_wire(kept.path), kept.detail)
    return printable(": ".join(word for word in words if word))


class Workspaces:
    def __init__(self, engine: Engine, state: str) -> None:
        self._engine, self._state = engine, state
        self.workers = Workers()
        self.records = {record.id: record for record in engine.ledger.workspaces(Record)}
        self.last_id = int(engine.ledger.setting("workspace") or 0)
        self._locks: dict[int, asyncio.Lock] = {}
        self._users: dict[int, Job] = {}
        self.after_removal: list[Callable[[], None]] = []
        engine.has_lost_workspace = self._has_lost_one
        engine.on(Recorded, self._on_event)

    @property
    def root(self) -> str:
        return os.path.realpath(self._engine.config.workspaces.root or f"{self._state}/workspaces")

    def home(self, owner: Owner) -> bytes:
        """Each user's workspaces are in a folder of their own, the only one that the daemon makes with its rights."""
        path = f"{self.root}/{owner.uid}"
        try:
            if not os.path.isdir(self.root):
                os.makedirs(self.root)
                os.chmod(self.root, 0o711)
            if not os.path.lexists(path):
                os.mkdir(path, 0o700)
            if os.geteuid() == 0 and os.lstat(path).st_uid == 0:
                os.chown(path, owner.uid, owner.gid, follow_symlinks=False)
        except OSError as error:
            raise LaunchFailed(f"cannot make {path}: {error.strerror}; see [workspaces] root") from None
        return os.fsencode(path)

    async def attempt(self, owner: Owner, operation: Operation[R], timeout: float | None = None) -> R | Failure:
        return await self.workers.call(Credentials(owner.uid, owner.gid, owner.groups), operation, timeout=timeout)

    async def prepare(self, job: Job, still_due: Callable[[], bool]) -> None:
        """Make the job's workspaces, or check that those it has are still there."""
        wanted: list[tuple[Kind, object]] = [("scratch", job.request.scratch), ("worktree", job.places.commit)]
        for kind in (kind for kind, asked in wanted if asked):
            if not still_due():
                return
            own = [
                self.records[id] for id in job.places.workspaces if id in self.records and self.records[id].kind == kind
            ]
            if not own and (job.places.scratch if kind == "scratch" else job.places.worktree):
                raise LaunchFailed(f"its {kind} workspace has been removed; make a new request")
            record = own[0] if own else self._plan(job, kind)
            async with self._lock(record):
                await self._build(record, job)
            assert record.folder
            if not still_due():
                return
            if kind == "scratch":
                self._place(job, scratch=to_wire(self._tmpdir(record, job)))
            else:
                self._place(job, worktree=to_wire(record.folder.path))
                if (prefix := job.places.prefix) and not await self._has_directory(job):
                    note = f"{printable(prefix)} is not in the commit, so the job starts at its top"
                    self._engine.send(Noted(job, note))
                    self._place(job, prefix="")

    def _place(self, job: Job, **changes: object) -> None:
        self._engine.send(Placed(job, replace(job.places, **changes)))

    @staticmethod
    def _tmpdir(record: Record, job: Job) -> bytes:
        """A caller with a /tmp of its own cannot use the shortcut."""
        if record.shortcut and (job.caller is None or mounts.shares_path(job.caller.pid, record.shortcut)):
            return shortcuts.make(record.shortcut, record.path)
        return record.path

    def renew_shortcuts(self) -> None:
        for id in self.in_use():
            if (record := self.records.get(id)) and record.shortcut and record.phase == "ready":
                shortcuts.make(record.shortcut, record.path)

    def scratch_of(self, job: Job) -> str | None:
        """The real path of the job's scratch folder. `job.places.scratch` may go through a shortcut."""
        records = (self.records[id] for id in job.places.workspaces if id in self.records)
        return next((to_wire(record.path) for record in records if record.kind == "scratch"), None)

    async def _has_directory(self, job: Job) -> bool:
        found = await self.attempt(job.owner, operations.Identify(from_wire(job.directory or "")))
        return not isinstance(found, Failure) and found.inode is not None

    def track(self, job: Job) -> None:
        if job.state in FINAL:
            self._users.pop(job.id, None)
        elif job.places.workspaces:
            self._users[job.id] = job

    def paths_on(self, job: Job, device: int) -> list[str]:
        """The job's workspaces on that filesystem."""
        folders = (self.records[id].folder for id in job.places.workspaces if id in self.records)
        return [to_wire(folder.path) for folder in folders if folder and folder.device == device]

    def _has_lost_one(self, job: Job) -> bool:
        return job.has_run and any(
            id not in self.records or self.records[id].phase != "ready" for id in job.places.workspaces
        )

    def in_use(self) -> set[int]:
        return {id for job in self._users.values() for id in job.places.workspaces}

    def why_kept(self, record: Record) -> str | None:
        """Why cleanup must leave it alone."""
        engine = self._engine
        if record.id in self.in_use():
            return "a live execution uses it"
        if record.discard or record.phase != "ready":
            return None
        if record.has_work:
            found = "; ".join(record.kept[:3])
            return f"it holds unsaved work ({found}); `admit workspace discard {record.id}` removes it"
        job = engine.records.find(record.execution)
        if (
            job
            and durable.keeps_workspace(job)
            and (job.attempt.ended or 0) > engine.now.cutoff(engine.config.workspaces.grace)
        ):
            return f"execution {job.id} can still be resumed"
        return None

    async def dispose(self, record: Record) -> Removal | None:
        """None if it was left alone. If it is not gone afterwards, `record.kept` says why."""
        async with self._lock(record):
            if record.id not in self.records or self.why_kept(record):
                return None
            was_ready, result = record.phase == "ready", await self._remove(record)
            if isinstance(result, Failure):
                was_ready, result = False, Removal(gone=False, kept=(Kept(Why.ERROR, b"", result.message),))
            self._tell_of_refs(record, result.refs)
            self._conclude(record, result, was_ready=was_ready)
            return result

    async def _save_commits(self, record: Record) -> None:
        """The caller hears the result now, while leftovers keep the worktree. Its removal saves commits again."""
        async with self._lock(record):
            saved = await self.attempt(record.owner, operations.SaveCommits(record.worktree))
        if not isinstance(saved, Failure):
            self._tell_of_refs(record, saved.refs)

    def _tell_of_refs(self, record: Record, refs: tuple[str, ...]) -> None:
        if refs and (job := self._engine.records.find(record.execution)):
            names = ", ".join(refs[:3]) + (", and more beside them" if len(refs) > 3 else "")
            note = printable(
                f"commits that were left on no branch are saved in {to_wire(record.repository)} as {names}"
            )
            self._engine.send(Noted(job, note))

    async def _remove(self, record: Record) -> Removal | Failure:
        if record.folder is None and (failure := await self._create_folder(record)):
            return failure if failure.problem in _UNDECIDED else Removal(gone=True)
        # The ledger's disk may be full of this very workspace. A removal is safe to repeat, so it goes on unrecorded.
        with suppress(LedgerFailed):
            await self._advance(record, "removing")
        return await self.attempt(record.owner, self._removal(record))

    def _conclude(self, record: Record, result: Removal, *, was_ready: bool) -> None:
        if result.gone:
            self._forget(record, "was removed")
            for hook in self.after_removal:
                hook()
            return
        earlier, record.kept = record.kept, [describe(kept) for kept in result.kept]
        if record.discard and all(kept.why is Why.REPLACED for kept in result.kept):
            self._forget(record, "was given up; what is now at its path is not admitd's, and stays")
            return
        record.has_work = any(kept.why not in _NOT_WORK for kept in result.kept)
        if record.has_work or (was_ready and not result.scanned):
            record.phase, record.discard = "ready", False  # it is whole, and can gain work that nobody has given up
        self.save(record, None if record.kept == earlier else f"was kept: {'; '.join(record.kept[:3])}")

    def save(self, record: Record, detail: str | None = None) -> None:
        self._engine.ledger.save_workspace(record.id, record)
        if detail:
            self._engine.publisher.publish(journal.of_workspace(record.id, record.execution, detail))

    def _removal(self, record: Record) -> Operation[Removal]:
        assert record.folder
        if record.kind == "scratch":
            return operations.RemoveTree(record.folder)
        return operations.RemoveWorktree(record.worktree, self._engine.config.workspaces.caches, record.discard)

    def _plan(self, job: Job, kind: Kind) -> Record:
        # A scratch folder's name is short, for the sake of sockets. A worktree's must be unique in its repository.
        suffix = secrets.token_hex(2) if kind == "scratch" else f"worktree-{secrets.token_hex(4)}"
        path = self.home(job.owner) + f"/{job.id}-{suffix}".encode()
        self.last_id += 1
        record = Record(id=self.last_id, kind=kind, owner=job.owner, execution=job.id, path=path)
        if kind == "worktree":
            record.repository, record.commit = from_wire(job.places.repository or ""), job.places.commit or ""
        else:
            record.shortcut = shortcuts.name_for(path)
        self.records[record.id] = record
        self._place(job, workspaces=(*job.places.workspaces, record.id))
        self.track(job)
        self._engine.ledger.save_setting("workspace", str(record.id))
        self.save(record, f"is being made at {to_wire(path)}")
        return record

    async def _build(self, record: Record, job: Job) -> None:
        if record.id not in self.records or record.phase == "removing":
            raise LaunchFailed(f"workspace {record.id} has been removed; make a new request")
        record.execution, record.has_work, record.discard, record.kept = job.id, False, False, []
        if record.phase == "ready":
            assert record.folder
            found = await self.attempt(record.owner, operations.Identify(record.folder.path))
            if isinstance(found, Failure) or found.inode != record.folder.inode:
                raise LaunchFailed(f"its workspace {to_wire(record.path)} is gone; make a new request")
        if record.folder is None:
            await self._engine.synced()
            if failure := await self._create_folder(record):
                raise LaunchFailed(f"cannot make {to_wire(record.path)}: {failure.message}; see [workspaces] root")
        if record.kind == "worktree" and record.phase != "ready":
            await self._advance(record, "created")
            made = await self.attempt(record.owner, operations.CreateWorktree(record.worktree))
            if isinstance(made, Failure):
                raise LaunchFailed(f"cannot make the worktree: {made.message}")
        await self._advance(record, "ready")

    async def _create_folder(self, record: Record) -> Failure | None:
        made = await self.attempt(record.owner, operations.CreateFolder(record.path))
        if isinstance(made, Failure):
            return made
        record.folder = made
        return None

    async def _advance(self, record: Record, phase: Literal["created", "ready", "removing"]) -> None:
        record.phase = phase
        self.save(record)
        await self._engine.synced()

    def _forget(self, record: Record, detail: str) -> None:
        if record.shortcut:
            shortcuts.remove(record.shortcut, record.path)
        del self.records[record.id]
        self._locks.pop(record.id, None)
        self._engine.ledger.forget_workspace(record.id)
        self._engine.publisher.publish(journal.of_workspace(record.id, record.execution, detail))

    def _lock(self, record: Record) -> asyncio.Lock:
        return self._locks.setdefault(record.id, asyncio.Lock()) if record.id in self.records else asyncio.Lock()

    def _on_event(self, effect: Recorded) -> None:
        job = effect.job
        self.track(job)
        is_due = job.state in FINAL or (job.attempt.leftover and effect.event.what is Happening.REPORTED)
        if job.places.workspaces and is_due and job.id not in self._engine.tidying:
            self._engine.tidying.add(job.id)
            self._engine.spawn(self._tidy(job))

    async def _tidy(self, job: Job) -> None:
        try:
            records = [self.records[id] for id in job.places.workspaces if id in self.records]
            for record in records:
                if record.kind == "worktree" and job.state not in FINAL:
                    await self._save_commits(record)
            if job.places.worktree and job.attempt.leftover:
                note = f"its worktree stays until what it left running has ended; `admit stop {job.id}` ends that"
                self._engine.send(Noted(job, note, withdrawn=job.state in FINAL))
            for record in records:
                if await self.dispose(record) and record.id in self.records and job.state in FINAL:
                    again = f"`admit run --workspace {record.id}` runs in it, and " if record.has_work else ""
                    note = (
                        f"kept {printable(to_wire(record.path))} ({'; '.join(record.kept[:3])}); "
                        f"{again}`admit workspace discard {record.id}` removes it"
                    )
                    self._engine.send(Noted(job, note))
        finally:
            self._engine.tidying.discard(job.id)
            self._engine.wake(job.id)
