"""Runs a batch's lines on the workers of a Dask scheduler."""

import asyncio
import io
import logging
import math
import os
import time
from concurrent.futures import CancelledError
from contextlib import suppress

import msgspec
from distributed import Client, Future, KilledWorker

from admitd.cli.batch.receipts import Attempt
from admitd.cli.batch.report import Report
from admitd.cli.batch.window import Item, Runner, Verdict, verdict
from admitd.client.spawning import SHELL
from admitd.core.errors import AdmitError, DeadlineExceeded, NotAdmitted
from admitd.dask import Hosts, Result
from admitd.dask.order import Order, completion
from admitd.protocol.link import Json, Unreachable
from admitd.protocol.ops import Op, Wait, within

_CONNECT_WITHIN = 10
_STOP_WITHIN = 50.0
_TELL_WITHIN = 15.0


class ClusterRunner(Runner):
    def __init__(self, address: str, report: Report) -> None:
        super().__init__(report)
        self._address, self._folder = address, os.getcwdb()
        self._flying: dict[Future[Result], Item] = {}
        self._given_up: dict[Item, AdmitError] = {}
        self._stopping = False
        logging.disable(logging.ERROR)  # Dask logs tracebacks for what is reported here
        try:
            self._client = Client(address, timeout=_CONNECT_WITHIN, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise Unreachable(
                f"no Dask scheduler answers at {address}: {error.__cause__ or error}. Check the address that "
                "`dask scheduler` printed, and for tls:// the settings in distributed.comm.tls"
            ) from None
        try:
            self._hosts = Hosts(self._client)
        except ImportError as error:
            raise Unreachable(f"{error} on the scheduler or a worker; install admitd[dask] on each") from None

    def close(self) -> None:
        self._client.close()

    def recorded_keys(self, prefix: str, tenant: str | None) -> dict[str, str]:
        return dict(self._client.sync(self._client.scheduler.admitd_keys, prefix=prefix, tenant=tenant or ""))

    def _confirm(self, attempts: list[Attempt]) -> Op[None]:
        return self._tell_workers(attempts, {"op": "admitd_confirm"})

    def _report_lost(self, attempts: list[Attempt], why: str) -> Op[None]:
        return self._tell_workers(attempts, {"op": "admitd_give_up", "why": why})

    def _tell_workers(self, attempts: list[Attempt], message: Json) -> Op[None]:
        """The batch goes on meanwhile, since a worker may be slow to answer."""
        self._check_connected()
        client = self._client
        messages: dict[str, Json] = {}
        for each in attempts:
            messages.setdefault(each.worker, message | {"batch": client.id, "ids": []})["ids"].append(each.id)
        told = asyncio.run_coroutine_threadsafe(
            client.scheduler.admitd_tell(messages=messages), client.loop.asyncio_loop
        )
        yield from within(_TELL_WITHIN, completion(told))
        with suppress(CancelledError, RuntimeError):  # the client is closing, because the scheduler has gone
            told.result()

    def meanwhile(self) -> list[Op[None]]:
        return [self._follow()]

    def run(self, item: Item) -> Op[Verdict]:
        self._check_connected()
        batch = self._client.id if "key" in item.wanted else None
        future = self._hosts.send(Order([SHELL, b"-c", item.line.command], self._folder, {}, item.wanted, batch))
        self._flying[future] = item
        try:
            yield from completion(future)
        except GeneratorExit:
            raise
        except BaseException:
            with suppress(AdmitError, OSError, RuntimeError):
                self._stop_all()
                yield from within(_STOP_WITHIN, completion(future))
                if future.status == "finished" and not self._collect(future, item).joined:
                    item.start()
            raise
        del self._flying[future]
        if (error := self._given_up.pop(item, None)) and future.cancelled():
            raise error
        return self._collect(future, item)

    def _collect(self, future: "Future[Result]", item: Item) -> Verdict:
        try:
            result: Result = future.result()
        except KilledWorker:
            return Verdict("unknown", ["Dask gave it up, because several workers were lost while they held it"])
        except (CancelledError, OSError) as error:
            self._check_connected()
            return Verdict("unknown", [f"Dask did not finish it: {error}"])
        for number, data in ((1, result.stdout), (2, result.stderr)):
            item.output[number] = io.BytesIO(data)
            item.output[number].seek(0, os.SEEK_END)
        remarks = list(result.notes)
        if result.execution and "key" in item.wanted:
            attempt = Attempt(result.execution.id, result.execution.attempt, result.worker)
            self._receipts.attempts[item.line.number] = attempt
        if result.execution:
            remarks += verdict(msgspec.to_builtins(result.execution), joined=result.joined).remarks
        said = [f"on {result.worker}: {remark}" for remark in dict.fromkeys(remarks)]  # a note may be the reason too
        return Verdict(result.outcome, said, result.joined)

    def _stop_all(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._check_connected()
            self._hosts.stop(self._flying)

    def _check_connected(self) -> None:
        if self._client.status != "running":
            raise Unreachable(f"the Dask scheduler at {self._address} went away; its workers stop their jobs")

    def _follow(self) -> Op[None]:
        """Learns which jobs have started, and says so when there is nobody to run them."""
        had_workers = True
        while True:
            yield Wait(timeout=0.1)
            self._check_connected()
            waiting = {future: item for future, item in self._flying.items() if not item.started}
            with suppress(OSError):  # the next turn finds the scheduler gone
                started = self._hosts.started(waiting) if waiting else set()
                for future, item in waiting.items():
                    if future.key in started:
                        item.start()
                has_workers = bool(self._hosts.workers())
                if had_workers and not has_workers:
                    self._report.say(f"{self._address} has no workers; waiting for `dask worker {self._address}`")
                had_workers = has_workers
                if not has_workers:
                    self._give_up(waiting)

    def _give_up(self, waiting: "dict[Future[Result], Item]") -> None:
        """With no worker, there is no daemon to keep the time."""
        for item in waiting.values():
            waited = time.monotonic() - item.created
            if waited >= float(item.wanted.get("max_wait", math.inf)):
                self._given_up[item] = NotAdmitted("no worker had joined within its --max-wait")
            elif waited >= float(item.wanted.get("deadline", math.inf)):
                self._given_up[item] = DeadlineExceeded("no worker had joined by the batch's --deadline")
        if late := [future for future, item in waiting.items() if item in self._given_up]:
            self._hosts.stop(late)
