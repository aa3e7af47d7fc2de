"""Executions as callers see them."""

from operator import attrgetter

from admitd.core.commands import quoted
from admitd.core.job import accounting, durable, lifecycle
from admitd.core.job.lifecycle import BOUND, FINAL
from admitd.core.job.model import Job, State
from admitd.core.text import shorten
from admitd.daemon.engine import Engine
from admitd.daemon.rpc.peer import Peer
from admitd.host import psi
from admitd.protocol.types import Execution, Limits

_LISTED_COMMAND = 4096  # characters; Show gives all of it
_limits_of = attrgetter(*Limits.__struct_fields__)


def execution(engine: Engine, job: Job, peer: Peer, *, looking: bool = False) -> Execution:
    """`looking` adds what costs a read of the kernel or of the queue, for callers that only came to look."""
    request, leftover = job.request, job.attempt.leftover and job.state not in FINAL
    view = Execution(
        id=job.id,
        state=job.state,
        owner=job.owner.uid,
        leftover=leftover,
        elastic=job.fixed is None or leftover,
        memory_limit=None if leftover else job.fixed,
        memory_reserved=job.grant.reserved,
        memory_credit=job.attempt.use,
        memory_peak=job.attempt.peak,
        paused=job.attempt.paused is not None,
        disk_reserved=0,
        disk_credit=0,
        inodes_reserved=0,
        inodes_credit=0,
        backend=engine.backend.name if job.attempt.started is None else "systemd" if job.attempt.unit else "process",
        created=job.created,
        started=job.attempt.started,
        ended=job.attempt.ended,
    )
    for claim in () if leftover else job.disks:
        view.disk_reserved += claim.size
        view.disk_credit += claim.size_credit
        view.inodes_reserved += claim.inodes
        view.inodes_credit += claim.inodes_credit
    if not peer.may_see(job):
        return view
    view.outcome, view.exit_code, view.signal = job.attempt.outcome, job.attempt.exit_code, job.attempt.signal
    view.exit_status, view.notes = lifecycle.exit_status(job), job.attempt.notes
    view.reason = job.attempt.output_lost
    if job.attempt.verdict and job.attempt.leftover:
        view.notes = [*job.attempt.notes, f"what its command left running was ended: {job.attempt.verdict.reason}"]
    elif job.attempt.verdict:
        view.reason = job.attempt.verdict.reason
    view.name, view.tenant, view.key, view.priority = request.name, request.tenant, request.key, request.priority
    view.command, view.cwd, view.uses = request.command, request.cwd or request.path, request.uses
    view.detached, view.parent, view.attempt, view.pauses = job.detached, job.parent, job.attempt.number, job.pauses
    view.resumable = job.state in FINAL and durable.is_resumable(job) and not engine.has_lost_workspace(job)
    view.memory_trace, view.trace_step = job.attempt.trace, job.attempt.trace_step
    view.suspended = job.attempt.suspended
    view.title = job.title or quoted(request.command)
    if job.attempt.started is not None:
        view.run_time, view.cpu_time = accounting.run_time(job, engine.now()), job.attempt.cpu
        view.io_read, view.io_written = job.attempt.io_read, job.attempt.io_written
    view.take, view.lock, view.variables = request.take, request.lock, job.grant.variables
    view.items = {name: ",".join(each.names) for name, each in job.grant.items.items()}
    view.branches = job.attempt.branches
    view.limits = Limits(*_limits_of(request))
    view.enforcement, view.unit, view.cgroup, view.evidence = (
        job.attempt.enforcement,
        job.attempt.unit,
        job.attempt.cgroup,
        job.attempt.evidence,
    )
    if job.attempt.holders:
        view.holders = [holder.pid for holder in job.attempt.holders]
        view.holder_digest = durable.holder_digest(job.attempt.holders)
    view.workspace, view.scratch, view.directory = (
        job.places.worktree or job.places.scratch,
        job.places.scratch,
        job.directory,
    )
    view.history, view.steps, view.steps_dropped, view.ticket = job.history, job.steps, job.steps_dropped, job.ticket
    view.failed_step = durable.failed_step(job) if job.steps else None
    if job.state is State.WAITING or view.paused:
        view.blockers, view.position = engine.core.why(job, engine.now()), engine.core.position(job)
    if looking and job.state in BOUND and job.attempt.cgroup:
        view.pressure = {name: stall.avg10 for name, stall in psi.of_cgroup(job.attempt.cgroup).items()} or None
    return view


def listed(engine: Engine, job: Job, peer: Peer) -> Execution:
    """As one of many, so with a bound on its command."""
    view = execution(engine, job, peer, looking=True)
    if sum(map(len, view.command)) + len(view.command) > _LISTED_COMMAND:
        view.command = (*(shorten(word, 256) for word in view.command[:16]), "...")
    return view
