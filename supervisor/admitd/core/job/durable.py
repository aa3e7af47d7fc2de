"""The rules of keys, steps, resumption and repair. Each check raises before anything changes."""

from collections.abc import Collection
from hashlib import sha256

from admitd.core.errors import Conflict, LimitReached, WrongState
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Holder, Job, Outcome, Step, Ticket, Verdict
from admitd.core.job.request import MAX_ATTEMPTS

SETTLING = frozenset({Outcome.SUCCEEDED, Outcome.FAILED, Outcome.DEADLINE_EXCEEDED})
KEY_KEPT = 30 * 86400
MAX_TRAIL = 64
UNCONFIRMED = "its output was lost, as far as is known: the batch that was to write it never confirmed that it had"


def digest(command: tuple[str, ...], cwd: str | None = None, commit: str | None = None) -> str:
    return sha256(ascii((command, cwd, commit)).encode()).hexdigest()


def holder_digest(holders: list[Holder]) -> str:
    return sha256("\n".join(f"{h.boot_id}:{h.pid}:{h.start_ticks}" for h in holders).encode()).hexdigest()


def check_same_request(recorded: Job, new: Job) -> None:
    if recorded.digest != new.digest:
        raise Conflict(
            f"the key {new.request.key!r} belongs to execution {recorded.id}, which has another command, folder or "
            f"commit (recorded {recorded.digest}, given {new.digest}). Use a new key",
            recorded.id,
        )


def is_settled(job: Job) -> bool:
    """Only a job's own verdict settles its key. One that never ran gave none, nor did one whose end nobody reported."""
    attempt = job.attempt
    is_presumed = attempt.outcome is Outcome.DEADLINE_EXCEEDED and attempt.supervised and not attempt.reported
    return job.has_run and attempt.outcome in SETTLING and not (attempt.output_lost or is_presumed)


def holds_key(job: Job) -> bool:
    """False if nothing ever happened under its key, which is then free for the next request."""
    return job.state not in FINAL or job.has_run or bool(job.ticket) or not (job.request.command or job.attempt.verdict)


def is_resumable(job: Job) -> bool:
    done = job.attempt.outcome is Outcome.SUCCEEDED or (job.request.key is not None and is_settled(job))
    return bool(job.request.command) and not done and job.spent < MAX_ATTEMPTS


def keeps_workspace(job: Job) -> bool:
    """Only a job with a key, steps or a ticket can be expected back."""
    return is_resumable(job) and bool((job.request.key and job.has_run) or job.steps or job.ticket)


def check_resume(job: Job, command: tuple[str, ...], tenant: str | None, granted: Collection[str]) -> None:
    """`granted` is what the config gives by now, which may make a repair needless."""
    if job.state not in FINAL and job.attempt.leftover:
        raise WrongState(f"execution {job.id} has left processes running; first run `admit stop {job.id}`", job.id)
    if job.state not in FINAL:
        raise WrongState(f"execution {job.id} is still {job.state}; follow it with `admit wait {job.id}`", job.id)
    if job.ticket and not job.ticket.repaired and set(job.ticket.shortfall) - set(granted):
        raise WrongState(f"execution {job.id} is blocked until the operator runs {repair_command(job.ticket)}", job.id)
    if job.spent >= MAX_ATTEMPTS:
        raise _spent(job)
    if not is_resumable(job):
        why = f"ended as {job.attempt.outcome}, which settles it" if job.request.command else "has no recorded command"
        raise WrongState(f"execution {job.id} {why}; make a new request to run it again", job.id)
    if command and command != job.request.command:
        raise Conflict(f"execution {job.id} ran another command; leave the command out, or make a new request", job.id)
    if tenant is not None and tenant != job.request.tenant:
        raise Conflict(f"execution {job.id} belongs to another tenant; leave the tenant out", job.id)


def add_step(job: Job, name: str, status: str, now: float) -> None:
    job.steps.append(Step(now, job.attempt.number, name, status))
    if len(job.steps) > MAX_TRAIL:
        del job.steps[0]
        job.steps_dropped += 1


def failed_step(job: Job) -> str | None:
    """The latest step of the last attempt that did not get through, if the job did not either."""
    if job.attempt.outcome in (None, Outcome.SUCCEEDED):
        return None
    last = {step.name: step for step in job.steps if step.attempt == job.attempt.number}
    broken = [step for step in last.values() if step.status not in ("succeeded", "replayed")]
    return max(broken, key=lambda step: step.time).name if broken else None


def ticket_for(job: Job, needs: Collection[str], granted: Collection[str], nonce: str) -> Ticket | None:
    """If `needs` are not covered, a ticket for the job's whole shortfall."""
    shortfall = set(needs) - set(granted) - set(job.granted_needs)
    if shortfall and job.ticket and not job.ticket.repaired:
        shortfall |= set(job.ticket.shortfall)
    return Ticket(f"{job.id}-{nonce}", tuple(sorted(shortfall))) if shortfall else None


def blocked(job: Job, ticket: Ticket) -> Verdict:
    return Verdict(
        Outcome.BLOCKED,
        f"it needs {', '.join(ticket.shortfall)}, which you are not granted. Once the operator has run "
        f"{repair_command(ticket)}, go on with `admit resume {job.id}`",
    )


def repair(job: Job, ticket_id: str, grant: Collection[str] | None) -> Ticket:
    """Grant exactly the ticket's shortfall, to this run, once."""
    ticket = job.ticket
    if ticket is None or ticket.id != ticket_id:
        raise Conflict(
            f"{ticket_id} is not the current ticket of execution {job.id}; see `admit show {job.id}`", job.id
        )
    if ticket.repaired:
        raise Conflict(f"{ticket_id} is already repaired; its owner goes on with `admit resume {job.id}`", job.id)
    if job.state not in FINAL:
        raise WrongState(f"execution {job.id} is still being stopped; try again after `admit wait {job.id}`", job.id)
    if grant is not None and set(grant) != set(ticket.shortfall):
        width = "too narrow" if set(ticket.shortfall) - set(grant) else "too wide"
        raise Conflict(f"the grant is {width}: the ticket is for exactly {', '.join(ticket.shortfall)}", job.id)
    if job.spent + 2 > MAX_ATTEMPTS:  # a repair is of use only with an attempt after it
        raise _spent(job)
    job.ticket = Ticket(ticket.id, ticket.shortfall, repaired=True)
    job.granted_needs += ticket.shortfall
    job.spent += 1
    return job.ticket


def repair_command(ticket: Ticket) -> str:
    return f"`admit repair {ticket.id}`"


def _spent(job: Job) -> LimitReached:
    message = f"execution {job.id} has spent its {MAX_ATTEMPTS} attempts and repairs; make a new request"
    return LimitReached(message, job.id)
