"""Cleanup in bounded phases: one at each tick in rotation, and all of them at the start and on `admit gc`."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from admitd.core.durable import KEY_KEPT
from admitd.core.errors import AdmitError
from admitd.core.model import Owner
from admitd.core.text import to_wire
from admitd.daemon.engine import Engine
from admitd.daemon.journal import log
from admitd.daemon.spool import OUTPUT, SPEC, Spool
from admitd.daemon.workspaces import Record, Workspaces, describe
from admitd.protocol.types import Kept, PhaseReport
from admitd.workspace import operations
from admitd.workspace.results import Failure

TICK = 2.0
QUIET_TICK = 600.0  # when no execution has ended for a whole rotation
BATCH = 200  # rows or files between two turns of the loop
MAX_BATCHES = 500
MAX_KEPT = 200
_UNCLAIMED_SPEC = 300  # how long a spec may be on disk before its execution is


class Pass(NamedTuple):
    report: PhaseReport
    dry_run: bool
    only: Owner | None  # a caller who is not the operator gets their own workspaces cleaned, and nothing else

    def keep(self, what: str, why: str) -> None:
        if len(self.report.kept) < MAX_KEPT:
            self.report.kept.append(Kept(what, why))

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
        self._turn = asyncio.Lock()

    async def run_all(self, *, dry_run: bool = False, only: Owner | None = None) -> list[PhaseReport]:
        names = ["workspaces"] if only else self._phases
        return [await self._run(Pass(PhaseReport(name), dry_run, only)) for name in names]

    async def rotate(self) -> None:
        """A phase that was slow puts the next tick off, so cleanup never takes more than a small share of the time."""
        loop, pause = self._engine.loop, 0.0
        while True:
            ended, since = self._engine.outcomes.total(), loop.time()
            for name in self._phases:
                began = time.process_time()
                with suppress(AdmitError):
                    await self._run(Pass(PhaseReport(name), False, None))
                if pause:
                    await asyncio.sleep(min(max(pause, 20 * (time.process_time() - began)), 60))
            pause = TICK
            while self._engine.outcomes.total() == ended and loop.time() - since < QUIET_TICK:
                await asyncio.sleep(5 * TICK)

    async def _run(self, this: Pass) -> PhaseReport:
        async with self._turn:
            try:
                await self._phases[this.report.phase](this)
            except OSError as error:
                log.warning("cleanup of %s failed: %s", this.report.phase, error)
                this.keep(this.report.phase, str(error))
        return this.report

    async def _clean_workspaces(self, this: Pass) -> None:
        workspaces = self._workspaces
        records = [each for each in workspaces.records.values() if not this.only or each.owner.uid == this.only.uid]
        for record in records:
            this.report.scanned += 1
            await asyncio.sleep(0)
            if why := workspaces.why_kept(record):
                this.keep(to_wire(record.path), why)
            elif this.dry_run:
                await self._foresee(record, this)
            elif this.report.removed < BATCH and (result := await workspaces.dispose(record)):
                if result.gone:
                    this.remove(result.reclaimed)
                else:
                    this.keep(to_wire(record.path), "; ".join(record.kept[:3]))
        await self._report_unknown(this)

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
                this.keep(to_wire(home), "the ledger does not know it")
                continue
            found = os.lstat(home)
            listing = await workspaces.attempt(Owner(found.st_uid, found.st_gid), operations.ListFolder(home))
            known = {record.path for record in workspaces.records.values()}
            for path in (home + b"/" + name for name in (() if isinstance(listing, Failure) else listing.names)):
                if path not in known:
                    this.report.scanned += 1
                    this.keep(to_wire(path), "the ledger does not know it")

    async def _clean_logs(self, this: Pass) -> None:
        history, live, now = self._engine.config.history, self._engine.books.jobs, time.time()
        files = await asyncio.to_thread(_newest_first, self._spool.folder)
        specs, total = {job.spool for job in live.values()}, 0
        for count, (modified, size, name) in enumerate(files):
            if count % BATCH == 0:
                await asyncio.sleep(0)
            this.report.scanned += 1
            stem, suffix = os.path.splitext(name)
            if suffix == OUTPUT and stem.isdecimal():
                total += size
                expired = int(stem) not in live and (now - modified > history.logs or total > history.logs_total)
            elif suffix == SPEC:
                expired = stem not in specs and now - modified > _UNCLAIMED_SPEC
            else:
                this.keep(to_wire(os.fsencode(f"{self._spool.folder}/{name}")), "admitd did not make it")
                continue
            if expired:
                this.remove(size)
                if not this.dry_run:
                    _unlink(f"{self._spool.folder}/{name}")

    async def _clean_history(self, this: Pass) -> None:
        engine, history = self._engine, self._engine.config.history
        await engine.ledger.writer.flush()
        now, newest, cursor = engine.now(), engine.ledger.last_id(), 0
        for _ in range(MAX_BATCHES):
            rows = engine.ledger.ended_after(cursor, BATCH)
            due = [row for row in rows if row.id <= newest - history.executions or now - row.ended > history.keep]
            needed = {newest, *(record.execution for record in self._workspaces.records.values())}
            ids = [
                row.id
                for row in due
                if row.id not in needed
                and row.id not in engine.books.jobs
                and (not row.keyed or now - row.ended > KEY_KEPT)
            ]
            this.report.scanned += len(rows)
            this.remove(None, len(ids))
            if ids and not this.dry_run:
                engine.records.forget(ids)
                await asyncio.to_thread(self._unlink_logs, ids)
                await engine.synced()
            if not due:
                break
            cursor = rows[-1].id
            await asyncio.sleep(0)
        for key in engine.ledger.sizes_before(now - history.sizes, 10 * BATCH):
            this.remove(None)
            if not this.dry_run:
                engine.books.sizes.peaks.pop(key, None)
                engine.ledger.save_size(key, (), now)

    def _unlink_logs(self, ids: list[int]) -> None:
        for id in ids:
            _unlink(f"{self._spool.folder}/{id}{OUTPUT}")

    async def _clean_units(self, this: Pass) -> None:
        engine = self._engine
        for unit, state in await engine.backend.units():
            this.report.scanned += 1
            if int(unit.split("-")[1].partition(".")[0]) in engine.books.jobs:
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
        if this.dry_run:
            this.report.reclaimed = spare
            return
        for _ in range(MAX_BATCHES):
            if ledger.spare_bytes() <= ledger.size() // 20:  # a little is soon used again
                break
            ledger.compact(BATCH)
            await self._engine.synced()
        this.report.reclaimed = max(spare - ledger.spare_bytes(), 0)


def _is_folder(path: bytes) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _newest_first(folder: str) -> list[tuple[float, int, str]]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                stat = entry.stat(follow_symlinks=False)
                found.append((stat.st_mtime, stat.st_blocks * 512, entry.name))
    return sorted(found, reverse=True)
