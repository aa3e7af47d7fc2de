"""Looking: Show, List, GetStatus, Events and Logs."""

import asyncio
import heapq
import os
from collections import Counter
from contextlib import suppress
from itertools import islice

from admitd import __version__
from admitd.core.breaker.scopes import Phase
from admitd.core.errors import LedgerFailed, WrongState
from admitd.core.job.lifecycle import BOUND, FINAL
from admitd.core.job.model import Job, State
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call, VarlinkError
from admitd.daemon.services import Daemon
from admitd.keeper import output
from admitd.ledger import schema
from admitd.ledger.summaries import Filter
from admitd.protocol import methods, types
from admitd.protocol.methods import ById, Notices, One, Output, Page, StatusReply

PAGE = 100
LOG_PIECE = 1 << 18
LOG_POLL = 0.05


async def _freshen(daemon: Daemon) -> None:
    engine = daemon.engine
    await daemon.sampler.refresh()
    daemon.stalls.refresh()
    engine.read_host()


async def show(daemon: Daemon, call: Call, parameters: ById) -> One:
    engine = daemon.engine
    if engine.records.get(parameters.id, call.peer).state not in FINAL:
        await _freshen(daemon)
    return One(views.execution(engine, engine.records.get(parameters.id, call.peer), call.peer, looking=True))


async def list_(daemon: Daemon, call: Call, parameters: methods.List) -> Page:
    engine, after = daemon.engine, parameters.after
    if not after:
        await _freshen(daemon)
    records, ended_too = engine.records, parameters.all or parameters.since is not None
    wanted = Filter(parameters.since, parameters.owner, parameters.tenant, parameters.name)
    if (wanted.tenant or wanted.name) and not call.peer.is_operator:  # a match would tell another user's names
        if wanted.owner not in (None, call.peer.uid):
            return Page([], None)
        wanted = wanted._replace(owner=call.peer.uid)
    if parameters.last and not after:
        newest = await records.search(wanted, 0, parameters.last, ended_too=ended_too, newest=True)
        ids = newest[:PAGE]
    else:
        ids = await records.search(wanted, after, PAGE, ended_too=ended_too)
    jobs = filter(None, map(records.find if ended_too else engine.core.jobs.get, ids))
    return Page([views.listed(engine, job, call.peer) for job in jobs], ids[-1] if len(ids) == PAGE else None)


async def get_status(daemon: Daemon, call: Call, parameters: methods.GetStatus) -> StatusReply:
    await _freshen(daemon)
    daemon.watch.residue.refresh()
    engine, core = daemon.engine, daemon.engine.core
    memory, policy, ledger, backend = core.budget, core.policy, engine.ledger, engine.backend
    holding = [*{**core.running, **core.leftovers, **core.disk_holders}.values()]
    states = Counter(job.state for job in holding)
    leftover = sum(job.state is State.ALLOCATED and job.attempt.paused is None for job in core.leftovers.values())
    running = heapq.nlargest(parameters.limit, holding, lambda job: (job.state is State.ATTENTION_REQUIRED, job.claim))
    waiting = islice((job for job in core.jobs.values() if job.state is State.WAITING), parameters.limit)
    status = types.Status(
        version=__version__,
        pid=os.getpid(),
        uid=engine.uid,
        system=daemon.site.system,
        started=daemon.started,
        socket=daemon.site.sockets[0],
        config=daemon.site.config,
        backend=backend.name,
        enforcement="kernel" if "memory" in backend.controllers else "sampled",
        controllers=sorted(backend.controllers),
        problems=daemon.problems,
        draining=core.draining,
        max_running=policy.max_running,
        memory=types.Memory(
            total=engine.host.total,
            available=memory.available,
            headroom=policy.headroom,
            pool=policy.pool,
            default=policy.default,
            used=memory.used,
            promised=memory.claimed - memory.used,
            free=max(memory.room, 0),
            left_behind=memory.residue,
        ),
        left_behind=daemon.watch.residue.sources(),
        resources=[types.Resource(name, stock.total, core.in_use(name)) for name, stock in policy.resources.items()],
        locks=core.locks_held,
        quota=types.Quota(**policy.quotas, held=core.held_by(call.peer.uid)) if policy.quotas else None,
        pressure=types.Pressure(policy.pressure, daemon.stalls.levels, core.closed_gates),
        counts=types.Counts(
            waiting=core.waiting,
            reserved=states[State.RESERVED],
            running=states[State.ALLOCATED] - leftover,
            paused=len(core.paused),
            attention=states[State.ATTENTION_REQUIRED],
            leftover=leftover,
        ),
        open_scopes=sum(scope.phase is not Phase.CLOSED for scope in engine.core.scopes.values()),
        happenings=dict(engine.happenings),
        outcomes=dict(engine.outcomes),
        totals=engine.totals,
        ledger=types.LedgerHealth(
            ledger.path, ledger.size(), schema.VERSION, ledger.writer.error.message if ledger.writer.error else None
        ),
        running=[views.listed(engine, job, call.peer) for job in running],
        waiting=[views.listed(engine, job, call.peer) for job in waiting],
    )
    return StatusReply(status)


async def events(daemon: Daemon, call: Call, parameters: methods.Events) -> Notices:
    """A follower that does not read is dropped by the bound on buffered bytes."""
    if not call.more:
        raise VarlinkError("ExpectedMore")
    engine = daemon.engine
    only = engine.records.get(parameters.id, call.peer) if parameters.id else None

    def follow(job: Job, notice: types.Notice) -> None:
        if call.peer.may_see(job) and parameters.id in (None, job.id):
            call.update(Notices([notice]))

    call.update(Notices([]))
    engine.publisher.followers.append(follow)
    try:
        await engine.until(call, lambda: only and only.state in FINAL, [only.id] if only else [])
        with suppress(LedgerFailed):
            await engine.synced()  # its last event is told at that commit
    finally:
        engine.publisher.followers.remove(follow)
    return Notices([])


async def logs(daemon: Daemon, call: Call, parameters: methods.Logs) -> Output:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    offset, tail = parameters.offset, parameters.tail
    if tail is not None:
        with suppress(FileNotFoundError), daemon.spool.opened_output(job) as fd:
            offset = await asyncio.to_thread(output.start_of_last_lines, fd, tail)
    while True:
        over = job.state in FINAL or job.state is State.ATTENTION_REQUIRED
        piece = _read(daemon, job, offset)
        if not piece.end or over or not parameters.follow:
            piece.lost &= tail != 0 or parameters.follow
            return piece
        if job.state in BOUND:
            await engine.until(call, lambda: job.state not in BOUND, [job.id], LOG_POLL)
        else:
            with daemon.awaiting(job, call.peer):
                await engine.until(call, lambda: job.state in BOUND | FINAL, [job.id])


def _read(daemon: Daemon, job: Job, offset: int) -> Output:
    try:
        with daemon.spool.opened_output(job) as fd:
            start, data = output.read(fd, offset, LOG_PIECE)
            dropped, written, lost = max(start - offset, 0), output.extent(fd)[0], output.has_gap(fd, offset)
            return Output(data, start + len(data), dropped, not data and not dropped, written, lost)
    except FileNotFoundError:
        if not job.detached:
            raise WrongState(f"execution {job.id} was not detached, so its output went to its caller", job.id) from None
        if job.has_run:
            where = f"; the journal may have it: journalctl ADMIT_ID={job.id}" if job.attempt.unit else ""
            raise WrongState(f"the log of execution {job.id} has expired ([history] logs){where}", job.id) from None
        return Output(b"", offset, 0, end=True)
