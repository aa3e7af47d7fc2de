"""The task that runs one command. It is a coroutine, so neither waiting nor running takes one of a worker's threads."""

import asyncio
import subprocess
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import msgspec
from distributed import Reschedule, get_worker
from distributed.worker_state_machine import SecedeEvent

from admitd.client import aio
from admitd.client.capture import Captures
from admitd.client.captured import CapturedRun
from admitd.client.job import Ending
from admitd.core import errors
from admitd.core.job.durable import digest
from admitd.core.quantities import MIB, format_size
from admitd.core.text import to_wire
from admitd.dask.order import PLUGIN, Order, Result, completion
from admitd.dask.plugin import Admission, Visit, command_for, parameters_for
from admitd.keeper.launch import Launch
from admitd.protocol.link import Json, Unreachable
from admitd.protocol.ops import Op
from admitd.protocol.types import Execution

if TYPE_CHECKING:
    from admitd.client.job import Child

PREFIX = "admit-"
MAX_OUTPUT = 64 * MIB  # of each stream: a result lies in the worker's memory, which no daemon has admitted

_captures = Captures()


async def run(token: str, order: Order) -> Result:
    key = PREFIX + token
    plugin: Admission = get_worker().plugins[PLUGIN]
    visit = plugin.visits[key] = Visit(key, order)
    try:
        return await _Attempt(plugin, visit).main()
    except errors.AdmitError as error:
        if error.id is None:
            raise
        raise type(error)(f"on {plugin.worker.address}: {error.message}", error.id) from None  # an id is one host's
    except asyncio.CancelledError:
        if visit.target:
            await plugin.worker.scheduler.admitd_move(key=key, to=[visit.target])
        elif visit.stopped:
            return Result("stopped", None, plugin.worker.address)
        raise Reschedule from None  # ignored if nobody wants the result any more
    finally:
        plugin.leave_queue(visit)
        del plugin.visits[key]


class _ClaimedRun(CapturedRun):
    claim: Callable[[], Op[None]]

    def loss(self) -> str | None:
        if why := super().loss():
            return why
        for number, file in self.captured.items():
            if (dropped := file.tell() - MAX_OUTPUT) > 0:
                what = f"the first {format_size(dropped)} of its {'stdout' if number == 1 else 'stderr'}"
                return f"its output was cut: {what} are left out; write to a file"
        if self.cut_short:
            return "its output was cut: what it left running still held it at the time limit, so the rest is left out"
        return None

    def may_spawn_early(self) -> bool:
        return False  # nothing may start before the claim

    def spawn(self, command: Launch) -> Op["Child"]:
        yield from self.claim()
        return (yield from super().spawn(command))


class _Attempt:
    def __init__(self, plugin: Admission, visit: Visit) -> None:
        self._plugin, self._visit, self._order = plugin, visit, visit.order
        self._scheduler, self._address = plugin.worker.scheduler, plugin.worker.address
        self._claimed = False
        self._notes: list[str] = []
        wanted = self._order.wanted
        self._once = (wanted.get("tenant") or "", wanted["key"]) if "key" in wanted else None

    async def main(self) -> Result:
        plugin, visit, wanted = self._plugin, self._visit, self._order.wanted
        await plugin.join_queue(visit)
        self._give_up_thread()
        past = await self._scheduler.admitd_arrive(key=visit.key, once=self._once)
        if lost := past["started_on"]:
            if len(lost) > wanted.get("retry", 0):
                note = "its worker was lost after it had started; with --retry it would have been run again"
                return Result("unknown", None, lost[-1], notes=(note,))
            self._notes.append(f"it was run again, because its worker {lost[-1]} was lost")
        home, knower = past["home"], await self._worker_for_key(past["home"])
        if knower is None and home:
            return self._not_again(home, "no worker of that host answers")
        if knower is None:
            visit.stay(past["moves"])
        elif knower != self._address:
            await self._move(knower)
        left = {name: max(wanted[name] - past["waited"], 0) for name in ("max_wait", "deadline") if name in wanted}
        try:
            command = command_for(self._order)
            return await self._run(command, parameters_for(self._order, command) | left)
        except (errors.NeverFits, errors.CannotEnforce, errors.ShuttingDown, Unreachable) as error:
            if self._claimed and isinstance(error, errors.ShuttingDown):  # which would end a whole batch
                raise errors.Cancelled(error.message, error.id) from None
            if self._claimed:
                raise
            if home:
                return self._not_again(home, error.message)
            await self._refuse(error)
        except errors.NotAdmitted:
            plugin.leave_queue(visit)
            others = [] if knower else await plugin.others()
            if past["moves"] < len(others) and (target := await plugin.ask(self._order, "room", others)):
                await self._move(target)
            raise

    def _give_up_thread(self) -> None:
        """What `distributed.secede` does for a task that is a function."""
        worker, key = self._plugin.worker, self._visit.key
        if worker.state.tasks[key].state == "cancelled":
            raise Reschedule
        worker.handle_stimulus(SecedeEvent(key=key, compute_duration=0, stimulus_id=f"admitd-{time.time()}"))

    async def _worker_for_key(self, home: str | None) -> str | None:
        """Each daemon knows only its own keys. Without a `home` that answers, any host may have seen this one."""
        if self._once is None:
            return None
        plugin = self._plugin
        workers = [self._address, *await plugin.others()]
        at_home = await plugin.on_host(home, workers) if home else []
        return await plugin.ask(self._order, "key", at_home or workers) or next(iter(at_home), None)

    def _not_again(self, home: str, why: str) -> Result:
        note = (
            f"its key was started on {home}, so it was not run again, and its result cannot be had: {why}. "
            "Repeat it when that host is back, or use a new key"
        )
        return Result("unknown", None, self._address, notes=(note,))

    async def _move(self, target: str) -> NoReturn:
        await self._scheduler.admitd_move(key=self._visit.key, to=[target])
        raise Reschedule

    async def _refuse(self, error: errors.AdmitError) -> NoReturn:
        self._plugin.leave_queue(self._visit)
        reasons = await self._scheduler.admitd_refuse(key=self._visit.key, worker=self._address, why=error.message)
        if reasons is None:
            raise Reschedule
        listed = " ".join(f"On {address}: {why}." for address, why in sorted(reasons.items()))
        raise errors.NeverFits(f"no host can run it. {listed}")

    async def _run(self, command: Launch, parameters: Json) -> Result:
        session, custody, batch = self._plugin.session, self._plugin.custody, self._order.batch
        if self._once:
            await custody.report_losses()  # a daemon that was away must know of them before it answers for a key
        streams = subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE
        job = _ClaimedRun(session.take(), "Admit", parameters, command, self._plugin.keepers, streams)
        job.new_sink, job.claim, job.confirms_output = _captures.new, self._claim, batch is not None
        try:
            ending = await aio.drive(job.run())
            if batch and job.pending and not job.has_output():
                (id, _), job.pending = job.pending, None
                await custody.confirm(batch, [id])
            return self._result(job, ending)
        except asyncio.CancelledError:
            if self._claimed and self._visit.stopped:
                return self._result(job, None)
            raise
        finally:
            if batch and job.pending:
                custody.hold(batch, *job.pending)
            session.give_back(job.link)
            for file in job.captured.values():
                file.close()

    def _claim(self) -> Op[None]:
        """The scheduler learns of a start before it happens, so that no loss of a worker can hide one."""
        if not self._claimed:
            self._plugin.leave_queue(self._visit)
            command = digest(tuple(map(to_wire, self._order.argv)))
            claim = self._scheduler.admitd_claim(
                key=self._visit.key, worker=self._address, host=self._plugin.host, once=self._once, command=command
            )
            answer = asyncio.ensure_future(claim)
            yield from completion(answer)
            if not answer.result():
                raise Reschedule
            self._claimed = True

    def _result(self, job: CapturedRun, ending: Ending | None) -> Result:
        if why := job.loss():
            self._notes.append(why)
        stdout, stderr = self._output(job, 1), self._output(job, 2)
        if ending and ending.unreported:
            self._notes.append(f"its daemon could not be told how it ended: {ending.unreported}")
        result = Result("unknown" if ending else "stopped", None, self._address, None, stdout, stderr, (*self._notes,))
        if ending is None or ending.unreported:
            return result
        execution = msgspec.convert(ending.execution, Execution)
        outcome = str(execution.outcome or ("succeeded" if execution.exit_status == 0 else "failed"))
        status = execution.exit_status
        return result._replace(outcome=outcome, exit_status=status, execution=execution, joined=ending.joined)

    def _output(self, job: CapturedRun, number: int) -> bytes:
        if (file := job.captured.get(number)) is None:
            return b""
        file.seek(max(file.tell() - MAX_OUTPUT, 0))
        return file.read()
