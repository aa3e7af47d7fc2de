"""Operating: Drain, Shutdown, Gc, ListWorkspaces and DiscardWorkspace."""

import asyncio
from contextlib import suppress
from itertools import chain

from admitd.core.effects import Recorded
from admitd.core.errors import InvalidRequest, LaunchFailed, LedgerFailed, NotPermitted, ShuttingDown, WrongState
from admitd.core.events.host import Draining
from admitd.core.events.jobs import RetriesWaived
from admitd.core.job.endings import SHUT_DOWN
from admitd.core.job.model import Job, State
from admitd.core.text import to_wire
from admitd.daemon.engine import ANY, Engine
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call
from admitd.daemon.services import Daemon
from admitd.daemon.storage.workspaces import Record
from admitd.host.processes import boot_id
from admitd.protocol import methods, types
from admitd.protocol.methods import ById, Cleaned, Many, Nothing, Parameters

MAX_RECEIPTS = 5000


def _is_drained(engine: Engine) -> bool:
    """What needs attention will not end by being waited for, nor will leftovers that are not being stopped."""
    jobs = chain(engine.core.running.values(), (job for job in engine.core.leftovers.values() if job.attempt.verdict))
    return not any(job.state is not State.ATTENTION_REQUIRED and not job.processless for job in jobs)


def _check_outside(daemon: Daemon, call: Call) -> None:
    if (job := daemon.watch.enclosing(call.peer)) and not job.attempt.leftover:
        raise WrongState(f"this call is part of execution {job.id}, so it would wait for itself; make it from outside")


async def drain(daemon: Daemon, call: Call, parameters: methods.Drain) -> Nothing:
    call.peer.require_operator("drain the daemon")
    engine = daemon.engine
    if daemon.intake.closed:
        raise ShuttingDown("the daemon exits once running work has ended; the next call after that starts a new one")
    if not parameters.undo:
        _check_outside(daemon, call)
    engine.send(Draining(not parameters.undo))
    engine.ledger.save_setting("draining", "" if parameters.undo else boot_id())
    engine.wake(ANY)
    await engine.synced()
    await engine.until(call, lambda: not engine.core.draining or _is_drained(engine), [ANY])
    if not parameters.undo and not engine.core.draining:
        raise WrongState("the drain was undone before running work had ended")
    return Nothing()


async def shutdown(daemon: Daemon, call: Call, parameters: methods.Shutdown) -> Many:
    """Detached jobs that wait stay in the ledger for the next daemon, unless they are cancelled."""
    call.peer.require_operator("shut the daemon down")
    if not parameters.cancel:
        _check_outside(daemon, call)
    engine = daemon.engine
    engine.send(Draining(True))
    engine.ledger.save_setting("draining", "")
    concerned: list[Job] = []
    for job in list(engine.core.jobs.values()):
        if job.state is State.WAITING and job.spool and job.parent is None and not parameters.cancel:
            daemon.callers.abandon(job)  # it was submitted too, so it is detached now
        can_stay = job.attempt.leftover or (job.state is State.WAITING and job.detached)
        if not job.processless and (parameters.cancel or not can_stay):
            concerned.append(job)
            if parameters.cancel or not job.detached:
                engine.send(RetriesWaived(job))
            if parameters.cancel or (job.state is State.WAITING and job.parent is None):
                engine.stop(job, SHUT_DOWN)
    if not daemon.intake.closed:
        daemon.intake.closed = True
        engine.spawn(_exit_when_drained(daemon))
    await engine.until(call, lambda: _is_drained(engine), [ANY])
    with suppress(LedgerFailed):
        await engine.synced()
    call.hold_open()
    concerned.sort(key=lambda job: job.attempt.started is None)
    return Many([views.listed(engine, job, call.peer) for job in concerned[:MAX_RECEIPTS]])


async def _exit_when_drained(daemon: Daemon) -> None:
    changed = asyncio.Event()
    daemon.engine.on(Recorded, lambda _: changed.set())
    while not _is_drained(daemon.engine):
        await changed.wait()
        changed.clear()
    daemon.exit.set()


async def gc(daemon: Daemon, call: Call, parameters: methods.Gc) -> Cleaned:
    only = None if call.peer.is_operator else call.peer.owner
    return Cleaned(await daemon.cleanup.run_all(dry_run=parameters.dry_run, only=only))


async def list_workspaces(daemon: Daemon, call: Call, parameters: Parameters) -> methods.Workspaces:
    peer, used = call.peer, daemon.workspaces.in_use()

    def view(record: Record) -> types.Workspace:
        state = {"ready": "in-use" if record.id in used else "kept", "removing": "removing"}.get(
            record.phase, "creating"
        )
        why = record.kept or (
            [daemon.workspaces.why_kept(record) or "it is next for cleanup"] if state == "kept" else []
        )
        path, commit = to_wire(record.path), record.commit or None
        return types.Workspace(record.id, record.kind, path, record.owner.uid, record.execution, state, commit, why)

    records = daemon.workspaces.records.values()
    return methods.Workspaces([view(record) for record in records if peer.is_operator or record.owner.uid == peer.uid])


async def discard_workspace(daemon: Daemon, call: Call, parameters: ById) -> Nothing:
    workspaces, id = daemon.workspaces, parameters.id
    if (record := workspaces.records.get(id)) is None:
        if id > workspaces.last_id:
            raise InvalidRequest(f"there is no workspace {id}; see `admit workspace list`")
        return Nothing()
    if record.owner.uid != call.peer.uid:
        raise NotPermitted(f"workspace {id} belongs to uid {record.owner.uid}, and only its owner can give up its work")
    if id in workspaces.in_use():
        raise WrongState(f"a live execution uses workspace {id}; stop it first")
    record.discard = True
    try:
        await workspaces.dispose(record)
    finally:
        if record.phase != "removing":
            record.discard = False
    if id in workspaces.records:
        raise LaunchFailed(f"workspace {id} was not removed: {'; '.join(record.kept[:3]) or 'a job has taken it'}")
    await daemon.engine.synced()
    return Nothing()
