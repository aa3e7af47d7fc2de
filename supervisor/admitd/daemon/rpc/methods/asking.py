"""Asking for room: Admit, AdmitGroup, Plan, Submit and Resume."""

from collections.abc import Callable

from msgspec.structs import replace

from admitd.core.errors import (
    DeadlineExceeded,
    InvalidRequest,
    LedgerFailed,
    NeverFits,
    NotAdmitted,
    ShuttingDown,
    WrongState,
)
from admitd.core.events.requests import Reopened, Spooled
from admitd.core.job import durable, endings
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Blocker, Code, Job, Outcome, State, Verdict
from admitd.core.job.request import Request
from admitd.daemon.jobs.intake import plain
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call, HungUp
from admitd.daemon.services import Daemon
from admitd.protocol import methods
from admitd.protocol.methods import Admitted, Child, Inheritance, Many, Planned

FIRST_UPDATE, LAST_UPDATE = 1.0, 5.0  # a waiting stream hears its reasons after the first, and then ever less often


async def admit(daemon: Daemon, call: Call, parameters: methods.Admit) -> Admitted:
    intake, request, child = daemon.intake, plain(parameters), parameters.child
    while True:
        await intake.writable()
        draft = await intake.draft(call.peer, request)
        job, joined = intake.earlier(draft) or (draft, False)
        if job is draft:
            [job] = intake.accept([draft], call.peer)
        if not joined:
            await _granted(daemon, call, [job], wait=parameters.wait, child=child)
            return _reply(daemon, call, job)
        began, child = daemon.engine.now(), None  # after this wait, the caller may be stopped and its child gone
        if not parameters.wait or await _join(daemon, call, job, request, began):
            await daemon.engine.synced()
            return _reply(daemon, call, job, joined=True)
        limits, waited = {"max_wait": request.max_wait, "deadline": request.deadline}, daemon.engine.now() - began
        request = replace(request, **{name: max(limit - waited, 0) for name, limit in limits.items() if limit})


async def admit_group(daemon: Daemon, call: Call, parameters: methods.AdmitGroup) -> Many:
    intake, engine = daemon.intake, daemon.engine
    if any(request.key or request.after for request in parameters.requests):
        raise InvalidRequest("the requests of a group cannot have a key, or run after others")
    await intake.writable()
    jobs = [await intake.draft(call.peer, request) for request in parameters.requests]
    if earlier := intake.earlier(jobs[0]):
        jobs = [engine.records.get(id, call.peer) for id in sorted(earlier[0].group) or [earlier[0].id]]
    else:
        jobs = intake.accept(jobs, call.peer)
    await _granted(daemon, call, jobs, wait=parameters.wait, grouped=True)
    return Many([views.execution(engine, job, call.peer) for job in jobs])


async def plan(daemon: Daemon, call: Call, request: Request) -> Planned:
    engine = daemon.engine
    job = await daemon.intake.draft(call.peer, request)
    if request.key and (earlier := daemon.intake.earlier(job)):
        message = f"execution {earlier[0].id} has this key, so nothing new would be admitted"
        return Planned(False, 0, [Blocker("key", message, "a new key")])
    try:
        engine.core.check_possible([job])
    except NeverFits as error:
        return Planned(False, job.fixed or 0, [Blocker("never", error.message, "a smaller request")])
    await daemon.sampler.refresh()
    daemon.stalls.refresh()
    engine.read_host()
    job, verdict = daemon.intake.after_others(job, call.peer)
    blockers = engine.core.why(job, engine.now())
    if verdict:
        blockers.append(Blocker("never", verdict.reason, "a different request"))
    elif ticket := daemon.intake.ticket_for(job, request.needs):
        blockers.append(Blocker("never", f"you are not granted {', '.join(ticket.shortfall)}", "a different request"))
    return Planned(not blockers, engine.core.plan(job, engine.now()), blockers)


async def submit(daemon: Daemon, call: Call, parameters: methods.Submit) -> Admitted:
    intake = daemon.intake
    if not parameters.command:
        raise InvalidRequest("command: a detached job needs one")
    await intake.writable()
    draft = await intake.draft(call.peer, plain(parameters), detached=True)
    if not (earlier := intake.earlier(draft)) or _needs_its_caller(earlier[0]):
        spool = await intake.store_spec(draft, parameters.inherit or Inheritance())
        try:
            if not (earlier := intake.earlier(draft)):
                [draft] = intake.accept([intake.related(replace(draft, spool=spool), call.peer)], call.peer)
            elif _needs_its_caller(first := earlier[0]):
                daemon.engine.send(Spooled(first, spool, draft.owner))
                daemon.spool.remove_output(first)
        finally:
            if not draft.id and not (earlier and earlier[0].spool == spool):
                daemon.spool.remove_spec(spool)
    job, joined = earlier or (draft, False)
    await (daemon.engine.synced() if joined else _granted(daemon, call, [job], wait=False))
    return _reply(daemon, call, job, joined=joined)


def _needs_its_caller(job: Job) -> bool:
    """A submit that joins such a job leaves what it takes to run it detached, in case that caller goes away."""
    return job.state not in FINAL and not (job.has_run or job.spool or job.detached)


async def resume(daemon: Daemon, call: Call, parameters: methods.Resume) -> Admitted:
    engine, intake, peer = daemon.engine, daemon.intake, call.peer
    job, spool = engine.records.get(parameters.id, peer), None
    peer.require_owner(job)
    await intake.writable()
    intake.notice_lost_output(job)
    try:
        if parameters.inherit and not _is_repeat(job, parameters):
            _check_resume(daemon, call, job, parameters)
            intake.check_unconfined(peer, "a detached job")
            spool = await intake.store_spec(job, parameters.inherit)
            job = engine.records.get(parameters.id, peer)
        if not _is_repeat(job, parameters):
            _reopen(daemon, call, job, parameters, spool)
            spool = None
    finally:
        if spool:
            daemon.spool.remove_spec(spool)
    await _granted(daemon, call, [job], wait=not job.detached)
    return _reply(daemon, call, job)


def _is_repeat(job: Job, parameters: methods.Resume) -> bool:
    return parameters.token is not None and parameters.token == job.request.token


def _check_resume(daemon: Daemon, call: Call, job: Job, parameters: methods.Resume) -> None:
    granted = daemon.intake.granted(job, call.peer.owner, job.ticket.shortfall if job.ticket else ())
    durable.check_resume(job, parameters.command, parameters.tenant, granted)
    if parameters.inherit and not job.detached and job.directory is None:  # it would run in /
        raise WrongState(f"execution {job.id} has no folder on record, so it cannot be resumed detached", job.id)


def _reopen(daemon: Daemon, call: Call, job: Job, parameters: methods.Resume, spool: str | None) -> None:
    engine, intake, request = daemon.engine, daemon.intake, job.request
    _check_resume(daemon, call, job, parameters)
    if (latest := engine.records.by_key(job.owner.uid, request.tenant, request.key)) and latest.id != job.id:
        raise WrongState(f"the key of execution {job.id} has passed to execution {latest.id}", job.id)
    if engine.has_lost_workspace(job):
        raise WrongState(f"the workspace of execution {job.id} has been removed; make a new request", job.id)
    engine.backend.check(request, detached=spool is not None)
    places = job.places
    if not daemon.workspaces.records.keys() >= set(places.workspaces):  # it never ran in them, so new ones will do
        places = replace(places, workspaces=(), scratch=None, worktree=places.worktree if request.workspace else None)
    request = replace(request, token=parameters.token, attached=parameters.attached, reads=(), writes=())
    again = replace(job, request=request, detached=spool is not None, spool=spool, owner=call.peer.owner, places=places)
    again = intake.related(again, call.peer)
    intake.check_room([again])
    again, verdict = intake.after_others(again, call.peer)
    engine.records.unindex(job)
    engine.send(Reopened(job, again))
    intake.entered(job, verdict)


def _reply(daemon: Daemon, call: Call, job: Job, *, joined: bool = False) -> Admitted:
    return Admitted(views.execution(daemon.engine, job, call.peer), joined)


async def _granted(
    daemon: Daemon, call: Call, jobs: list[Job], *, wait: bool, grouped: bool = False, child: Child | None = None
) -> None:
    """Return when the caller's own request is granted, or only recorded if it does not wait. Raise if it has ended."""
    engine, was_detached = daemon.engine, jobs[0].detached

    def decided() -> bool:
        if jobs[0].detached != was_detached:
            return True
        return not any(
            job.state is State.WAITING or (job.grant.preparing and job.state is State.RESERVED) for job in jobs
        )

    def answered() -> bool:
        return decided() or (jobs[0].state is State.WAITING and jobs[0].request.max_wait != 0)

    engine.flush()
    try:
        if child and call.more and jobs[0].state is State.WAITING and daemon.early_children.are_too_many:
            child = None
            await engine.synced()
            call.update(Admitted(views.execution(engine, jobs[0], call.peer), child_declined=True))
        if wait and child:
            await daemon.early_children.start(jobs[0], call.peer, child, _wait(daemon, call, jobs, decided))
        elif wait:
            await _wait(daemon, call, jobs, decided, grouped=grouped)
        elif jobs[0].detached:
            if jobs[0].request.max_wait == 0:
                await engine.until(call, lambda: jobs[0].state is not State.WAITING, [jobs[0].id])
        else:
            if jobs[0].state is State.WAITING:
                await daemon.sampler.answered()
            await engine.until(call, answered, [job.id for job in jobs])
        await engine.synced()
    except (HungUp, LedgerFailed) as error:
        for job in jobs:
            if job.state not in (State.WAITING, State.RESERVED):
                continue
            if isinstance(error, HungUp):
                daemon.callers.abandon(job)
            else:
                engine.stop(job, Verdict(Outcome.REFUSED, str(error)))
        raise
    if not grouped:
        _tell_before_exit(daemon, call, jobs[0])
    for job in jobs:
        if job.state is State.CANCELLED:
            raise endings.refusal(job)
        if job.detached != was_detached:
            raise ShuttingDown(f"the daemon was shut down; the next one runs execution {job.id}, as submitted", job.id)


def _tell_before_exit(daemon: Daemon, call: Call, job: Job) -> None:
    """The error that follows has only the id, and a daemon that is shutting down may be gone before it is asked."""
    if daemon.intake.closed and (job.state is State.CANCELLED or job.detached):
        call.update(_reply(daemon, call, job))


async def _wait(
    daemon: Daemon,
    call: Call,
    jobs: list[Job],
    done: Callable[[], bool],
    most: float | None = None,
    *,
    grouped: bool = False,
) -> None:
    engine, pause = daemon.engine, FIRST_UPDATE
    end, ids = engine.now() + (1e18 if most is None else most), [job.id for job in jobs]
    while (left := end - engine.now()) > 0 or done():
        if await engine.until(call, done, ids, min(pause, left) if call.more else None if most is None else left):
            return
        if call.more:
            await engine.synced()
            view = views.execution(engine, jobs[0], call.peer)
            call.update(Many([view]) if grouped else Admitted(view))
        pause = min(1.5 * pause, LAST_UPDATE)


async def _join(daemon: Daemon, call: Call, job: Job, request: Request, began: float) -> bool:
    """Follow another call's request with the same key. False if that came to nothing, and this one should try."""
    engine = daemon.engine
    most = min((limit for limit in (request.max_wait, request.deadline) if limit is not None), default=None)
    await _wait(daemon, call, [job], lambda: job.has_run or job.state is not State.WAITING, most)
    if request.attached and request.command:  # it has a command to run, unless the other caller's does run
        left = None if request.deadline is None else began + request.deadline - engine.now()
        await engine.until(call, lambda: job.has_run or job.state is not State.RESERVED, [job.id], left)
    if job.state is State.WAITING and not job.has_run and most is not None and engine.now() >= began + most:
        kind = NotAdmitted if most == request.max_wait else DeadlineExceeded
        raise kind(f"execution {job.id} has this key, and is still waiting; see `admit why {job.id}`", job.id)
    if job.has_run or job.ticket or job.state not in (*FINAL, State.WAITING):
        return True
    if job.attempt.outcome is Outcome.STOPPED and not (
        job.attempt.verdict and job.attempt.verdict.code is Code.ABANDONED
    ):
        _tell_before_exit(daemon, call, job)
        raise endings.refusal(job)
    return job.state is State.RELEASED and not job.request.command
