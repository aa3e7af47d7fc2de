"""How an attempt's end is put into words, and how a job is readied for the next one."""

from admitd.core.errors import AdmitError, Blocked, Cancelled, DeadlineExceeded, Lapsed, NotAdmitted, ShuttingDown
from admitd.core.model import Blocker, Job, Outcome, Verdict
from admitd.core.quantities import format_size, format_time

ABANDONED = Verdict(Outcome.STOPPED, "its caller went away")
SHUT_DOWN = Verdict(Outcome.STOPPED, "the daemon was shut down")
INPUT_SPENT = "it was not retried, because input that it may have read cannot be given again; give it a file instead"
_LAPSED = "the reservation lapsed"


def lapsed(after: float) -> Verdict:
    return Verdict(Outcome.REFUSED, f"{_LAPSED}: nothing was bound within {format_time(after)}. Reserve again")


def reasons(blockers: list[Blocker]) -> str:
    return "; ".join(blocker.message for blocker in blockers)


def not_admitted(waited: float, blockers: list[Blocker]) -> Verdict:
    when = f" after {format_time(waited)}" if waited >= 0.5 else ""
    reason = f"not admitted{when}: {reasons(blockers)}. Try again later, or allow a longer --max-wait"
    return Verdict(Outcome.REFUSED, reason, NotAdmitted.exit_status)


def failed_dependency(other: Job) -> Verdict:
    return Verdict(Outcome.REFUSED, f"it was to run after execution {other.id}, which ended as {other.outcome}")


def refusal(job: Job) -> AdmitError:
    """What the caller of a cancelled request is told."""
    assert job.verdict
    if job.verdict.exit_status == NotAdmitted.exit_status:
        return NotAdmitted(job.verdict.reason, job.id)
    if job.verdict.reason.startswith(_LAPSED):
        return Lapsed(job.verdict.reason, job.id)
    kind = {Outcome.DEADLINE_EXCEEDED: DeadlineExceeded, Outcome.BLOCKED: Blocked}.get(job.verdict.outcome, Cancelled)
    if job.verdict == SHUT_DOWN and not job.has_run:
        kind = ShuttingDown
    return kind(f"execution {job.id} did not start{' again' * job.has_run}: {job.verdict.reason}", job.id)


def summary(job: Job) -> str:
    if job.verdict and not job.leftover:
        return f"{job.outcome}: {job.verdict.reason}"
    parts = [f"killed by signal {job.signal}" if job.signal else f"exit code {job.exit_code}"] if job.reported else []
    if job.evidence:
        parts.append("recovered on presented evidence")
    if job.leftover:
        parts.append("and what it left running has ended")
    elif job.started is not None:
        parts.append(f"peak {format_size(job.peak)} of {format_size(job.reserved)} reserved")
    return f"{job.outcome}: {', '.join(parts) or 'cleared with no process bound'}"


def double_room(job: Job, pool: int) -> None:
    if job.outcome is Outcome.OOM_KILLED:  # the host was short, and the job's size was not at fault
        return
    if job.fixed is None:
        job.least = min(2 * max(job.reserved, job.peak), pool)
    else:
        job.fixed = min(2 * job.fixed, pool)


def reset(job: Job, now: float) -> None:
    """Forget the last attempt. Its story stays in the history."""
    job.attempt += job.started is not None
    job.queued = now
    job.granted = job.started = job.ended = job.ended_unseen = job.exit_code = job.signal = None
    job.verdict = job.evidence = job.unit = job.cgroup = job.enforcement = None
    job.holders, job.members, job.notes, job.trace, job.trace_step = [], [], [], [], 0.1
    job.reserved = job.peak = job.plateau = 0
    job.cpu = job.paused_for = 0
    job.gone = job.settled = job.kept = job.supervised = job.exec_failed = job.preparing = False
    job.interrupted = job.input_spent = job.leftover = False
    job.busy = True
