"""How an attempt's end is put into words, and how a job is readied for the next one."""

from admitd.core.errors import AdmitError, Blocked, Cancelled, DeadlineExceeded, Lapsed, NotAdmitted, ShuttingDown
from admitd.core.job import accounting
from admitd.core.job.model import Attempt, Blocker, Code, Grant, Job, Outcome, Verdict
from admitd.core.quantities import format_size, format_time

ABANDONED = Verdict(Outcome.STOPPED, "its caller went away", code=Code.ABANDONED)
SHUT_DOWN = Verdict(Outcome.STOPPED, "the daemon was shut down", code=Code.SHUT_DOWN)
INPUT_SPENT = "it was not retried, because input that it may have read cannot be given again; give it a file instead"


def lapsed(after: float) -> Verdict:
    reason = f"the reservation lapsed: nothing was bound within {format_time(after)}. Reserve again"
    return Verdict(Outcome.REFUSED, reason, code=Code.LAPSED)


def reasons(blockers: list[Blocker]) -> str:
    return "; ".join(blocker.message for blocker in blockers)


def not_admitted(waited: float, blockers: list[Blocker]) -> Verdict:
    when = f" after {format_time(waited)}" if waited >= 0.5 else ""
    reason = f"not admitted{when}: {reasons(blockers)}. Try again later, or allow a longer --max-wait"
    return Verdict(Outcome.REFUSED, reason, NotAdmitted.exit_status)


def failed_dependency(other: Job) -> Verdict:
    return Verdict(Outcome.REFUSED, f"it was to run after execution {other.id}, which ended as {other.attempt.outcome}")


def refusal(job: Job) -> AdmitError:
    """What the caller of a cancelled request is told."""
    assert job.attempt.verdict
    if job.attempt.verdict.exit_status == NotAdmitted.exit_status:
        return NotAdmitted(job.attempt.verdict.reason, job.id)
    if job.attempt.verdict.code is Code.LAPSED:
        return Lapsed(job.attempt.verdict.reason, job.id)
    kind = {Outcome.DEADLINE_EXCEEDED: DeadlineExceeded, Outcome.BLOCKED: Blocked}.get(
        job.attempt.verdict.outcome, Cancelled
    )
    if job.attempt.verdict.code is Code.SHUT_DOWN and not job.has_run:
        kind = ShuttingDown
    return kind(f"execution {job.id} did not start{' again' * job.has_run}: {job.attempt.verdict.reason}", job.id)


def summary(job: Job) -> str:
    if job.attempt.verdict and not job.attempt.leftover:
        return f"{job.attempt.outcome}: {job.attempt.verdict.reason}"
    parts = (
        [f"killed by signal {job.attempt.signal}" if job.attempt.signal else f"exit code {job.attempt.exit_code}"]
        if job.attempt.reported
        else []
    )
    if job.attempt.evidence:
        parts.append("recovered on presented evidence")
    if job.attempt.leftover:
        parts.append("and what it left running has ended")
    elif job.attempt.started is not None:
        parts.append(f"peak {format_size(job.attempt.peak)} of {format_size(job.grant.reserved)} reserved")
    return f"{job.attempt.outcome}: {', '.join(parts) or 'cleared with no process bound'}"


def double_room(job: Job, pool: int) -> None:
    if job.attempt.outcome is Outcome.OOM_KILLED:  # the host was short, and the job's size was not at fault
        return
    if job.fixed is None:
        job.least = min(2 * max(job.grant.reserved, job.attempt.peak), pool)
    else:
        job.fixed = min(2 * job.fixed, pool)


def reset(job: Job, now: float) -> None:
    """Begin a new attempt. The last one's story stays in the history."""
    job.earlier = accounting.spent(job, now)
    job.grant, job.attempt = Grant(), Attempt(number=job.attempt.number + (job.attempt.started is not None), queued=now)
