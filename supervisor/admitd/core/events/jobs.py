"""Events about a job that runs, and about its end."""

from collections.abc import Sequence

from msgspec.structs import replace

from admitd.core.effects import Changed
from admitd.core.elastic.estimator import best_peak
from admitd.core.events import Event
from admitd.core.job import causes, endings, lifecycle
from admitd.core.job.causes import Cause
from admitd.core.job.model import Code, Evidence, Happening, Holder, Job, Outcome, State, Verdict
from admitd.core.scheduling.scheduler import Scheduler


class Noted(Event, frozen=True):
    """Something that the job's owner should be told, or with `withdrawn`, need no longer be."""

    job: Job
    note: str
    withdrawn: bool = False

    def apply(self, core: Scheduler, now: float) -> None:
        notes = self.job.attempt.notes
        notes[:] = [note for note in notes if note != self.note] + [self.note] * (not self.withdrawn)
        core.registry.effects.append(Changed(self.job, urgent=self.job.state in lifecycle.FINAL))


class Transferred(Event, frozen=True):
    job: Job
    holder: Holder

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.attempt.holders.append(self.holder)
        core.registry.record(self.job, Happening.TRANSFERRED, f"pid {self.holder.pid} is a holder too", now)


class MembersSeen(Event, frozen=True):
    """The job's processes that neither its cgroup nor its holders would lead a restarted daemon to."""

    job: Job
    members: Sequence[Holder]

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.attempt.members = list(self.members)
        core.registry.effects.append(Changed(self.job))


class LimitEscaped(Event, frozen=True):
    """The kernel's limit no longer covers all of the job's memory."""

    job: Job

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.attempt.enforcement = "sampled"


class Signalled(Event, frozen=True):
    """A job that is paused runs for a moment, so that it can handle the signal."""

    job: Job
    seconds: float

    def apply(self, core: Scheduler, now: float) -> None:
        core.guard.spare(self.job, now, self.seconds)


class Seen(Event, frozen=True):
    """A look at the job's processes showed them alive, or with a `doubt`, showed nothing either way."""

    job: Job
    doubt: str | None = None

    def apply(self, core: Scheduler, now: float) -> None:
        if self.doubt and self.job.state is State.ALLOCATED:
            core.registry.move(self.job, State.ATTENTION_REQUIRED, self.doubt, now)
        elif not self.doubt and self.job.state is State.ATTENTION_REQUIRED:
            core.registry.move(self.job, State.ALLOCATED, "its processes can be seen again", now)


class StopAsked(Event, frozen=True):
    """A job that is not bound is cancelled. A bound one is stopped, and released only on proof."""

    job: Job
    verdict: Verdict
    at_once: bool = False

    def apply(self, core: Scheduler, now: float) -> None:
        core.stop(self.job, self.verdict, now, at_once=self.at_once)


class Unstarted(Event, frozen=True):
    """The bind could not be recorded, so the held command will not be let go."""

    job: Job
    had_run: bool

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.has_run = self.had_run


class RetriesWaived(Event, frozen=True):
    job: Job

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.retries = max(self.job.retries, self.job.request.retry)


class RanOn(Event, frozen=True):
    """Some processes could not be stopped, and the verdict must not say that they were."""

    job: Job
    detail: str

    def apply(self, core: Scheduler, now: float) -> None:
        if (verdict := self.job.attempt.verdict) and verdict.code is not Code.RAN_ON:
            reason = f"{self.detail}. The order was: {verdict.reason}"
            self.job.attempt.verdict = replace(verdict, reason=reason, code=Code.RAN_ON)
            core.registry.record(self.job, Happening.STOPPING, self.detail, now)


class Killed(Event, frozen=True):
    """The kernel or systemd-oomd has killed in this job."""

    job: Job
    cause: Cause

    def apply(self, core: Scheduler, now: float) -> None:
        job = self.job
        if self.cause is Cause.OWN_LIMIT:  # the kernel has said that it got this far
            job.attempt.peak = max(job.attempt.peak, job.grant.reserved)
        core.registry.condemn(job, causes.verdict(job, self.cause, core.registry.policy.pool), now, at_once=True)


class InputSpent(Event, frozen=True):
    """The attempt read input that cannot be given again, so it is not retried."""

    job: Job

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.attempt.input_spent = True


class Reported(Event, frozen=True):
    """How the command ended. It may come after the release; the first report stands."""

    job: Job
    exit_code: int | None
    signal: int | None = None
    max_rss: int = 0
    cpu: float = 0
    exec_failed: bool = False
    interrupted: bool = False
    ended: float | None = None  # its real end, if no daemon was there to see that
    io_read: int = 0
    io_written: int = 0
    had_nested: bool = False  # a sample just after a nested job's end may have counted that job's CPU time and IO

    def apply(self, core: Scheduler, now: float) -> None:
        job, attempt = self.job, self.job.attempt
        if (
            attempt.reported
            or attempt.evidence
            or attempt.started is None
            or (self.exit_code, self.signal) == (None, None)
        ):
            return
        attempt.exit_code, attempt.signal = (None, self.signal) if self.signal else (self.exit_code, None)
        attempt.exec_failed, attempt.interrupted, attempt.ended_unseen = self.exec_failed, self.interrupted, self.ended
        if self.max_rss <= (job.fixed or self.max_rss):  # a figure past its limit counts mapped files
            attempt.peak = best_peak(attempt.peak, self.max_rss)
        if self.had_nested:
            attempt.cpu = attempt.io_read = attempt.io_written = 0
        attempt.cpu = max(attempt.cpu, self.cpu)
        attempt.io_read = max(attempt.io_read, self.io_read)
        attempt.io_written = max(attempt.io_written, self.io_written)
        if job.state is State.RELEASED:
            attempt.outcome = lifecycle.outcome_of(job)
            core.registry.record(job, Happening.REPORTED, endings.summary(job), now)
            core.breaker.judge(job, now)
        else:
            core.registry.effects.append(Changed(job, urgent=True))
        if self.exec_failed:
            core.breaker.exec_failed(job, now)


class OutputHeld(Event, frozen=True):
    """What the command wrote is with this process, or without one, has been passed on."""

    job: Job
    by: Holder | None

    def apply(self, core: Scheduler, now: float) -> None:
        self.job.attempt.output_with = self.by
        core.registry.effects.append(Changed(self.job, urgent=True))


class OutputLost(Event, frozen=True):
    """What the command wrote did not reach whoever it was for. That may turn out after the release."""

    job: Job
    why: str

    def apply(self, core: Scheduler, now: float) -> None:
        attempt = self.job.attempt
        if attempt.output_lost is None:
            attempt.output_lost = self.why
            if attempt.outcome is Outcome.SUCCEEDED:
                attempt.outcome = Outcome.FAILED
            _record_correction(core, self.job, self.why, now)


class StoppedUnheard(Event, frozen=True):
    """The job was released before it became known that somebody had stopped it."""

    job: Job
    verdict: Verdict

    def apply(self, core: Scheduler, now: float) -> None:
        attempt = self.job.attempt
        attempt.verdict, attempt.outcome = self.verdict, self.verdict.outcome
        _record_correction(core, self.job, self.verdict.reason, now)


def _record_correction(core: Scheduler, job: Job, why: str, now: float) -> None:
    if job.state is State.RELEASED and not job.attempt.leftover:  # a leftover's last report marks its command's end
        core.registry.record(job, Happening.REPORTED, f"{job.attempt.outcome}: {why}", now)
    else:
        core.registry.effects.append(Changed(job, urgent=True))


class LeftRunning(Event, frozen=True):
    """The command has ended, and processes live on that take `use` bytes. Its result is now final."""

    job: Job
    use: int
    names: str

    def apply(self, core: Scheduler, now: float) -> None:
        core.leave_behind(self.job, self.use, self.names, now)


class Vouched(Event, frozen=True):
    """A caller has presented evidence of how a job ended that the daemon could not see."""

    job: Job
    evidence: Evidence

    def apply(self, core: Scheduler, now: float) -> None:
        attempt = self.job.attempt
        attempt.evidence, attempt.ended_unseen = self.evidence, min(max(self.evidence.ended, attempt.started or 0), now)
        core.registry.effects.append(Changed(self.job, urgent=True))


class Gone(Event, frozen=True):
    """The job's tree is proved gone, or it never had one."""

    job: Job

    def apply(self, core: Scheduler, now: float) -> None:
        core.release(self.job, now)
