"""Cleanup in bounded phases: one at each tick in rotation, and all of them at the start and on `admit gc`."""

import asyncio
import os
import re
import stat
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from admitd.core.errors import AdmitError
from admitd.core.events.host import Remembered
from admitd.core.job.durable import KEY_KEPT
from admitd.core.job.model import Owner
from admitd.core.text import to_wire
from admitd.daemon.engine import Engine
from admitd.daemon.storage.journal import log
from admitd.daemon.storage.spool import OUTPUT, SPEC, Spool
from admitd.daemon.storage.workspaces import Record, Workspaces, describe
from admitd.launch.backend import execution_of
from admitd.protocol.types import Kept, PhaseReport
from admitd.workspace import operations
from admitd.workspace.results import Failure, Presence, Removal

TICK = 2.0
QUIET_TICK = 600.0  # when no execution has ended for a whole rotation
BATCH = 200  # rows or files between two turns of the loop
MAX_BATCHES = 500
MAX_KEPT = 200
PATIENCE = 10.0  # `gc` stops waiting when no removal has ended for this long; they go on without it
RETRY = 300.0  # how long the rotation leaves a workspace alone that it could not remove
_UNKNOWN = "the ledger does not know it"
_SPEC_NAME, _OUTPUT_NAME = re.compile(rf"[0-9a-f]{{16}}\{SPEC}"), re.compile(rf"[1-9][0-9]*\{OUTPUT}")
_UNCLAIMED_SPEC = 300  # how long a spec may be on disk before its execution is


class Pass:
    """One run of one phase. With `only`, for a caller who is not the operator, it covers that user's workspaces."""

    def __init__(self, phase: str, *, asked: bool, dry_run: bool = False, only: Owner | None = None) -> None:
        self.report = PhaseReport(phase)
        self.asked, self.dry_run, self.only = asked, dry_run, only
        self._unlisted = 0

    def keep(self, what: str, why: str) -> None:
        if len(self.report.kept) < MAX_KEPT:
            self.report.kept.append(Kept(what, why))
        else:
            self._unlisted += 1
            self.report.kept[MAX_KEPT:] = [Kept(f"{self._unlisted} more", f"a report lists {MAX_KEPT} at most")]

    def remove(self, size: int | None, count: int = 1) -> None:
        self.report.removed += count
        self.report.reclaimed += size or 0
        self.report.unknown_size += count if size is None else 0


class Cleanup:
    def __init__(self, engine: Engine, workspaces: Workspaces, spool: Spool) -> None:
        self._engine, self._workspaces, self._spool = engine, workspaces, spool
        self._phases: dict[str, Callable[[Pass], Awaitable[None]]] = {
            "workspaces": self._clean_workspaces,
            "logs": self._clean_logs,
            "history": self._clean_history,
            "units": self._clean_units,
            "compaction": self._compact,
        }
        self._locks = {name: asyncio.Lock() for name in self._phases if name != "workspaces"}
        self._removals: dict[int, asyncio.Future[Removal | None]] = {}  # by workspace
        self._failed: dict[int, float] = {}  # when, by workspace
        self._history_cursor = 0  # where a pass that used up its batches left off

    async def run_all(self, *, dry_run: bool = False, only: Owner | None = None) -> list[PhaseReport]:
        names = ["workspaces"] if only else self._phases
        return [await self._run(Pass(name, asked=True, dry_run=dry_run, only=only)) for name in names]

    async def rotate(self) -> None:
        """A phase that was slow puts the next tick off, so cleanup never takes more than a small share of the time."""
        loop, pause = self._engine.loop, 0.0
        while True:
            ended, since = self._engine.outcomes.total(), loop.time()
            for name in self._phases:
                began = time.process_time()
                await self._run(Pass(name, asked=False))
                if pause:
                    await asyncio.sleep(min(max(pause, 20 * (time.process_time() - began)), 60))
            pause = TICK
            while self._engine.outcomes.total() == ended and loop.time() - since < QUIET_TICK:
                await asyncio.sleep(5 * TICK)

    async def _run(self, this: Pass) -> PhaseReport:
        """A phase that fails is reported, and the others still run: they may free what it lacked."""
        name = this.report.phase
        async with self._locks.get(name) or asyncio.Lock():
            try:
                await self._phases[name](this)
            except (OSError, AdmitError) as error:
                log.warning("cleanup of %s failed: %s", name, error)
                this.keep(name, str(error))
        return this.report

    async def _clean_workspaces(self, this: Pass) -> None:
        """Removals run on their own, side by side, so a slow one holds up neither the rotation nor another caller."""
        workspaces, now = self._workspaces, self._engine.loop.time()
        workspaces.renew_shortcuts()
        self._failed = {id: when for id, when in self._failed.items() if now - when < RETRY}
        records = [each for each in workspaces.records.values() if not this.only or each.owner.uid == this.only.uid]
        begun: dict[asyncio.Future[Removal | None], Record] = {}
        for record in records:
            this.report.scanned += 1
            await asyncio.sleep(0)
            if this.asked and not this.dry_run and record.has_work and await self._is_gone(record):
                record.has_work = False  # its owner has deleted it; any commits are found again
            if why := workspaces.why_kept(record):
                this.keep(to_wire(record.path), why)
            elif this.dry_run:
                await self._foresee(record, this)
            elif len(begun) >= BATCH:
                this.keep(to_wire(record.path), "it is left for the next pass")
            elif this.asked or record.id not in self._failed:
                begun[self._start_removal(record)] = record
        if this.asked:
            await self._report_removals(begun, this)
            await self._report_unknown(this)

    async def _is_gone(self, record: Record) -> bool:
        assert record.folder
        question = operations.ProveGone(record.folder.path, record.folder.device, record.folder.mount)
        proof = await self._workspaces.attempt(record.owner, question)
        return not isinstance(proof, Failure) and proof.presence is Presence.GONE

    def _start_removal(self, record: Record) -> asyncio.Future[Removal | None]:
        async def remove(outcome: asyncio.Future[Removal | None]) -> None:
            result = None
            try:
                if (result := await self._workspaces.dispose(record)) and not result.gone:
                    self._failed[record.id] = self._engine.loop.time()
            finally:
                del self._removals[record.id]
                outcome.set_result(result)

        if record.id not in self._removals:
            self._removals[record.id] = self._engine.loop.create_future()
            self._engine.spawn(remove(self._removals[record.id]))
        return self._removals[record.id]

    async def _report_removals(self, begun: dict[asyncio.Future[Removal | None], Record], this: Pass) -> None:
        pending = set(begun)
        while pending:
            done, pending = await asyncio.wait(pending, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
            if not done:
                break
        for outcome, record in begun.items():
            if not outcome.done():
                this.keep(to_wire(record.path), "its removal is still under way")
            elif (result := outcome.result()) and result.gone:
                this.remove(result.reclaimed)
            elif record.id in self._workspaces.records:
                this.keep(to_wire(record.path), self._workspaces.why_kept(record) or "; ".join(record.kept[:3]))

    async def _foresee(self, record: Record, this: Pass) -> None:
        workspaces = self._workspaces
        if record.kind == "worktree" and record.phase == "ready" and not record.discard:
            question = operations.InspectWorktree(record.worktree, self._engine.config.workspaces.caches)
            found = await workspaces.attempt(record.owner, question)
            if why := found.message if isinstance(found, Failure) else "; ".join(map(describe, found.work[:3])):
                this.keep(to_wire(record.path), why)
                return
        if record.kept and not record.discard:
            this.keep(to_wire(record.path), "; ".join(record.kept[:3]))
        else:
            usage = await workspaces.attempt(record.owner, operations.Measure(record.path))
            this.remove(None if isinstance(usage, Failure) else usage.bytes)

    async def _report_unknown(self, this: Pass) -> None:
        workspaces, root = self._workspaces, os.fsencode(self._workspaces.root)
        if not os.path.isdir(root):
            return
        for name in sorted(await asyncio.to_thread(os.listdir, root)):
            home = root + b"/" + name
            if this.only and name != b"%d" % this.only.uid:
                continue
            if not name.isdigit() or not _is_folder(home):
                this.keep(to_wire(home), _UNKNOWN)
                continue
            found = os.lstat(home)
            # One that is made or removed during the listing is known at one end of it.
            known = {record.path for record in workspaces.records.values()}
            owner = this.only or Owner(found.st_uid, found.st_gid)
            listing = await workspaces.attempt(owner, operations.ListFolder(home))
            known |= {record.path for record in workspaces.records.values()}
            if isinstance(listing, Failure):
                this.keep(to_wire(home), listing.message)
                continue
            for path in (home + b"/" + name for name in listing.names):
                if path not in known:
                    this.report.scanned += 1
                    this.keep(to_wire(path), _UNKNOWN)

    async def _clean_logs(self, this: Pass) -> None:
        engine, history, now = self._engine, self._engine.config.history, time.time()
        files = await asyncio.to_thread(_newest_first, self._spool.folder)
        specs, total, due = {job.spool for job in engine.core.jobs.values()}, 0, list[str]()
        for count, (modified, size, name, is_file) in enumerate(files):
            if count % BATCH == 0:
                await self._unlink_all(due, this)
            this.report.scanned += 1
            path, stem = f"{self._spool.folder}/{name}", name.partition(".")[0]
            if is_file and _OUTPUT_NAME.fullmatch(name) and int(stem) <= engine.records.last_id:
                total += size
                expired = int(stem) not in engine.core.jobs and (
                    total > history.logs_total or (now - modified > history.logs and self._ended_long_ago(int(stem)))
                )
            elif is_file and _SPEC_NAME.fullmatch(name):
                expired = stem not in specs and now - modified > _UNCLAIMED_SPEC
            else:
                this.keep(to_wire(os.fsencode(path)), _UNKNOWN)
                continue
            if expired:
                this.remove(size)
                due.append(path)
        await self._unlink_all(due, this)

    def _ended_long_ago(self, id: int) -> bool:
        job = self._engine.records.find(id)
        return job is None or (job.attempt.ended or 0) < self._engine.now.cutoff(self._engine.config.history.logs)

    @staticmethod
    async def _unlink_all(paths: list[str], this: Pass) -> None:
        """Empties the list. Freeing a large file takes long enough to keep it off the loop."""
        await (asyncio.to_thread(_unlink, paths.copy()) if paths and not this.dry_run else asyncio.sleep(0))
        paths.clear()

    async def _clean_history(self, this: Pass) -> None:
        engine, history = self._engine, self._engine.config.history
        engine.now.note()
        await engine.ledger.writer.flush()
        now, newest, cursor = engine.now(), engine.ledger.last_id(), self._history_cursor
        expired, key_expired = engine.now.cutoff(history.keep), engine.now.cutoff(KEY_KEPT)
        for _ in range(MAX_BATCHES):
            rows = engine.ledger.ended_after(cursor, BATCH)
            due = [row for row in rows if row.id <= newest - history.executions or row.ended < expired]
            needed = {newest, *(record.execution for record in self._workspaces.records.values())}
            ids = [
                row.id
                for row in due
                if row.id not in needed
                and row.id not in engine.core.jobs
                and (not row.keyed or row.ended < key_expired)
            ]
            this.report.scanned += len(rows)
            this.remove(None, len(ids))
            if ids and not this.dry_run:
                engine.records.forget(ids)
                await self._unlink_all([f"{self._spool.folder}/{id}{OUTPUT}" for id in ids], this)
                await engine.synced()
            cursor = rows[-1].id if due else 0
            if not due:
                break
            await asyncio.sleep(0)
        if not this.dry_run:
            self._history_cursor = cursor
        for key in engine.ledger.histories_before(engine.now.cutoff(history.sizes), 10 * BATCH):
            this.remove(None)
            if not this.dry_run:
                engine.send(Remembered({key: None}))
                engine.ledger.save_history(key, None, now)

    async def _clean_units(self, this: Pass) -> None:
        engine = self._engine
        for unit, state in await engine.backend.units():
            this.report.scanned += 1
            if execution_of(unit) in engine.core.jobs:
                continue
            if state == "failed":
                this.remove(0)
                if not this.dry_run:
                    await engine.backend.forget_unit(unit)
            elif state == "active":
                this.keep(unit, "it has processes, and no live execution owns it")

    async def _compact(self, this: Pass) -> None:
        ledger = self._engine.ledger
        spare = ledger.spare_bytes()
        this.report.scanned = 1
        if spare <= ledger.size() // 20:  # a little is soon used again
            return
        if this.dry_run:
            this.report.reclaimed = spare
            return
        for _ in range(MAX_BATCHES):
            if not ledger.spare_bytes():
                break
            ledger.compact(BATCH)
            await self._engine.synced()
        this.report.reclaimed = max(spare - ledger.spare_bytes(), 0)


def _is_folder(path: bytes) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _unlink(paths: list[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(path)


def _newest_first(folder: str) -> list[tuple[float, int, str, bool]]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                found.append((status.st_mtime, status.st_blocks * 512, entry.name, stat.S_ISREG(status.st_mode)))
    return sorted(found, reverse=True)
