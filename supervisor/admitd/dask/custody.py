"""The output that a worker has sent to a batch, until that batch has printed it.

The daemon takes the worker for the holder of such output, and so notices the worker's end. The batch's end it must be
told of.
"""

import asyncio
from contextlib import suppress

from distributed import Worker

from admitd.client import aio
from admitd.client.session import Session
from admitd.core.errors import AdmitError, LedgerFailed
from admitd.core.job.durable import UNCONFIRMED
from admitd.protocol.link import Unreachable

_AGAIN_AFTER = 1.0


class Custody:
    def __init__(self, worker: Worker, session: Session) -> None:
        self._worker, self._session = worker, session
        self._held: dict[str, dict[int, int]] = {}  # by batch: executions, each with its attempt
        self._lost: dict[tuple[int, int], str] = {}  # by execution and attempt: why, until the daemon knows it
        self._watches: set[asyncio.Task[None]] = set()

    def hold(self, batch: str, id: int, attempt: int) -> None:
        """`batch` is the id of its Dask client, which may have gone already."""
        if batch not in self._held:
            self._watches.add(watch := asyncio.create_task(self._watch(batch)))
            watch.add_done_callback(self._watches.discard)
        self._held.setdefault(batch, {})[id] = attempt

    async def confirm(self, batch: str, ids: list[int]) -> None:
        for id in ids:
            self._held.get(batch, {}).pop(id, None)
        with suppress(AdmitError):
            await aio.drive(self._session.call("ConfirmOutput", {"ids": ids}))

    async def give_up(self, batch: str, ids: list[int], why: str) -> None:
        held = self._held.get(batch, {})
        self._lost |= {(id, held.pop(id)): why for id in ids if id in held}
        await self.report_losses()

    async def report_losses(self) -> None:
        """What the daemon cannot record now is kept for the next call."""
        for (id, attempt), why in list(self._lost.items()):
            try:
                await aio.drive(self._session.call("ReportLostOutput", {"id": id, "attempt": attempt, "why": why}))
            except (Unreachable, LedgerFailed):
                return
            except AdmitError:
                pass  # the record has expired
            self._lost.pop((id, attempt), None)

    async def close(self) -> None:
        """The worker's process may outlive it, as in a LocalCluster of threads."""
        for watch in self._watches:
            watch.cancel()
        for batch in list(self._held):
            self._abandon(batch)
        await self.report_losses()

    def _abandon(self, batch: str) -> None:
        self._lost |= dict.fromkeys(self._held.pop(batch).items(), UNCONFIRMED)

    async def _watch(self, batch: str) -> None:
        with suppress(OSError):  # without the scheduler, no confirmation can come either
            await self._worker.scheduler.admitd_outlive(client=batch)
        self._abandon(batch)
        await self.report_losses()
        while self._lost:
            await asyncio.sleep(_AGAIN_AFTER)
            await self.report_losses()
