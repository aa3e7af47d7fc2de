"""What killed a job for memory, decided from what the kernel and the service manager recorded."""

from enum import Enum, auto
from typing import NamedTuple

from admitd.core.job.model import Job, Outcome, Verdict
from admitd.core.quantities import format_size

_PAST_POOL = "Make the job smaller, or raise [memory] pool"


class Cause(Enum):
    OWN_LIMIT = auto()
    BACKSTOP = auto()
    HOST = auto()  # the host ran out of memory, or a cgroup above all jobs did
    OOMD = auto()


class OomCounts(NamedTuple):
    """Counters from the kernel's memory.events, for one job or for all of them."""

    kills: int = 0  # processes that the kernel killed, whichever limit or shortage made it do so
    at_own_limit: int = 0  # times that a fixed job ran out of memory at its limit
    at_backstop: int = 0  # times that the elastic jobs ran out of memory at their shared limit

    def since(self, earlier: "OomCounts") -> "OomCounts":
        return OomCounts(*(max(now - then, 0) for now, then in zip(self, earlier, strict=True)))


def cause_of_kill(*, elastic: bool, own: OomCounts | None, shared: OomCounts, unit_oom_killed: bool) -> Cause | None:
    """None unless there is evidence that the job was killed for memory.

    `own` is from the job's cgroup, and is None once that has been removed. `shared` is how far the counters over all
    jobs have risen since this job was last seen unharmed. `unit_oom_killed` says that its unit's Result is oom-kill,
    which the manager sets both for the kernel's kills and for those of systemd-oomd. The latter move no counter.
    """
    if own is None and unit_oom_killed:
        own = shared
    if own is None or not own.kills:
        return Cause.OOMD if unit_oom_killed else None
    if elastic:
        return Cause.BACKSTOP if shared.at_backstop else Cause.HOST
    return Cause.OWN_LIMIT if own.at_own_limit else Cause.HOST


def verdict(job: Job, cause: Cause, pool: int) -> Verdict:
    if cause is Cause.OWN_LIMIT:
        return over_limit(job, pool)
    if cause is Cause.BACKSTOP and _peak(job) > 0.9 * pool:
        return over_pool(job, pool)
    figures = f"with a measured peak of {format_size(_peak(job))} and {format_size(job.grant.reserved)} reserved"
    if cause is Cause.BACKSTOP:
        reason = f"killed at the backstop, the kernel's limit on all elastic jobs together, {figures}"
        return Verdict(Outcome.EVICTED, f"{reason}. Run it again with --retry 1, or reserve its room with -m")
    killer, log = ("systemd-oomd", "-u systemd-oomd") if cause is Cause.OOMD else ("the host's OOM killer", "-k")
    reason = f"killed by {killer} and not at a limit of its own, {figures}"
    return Verdict(Outcome.OOM_KILLED, f"{reason}. `journalctl {log}` shows what was using the memory")


def over_limit(job: Job, pool: int) -> Verdict:
    lent = " (the rest was lent to nested jobs)" if job.grant.reserved < (job.fixed or 0) else ""
    limit = job.fixed or job.grant.reserved
    advice = f"Raise it, as in -m {_twice(max(limit, _peak(job)), pool)}, or leave -m out to let it grow"
    return Verdict(
        Outcome.MEMORY_LIMIT,
        f"stopped at its memory limit of {format_size(min(limit, job.grant.reserved))}{lent}, "
        f"with a peak of {format_size(_peak(job))}{_largest_branch(job)}. "
        f"{advice if max(limit, _peak(job)) < pool else _PAST_POOL}",
    )


def over_pool(job: Job, pool: int) -> Verdict:
    return Verdict(
        Outcome.MEMORY_LIMIT,
        f"stopped at its memory limit, the whole {format_size(pool)} pool, "
        f"with a peak of {format_size(_peak(job))}{_largest_branch(job)}. {_PAST_POOL}",
    )


def evicted(job: Job, why: str, pool: int) -> Verdict:
    return Verdict(
        Outcome.EVICTED,
        f"evicted at a peak of {format_size(_peak(job))}, as the job whose loss cost the least work, because "
        f"{why}. Run it again with --retry 1, or reserve its room, as in -m {_twice(_peak(job), pool)}",
    )


def _peak(job: Job) -> int:
    """The recorded peak is the command's, and leaves out what its leftovers have taken since."""
    return max(job.attempt.peak, job.attempt.use)


def _largest_branch(job: Job) -> str:
    branches = job.attempt.branches
    return (
        f"; {branches.program} alone reached {format_size(branches.largest)}" if branches and branches.largest else ""
    )


def _twice(size: int, pool: int) -> str:
    """A size to suggest. One near the pool's could be rounded past it, and be refused."""
    return format_size(2 * size) if 2 * size < pool - pool // 100 else "100%"
