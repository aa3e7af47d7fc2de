"""Binding and ending: Bind, Start, Transfer, Finish, Clear, Cancel, Stop, Withdraw, Wake, Wait and Recover."""

import math
import time
from contextlib import suppress

from admitd.core.errors import Conflict, InvalidRequest, LedgerFailed, StillRunning, WrongState
from admitd.core.events.jobs import Gone, InputSpent, OutputHeld, RetriesWaived, Signalled, Vouched
from admitd.core.job import durable
from admitd.core.job.endings import INPUT_SPENT
from admitd.core.job.lifecycle import BOUND, FINAL
from admitd.core.job.model import Evidence, Holder, Job, Outcome, State, Verdict
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call
from admitd.daemon.rpc.methods.operating import MAX_RECEIPTS
from admitd.daemon.services import Daemon
from admitd.daemon.storage.spool import Receipt
from admitd.ledger.summaries import Filter
from admitd.protocol import methods
from admitd.protocol.methods import ById, Many, Nothing, One, Started, Withdrawn

PATIENCE = 30.0  # beyond the grace, for a process that does not even die of SIGKILL
TIDY_WAIT = 10.0  # for workspaces, whose removal goes on if it takes longer
CLEAR_WAIT = 2.0  # the release of a bound job usually comes just before its launcher tells the status
SPARED = 5.0


async def _answer(daemon: Daemon, call: Call, job: Job) -> One:
    await daemon.engine.synced()
    return One(views.execution(daemon.engine, job, call.peer))


async def _answer_anyway(daemon: Daemon, call: Call, job: Job, most: float = TIDY_WAIT) -> One:
    """For an end, which has happened whether or not the ledger's disk has room for it yet."""
    engine = daemon.engine
    await engine.until(call, lambda: job.id not in engine.tidying, [job.id], min(most, TIDY_WAIT))
    with suppress(LedgerFailed):
        await engine.synced()
    return One(views.execution(engine, job, call.peer))


def _owned(daemon: Daemon, call: Call, id: int) -> Job:
    job = daemon.engine.records.get(id, call.peer)
    call.peer.require_owner(job)
    return job


def _by_request(call: Call, job: Job, done: str) -> Verdict:
    return Verdict(Outcome.STOPPED, f"{done} by {'its owner' if job.owner.uid == call.peer.uid else 'the operator'}")


async def bind(daemon: Daemon, call: Call, parameters: methods.Bind) -> One:
    job = _owned(daemon, call, parameters.id)
    await daemon.binder.bind(job, call.peer, parameters.pid)
    return await _answer(daemon, call, job)


async def start(daemon: Daemon, call: Call, parameters: methods.Start) -> One:
    job = _owned(daemon, call, parameters.id)
    if job.attempt.number != parameters.attempt:
        raise WrongState(f"execution {job.id} is at attempt {job.attempt.number}, not {parameters.attempt}", job.id)
    await daemon.binder.start(job, call.peer, parameters.pid, parameters.keeper)
    return await _answer(daemon, call, job)


async def transfer(daemon: Daemon, call: Call, parameters: methods.Bind) -> One:
    job = _owned(daemon, call, parameters.id)
    daemon.binder.transfer(job, call.peer, parameters.pid)
    return await _answer(daemon, call, job)


async def finish(daemon: Daemon, call: Call, parameters: methods.Finish) -> One:
    engine, job = daemon.engine, _owned(daemon, call, parameters.id)
    attempt = parameters.attempt
    if job.attempt.number != attempt:
        if (
            parameters.input_spent and job.attempt.number == attempt + 1 and not job.detached
        ):  # retried before this came
            engine.stop(job, Verdict(Outcome.MEMORY_LIMIT, f"stopped for memory, and {INPUT_SPENT}"))
        return await _answer_anyway(daemon, call, job)
    if not job.attempt.supervised:
        raise WrongState(f"execution {job.id} was not bound with Start; use Clear", job.id)
    end = Receipt(attempt, parameters.exit_code, parameters.signal, parameters.max_rss, parameters.exec_failed)
    end.interrupted, end.uptime = parameters.interrupted, parameters.uptime
    end.cpu_time, end.io_read, end.io_written = parameters.cpu_time, parameters.io_read, parameters.io_written
    if parameters.input_spent:
        engine.send(InputSpent(job))
    if parameters.output_pending:
        engine.send(OutputHeld(job, call.peer.process))
    if job.detached:
        with suppress(OSError):
            daemon.watch.report(job, daemon.spool.receipt(job) or end)
    daemon.watch.report(job, end)
    if not job.attempt.reported:
        daemon.callers.detach(job)  # its keeper was killed, so no report will come
        daemon.watch.orphan(job)
    engine.records.save(job)
    daemon.watch.review(job)
    if job.detached:  # its keeper must exit before the job can be released
        return await _answer(daemon, call, job)

    def ended() -> bool:
        return job.attempt.leftover or job.state is not State.ALLOCATED or job.attempt.number != attempt

    await engine.until(call, ended, [job.id], engine.config.launch.grace + PATIENCE)
    return await _answer_anyway(daemon, call, job)


async def clear(daemon: Daemon, call: Call, parameters: methods.Clear) -> One:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    await daemon.binder.finished(job)
    if job.state is State.WAITING or (job.state is State.RESERVED and job.detached):
        engine.stop(job, _by_request(call, job, "cleared"))
    elif job.state is State.RESERVED:
        engine.send(Gone(job))
    else:
        if job.state in BOUND:
            _check_gone(daemon, job)
        if not job.attempt.supervised:
            daemon.watch.report(job, Receipt(job.attempt.number, parameters.exit_code, parameters.signal))
        if watched := daemon.watch.watched.get(job.id):
            watched.cleared = True
        daemon.watch.review(job)
    await engine.until(call, lambda: job.state is not State.ALLOCATED, [job.id], engine.config.launch.grace + PATIENCE)
    if job.state in BOUND:
        raise StillRunning(f"the end of execution {job.id} cannot be proved; see `admit show {job.id}`", job.id)
    return await _answer(daemon, call, job)


def _check_gone(daemon: Daemon, job: Job) -> None:
    """Raises if a process is seen alive. Doubt is for the caller to deal with."""
    watched = daemon.watch.watched.get(job.id)
    with suppress(OSError):
        if watched and (witness := watched.tree.witness()):
            which = f"pid {witness.pid}" if isinstance(witness, Holder) else "a process"
            raise StillRunning(
                f"{which} of execution {job.id} is alive; wait for it, or use `admit stop {job.id}`", job.id
            )


async def cancel(daemon: Daemon, call: Call, parameters: ById) -> One:
    job = daemon.engine.records.get(parameters.id, call.peer)
    await daemon.binder.finished(job)
    if job.state in BOUND:
        raise WrongState(f"execution {job.id} is already bound; end it with `admit stop {job.id}`", job.id)
    if job.state is State.RELEASED:
        raise WrongState(f"execution {job.id} has already ended as {job.attempt.outcome}", job.id)
    daemon.engine.stop(job, _by_request(call, job, "cancelled"))
    return await _answer(daemon, call, job)


async def stop(daemon: Daemon, call: Call, parameters: ById) -> One:
    job = daemon.engine.records.get(parameters.id, call.peer)
    await _stop_all(daemon, call, [job])
    return await _answer_anyway(daemon, call, job)


async def stop_tenant(daemon: Daemon, call: Call, parameters: methods.StopTenant) -> Many:
    """Tenants are each user's own, so the operator's call too leaves other users' alone."""
    engine = daemon.engine
    jobs = [*filter(Filter(owner=call.peer.uid, tenant=parameters.tenant).passes, engine.core.jobs.values())]
    await _stop_all(daemon, call, jobs)
    with suppress(LedgerFailed):
        await engine.synced()
    return Many([views.listed(engine, job, call.peer) for job in jobs[:MAX_RECEIPTS]])


async def _stop_all(daemon: Daemon, call: Call, jobs: list[Job]) -> None:
    """Those that wait go first, or they would start in the room that the others leave."""
    engine = daemon.engine
    for job in sorted(jobs, key=lambda job: (job.state is not State.WAITING, -job.id)):
        await daemon.binder.finished(job)
        engine.send(RetriesWaived(job))
        engine.stop(job, _by_request(call, job, "stopped"))
    bound = {job.id: job for job in jobs if job.state in BOUND}

    def ended() -> bool:
        return all(job.state is not State.ALLOCATED for job in bound.values())

    await engine.until(call, ended, bound, engine.config.launch.grace + PATIENCE)
    for id, job in bound.items():
        if job.state in BOUND:
            raise StillRunning(f"execution {id} was signalled, but its end is not proved; see `admit show {id}`", id)


async def withdraw(daemon: Daemon, call: Call, parameters: methods.Withdraw) -> Withdrawn:
    engine = daemon.engine
    if first := engine.records.by_token(call.peer.uid, parameters.token):
        for job in engine.core.group(first):
            if job.has_run or job.detached:
                engine.send(RetriesWaived(job))
                engine.stop(job, Verdict(Outcome.STOPPED, "its caller was interrupted"))
            else:
                daemon.callers.abandon(job)
        if first.state in BOUND and first.attempt.supervised and not first.attempt.reported:
            return Withdrawn(Started(first.id, first.attempt.number))
    return Withdrawn()


async def wake(daemon: Daemon, call: Call, parameters: ById) -> Nothing:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    if job.attempt.paused is not None:
        engine.send(Signalled(job, SPARED))
    return Nothing()


async def wait(daemon: Daemon, call: Call, parameters: methods.Wait) -> One:
    clock = daemon.engine.loop.time
    deadline = clock() + (math.inf if parameters.timeout is None else parameters.timeout)
    job = daemon.engine.records.get(parameters.id, call.peer)
    over = (*FINAL, State.ATTENTION_REQUIRED)
    with daemon.awaiting(job, call.peer):
        await daemon.engine.until(call, lambda: job.attempt.leftover or job.state in over, [job.id], parameters.timeout)
    if job.attempt.outcome is Outcome.UNKNOWN and job.attempt.holders and not job.attempt.supervised:
        left = min((job.attempt.ended or 0) + CLEAR_WAIT - daemon.engine.now(), deadline - clock())
        await daemon.engine.until(call, lambda: job.attempt.reported, [job.id], left)
    return await _answer_anyway(daemon, call, job, deadline - clock())


async def recover(daemon: Daemon, call: Call, parameters: methods.Recover) -> One:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    evidence = Evidence(parameters.holder_digest.lower(), parameters.outcome, parameters.ended)
    if job.attempt.evidence:
        if job.attempt.evidence != evidence:
            raise Conflict(f"execution {job.id} was recovered on other evidence; see `admit show {job.id}`", job.id)
        return await _answer(daemon, call, job)
    if job.state in BOUND:
        _check_gone(daemon, job)
    if job.state is not State.ATTENTION_REQUIRED:
        raise WrongState(f"execution {job.id} is {job.state}, so there is nothing to recover", job.id)
    if evidence.holder_digest != durable.holder_digest(job.attempt.holders):
        raise Conflict(f"that is not the holder digest of execution {job.id}; `admit show {job.id}` prints it", job.id)
    if not (job.attempt.started or 0) - 1 <= evidence.ended <= max(engine.now(), time.time()) + 1:
        raise InvalidRequest(f"ended: the time must lie between the start of execution {job.id} and now", job.id)
    engine.send(Vouched(job, evidence))
    daemon.watch.release(job)
    return await _answer(daemon, call, job)
