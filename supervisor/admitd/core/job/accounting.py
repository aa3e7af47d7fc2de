"""What an execution has used, over all its attempts."""

from statistics import fmean

from admitd.core.job.model import Happening, Job, Spent


def run_time(job: Job, now: float) -> float:
    """How long the latest attempt's command has run. Pauses do not count, nor does what it left running."""
    attempt = job.attempt
    end = attempt.ended or now
    if attempt.leftover:
        end = next((event.time for event in reversed(job.history) if event.what is Happening.REPORTED), end)
    return max(attempt.ran_for(end), 0)


def spent(job: Job, now: float) -> Spent:
    attempt, earlier = job.attempt, job.earlier
    end = attempt.ended or now
    held = 0 if attempt.started is None else max(end - attempt.started, 0)
    mean = fmean(attempt.trace) if any(attempt.trace) else attempt.peak
    return Spent(
        seconds=earlier.seconds + run_time(job, now),
        waited=earlier.waited + max((job.grant.time or attempt.started or end) - attempt.queued, 0),
        memory_seconds=earlier.memory_seconds + mean * held,
        peak=max(earlier.peak, attempt.peak),
        cpu=earlier.cpu + attempt.cpu,
        io_read=earlier.io_read + attempt.io_read,
        io_written=earlier.io_written + attempt.io_written,
    )
