"""Executions as callers see them."""

from operator import attrgetter

from admitd.core import durable, lifecycle
from admitd.core.lifecycle import BOUND, FINAL
from admitd.core.model import Job, State
from admitd.core.text import shorten
from admitd.daemon.engine import Engine
from admitd.daemon.peer import Peer
from admitd.host import psi
from admitd.protocol.types import Execution, Limits

_LISTED_COMMAND = 4096  # characters; Show gives all of it
_limits_of = attrgetter(*Limits.__struct_fields__)


def execution(engine: Engine, job: Job, peer: Peer, *, looking: bool = False) -> Execution:
    """`looking` adds what costs a read of the kernel or of the queue, for callers that only came to look."""
    request, leftover = job.request, job.leftover and job.state not in FINAL
    view = Execution(
        id=job.id,
        state=job.state,
        owner=job.owner.uid,
        leftover=leftover,
        elastic=job.fixed is None or leftover,
        memory_limit=None if leftover else job.fixed,
        memory_reserved=job.reserved,
        memory_credit=job.credit,
        memory_peak=job.peak,
        paused=job.paused is not None,
        disk_reserved=0,
        disk_credit=0,
        inodes_reserved=0,
        inodes_credit=0,
        backend=engine.backend.name if job.started is None else "systemd" if job.unit else "process",
        created=job.created,
        started=job.started,
        ended=job.ended,
    )
    for claim in () if leftover else job.disks:
        view.disk_reserved += claim.size
        view.disk_credit += claim.size_credit
        view.inodes_reserved += claim.inodes
        view.inodes_credit += claim.inodes_credit
    if not peer.may_see(job):
        return view
    view.outcome, view.exit_code, view.signal = job.outcome, job.exit_code, job.signal
    view.exit_status, view.notes = lifecycle.exit_status(job), job.notes
    if job.verdict and job.leftover:
        view.notes = [*job.notes, f"what its command left running was ended: {job.verdict.reason}"]
    elif job.verdict:
        view.reason = job.verdict.reason
    view.name, view.tenant, view.key, view.priority = request.name, request.tenant, request.key, request.priority
    view.command, view.cwd, view.uses = request.command, request.cwd or request.path, request.uses
    view.detached, view.parent, view.attempt, view.pauses = job.detached, job.parent, job.attempt, job.pauses
    view.resumable = job.state in FINAL and durable.is_resumable(job) and not engine.has_lost_workspace(job)
    view.memory_trace, view.trace_step = job.trace, job.trace_step
    view.limits = Limits(*_limits_of(request))
    view.enforcement, view.unit, view.cgroup, view.evidence = job.enforcement, job.unit, job.cgroup, job.evidence
    if job.holders:
        view.holders = [holder.pid for holder in job.holders]
        view.holder_digest = durable.holder_digest(job.holders)
    view.workspace, view.scratch, view.directory = job.worktree or job.scratch, job.scratch, job.directory
    view.history, view.steps, view.steps_dropped, view.ticket = job.history, job.steps, job.steps_dropped, job.ticket
    view.failed_step = durable.failed_step(job) if job.steps else None
    if job.state is State.WAITING:
        view.blockers = engine.scheduler.admission.explain(engine.books.group(job), engine.now()).blockers
        view.position = engine.books.queue.position(job)
    elif looking and job.state in BOUND and job.cgroup:
        view.pressure = {name: stall.avg10 for name, stall in psi.of_cgroup(job.cgroup).items()} or None
    return view


def listed(engine: Engine, job: Job, peer: Peer) -> Execution:
    """As one of many, so with a bound on its command."""
    view = execution(engine, job, peer, looking=True)
    if sum(map(len, view.command)) + len(view.command) > _LISTED_COMMAND:
        view.command = (*(shorten(word, 256) for word in view.command[:16]), "...")
    return view
