"""The states of an execution, the moves between them, and what its end means."""

from admitd.core.errors import WrongState
from admitd.core.job.model import Event, Happening, Job, Outcome, State

MOVES: dict[tuple[State, State], str] = {
    (State.WAITING, State.RESERVED): "it fits",
    (State.WAITING, State.CANCELLED): "cancelled or out of time",
    (State.RESERVED, State.ALLOCATED): "bound",
    (State.RESERVED, State.WAITING): "a breaker opened",
    (State.RESERVED, State.RELEASED): "cleared unbound",
    (State.RESERVED, State.CANCELLED): "cancelled or lapsed",
    (State.ALLOCATED, State.RELEASED): "proved gone",
    (State.ALLOCATED, State.WAITING): "proved gone, and retried",
    (State.ALLOCATED, State.ATTENTION_REQUIRED): "no proof either way",
    (State.ATTENTION_REQUIRED, State.ALLOCATED): "seen alive",
    (State.ATTENTION_REQUIRED, State.RELEASED): "proved gone, or recovered",
    (State.RELEASED, State.WAITING): "resumed",
    (State.CANCELLED, State.WAITING): "resumed",
}
HAPPENINGS = {
    State.WAITING: Happening.QUEUED,
    State.RESERVED: Happening.RESERVED,
    State.ALLOCATED: Happening.ALLOCATED,
    State.ATTENTION_REQUIRED: Happening.ATTENTION,
    State.RELEASED: Happening.RELEASED,
    State.CANCELLED: Happening.CANCELLED,
}
BOUND = frozenset({State.ALLOCATED, State.ATTENTION_REQUIRED})
HOLDING = BOUND | {State.RESERVED}
FINAL = frozenset({State.RELEASED, State.CANCELLED})
FOR_MEMORY = frozenset({Outcome.MEMORY_LIMIT, Outcome.EVICTED, Outcome.OOM_KILLED})
MAX_HISTORY = 64

_EXIT_STATUS = {Outcome.SUCCEEDED: 0, Outcome.FAILED: 1, Outcome.DEADLINE_EXCEEDED: 124} | dict.fromkeys(
    FOR_MEMORY, 137
)


def move(job: Job, state: State, detail: str, now: float) -> Event:
    if (job.state, state) not in MOVES:
        raise WrongState(f"execution {job.id} is {job.state} and cannot become {state}", job.id)
    job.state = state
    return record(job, HAPPENINGS[state], detail, now)


def record(job: Job, what: Happening, detail: str, now: float) -> Event:
    event = Event(now, what, job.state, detail)
    job.history.append(event)
    if len(job.history) > MAX_HISTORY:
        del job.history[MAX_HISTORY // 4]  # how it began and how it ended matter most
    return event


def has_result(job: Job) -> bool:
    """Its outcome is final, though processes that its command left may still run."""
    return job.state in FINAL or job.attempt.leftover


def keeps_background(job: Job) -> bool:
    """Whether what the job started may outlive it: it was allowed to, and the job ended by itself."""
    by_itself = (
        outcome_of(job) in (Outcome.SUCCEEDED, Outcome.FAILED) if job.attempt.supervised else not job.attempt.verdict
    )
    return job.request.keep_background is not False and by_itself


def outcome_of(job: Job) -> Outcome:
    """A release never claims success. An exit code of 0 with no output lost does, and so does the end of a path."""
    if job.attempt.leftover and job.attempt.outcome:
        return job.attempt.outcome
    if job.attempt.verdict:
        return job.attempt.verdict.outcome
    if job.attempt.evidence:
        return job.attempt.evidence.outcome
    if not job.attempt.reported:
        return Outcome.SUCCEEDED if job.processless else Outcome.UNKNOWN
    if job.attempt.exit_code == 0 and not job.attempt.output_lost:
        return Outcome.SUCCEEDED
    return Outcome.STOPPED if job.attempt.interrupted else Outcome.FAILED


def exit_status(job: Job) -> int | None:
    """What `admit run` and `admit wait` exit with, as a shell would show it; None while there is no result."""
    if job.state not in FINAL and not job.attempt.reported:
        return None
    if job.attempt.verdict and job.attempt.verdict.exit_status is not None and not job.attempt.leftover:
        return job.attempt.verdict.exit_status
    outcome = outcome_of(job)
    if job.attempt.reported and outcome in (Outcome.FAILED, Outcome.STOPPED):  # 0 is only ever for a success
        return 128 + job.attempt.signal if job.attempt.signal else job.attempt.exit_code or 125
    return _EXIT_STATUS.get(outcome, 125)


def diagram() -> str:
    """The table as a Mermaid state diagram, for the docs."""
    moves = [f"    {source} --> {target}: {why}" for (source, target), why in MOVES.items()]
    return "\n".join(["stateDiagram-v2", "    [*] --> WAITING", *moves])
