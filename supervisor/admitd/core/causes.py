"""What killed a job for memory, decided from what the kernel and the service manager recorded."""

from enum import Enum, auto
from typing import NamedTuple

from admitd.core import guard
from admitd.core.model import Job, Outcome, Verdict
from admitd.core.quantities import format_size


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
        return guard.over_limit(job, pool)
    if cause is Cause.BACKSTOP and job.peak > 0.9 * pool:
        return guard.over_pool(job, pool)
    figures = f"with a measured peak of {format_size(job.peak)} and {format_size(job.reserved)} reserved"
    if cause is Cause.BACKSTOP:
        reason = f"killed at the backstop, the kernel's limit on all elastic jobs together, {figures}"
        return Verdict(Outcome.EVICTED, f"{reason}. Run it again with --retry 1, or reserve its room with -m")
    killer, log = ("systemd-oomd", "-u systemd-oomd") if cause is Cause.OOMD else ("the host's OOM killer", "-k")
    reason = f"killed by {killer} and not at a limit of its own, {figures}"
    return Verdict(Outcome.OOM_KILLED, f"{reason}. `journalctl {log}` shows what was using the memory")
