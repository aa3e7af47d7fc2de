"""What an execution has used, over all its attempts."""

from admitd.core.job.model import Happening, Job, Spent


def _command_end(job: Job, now: float) -> float:
    end = job.attempt.ended or now
    if job.attempt.leftover:
        return next((event.time for event in reversed(job.history) if event.what is Happening.REPORTED), end)
    return end


def run_time(job: Job, now: float) -> float:
    """How long the latest attempt's command has run. Pauses do not count, nor does what it left running."""
    return max(job.attempt.ran_for(_command_end(job, now)), 0)


def stretches(job: Job, now: float) -> list[tuple[float, float, int]]:
    """The latest attempt's memory over time, each as its start, its end and a size."""
    attempt = job.attempt
    if (start := attempt.started) is None:
        return []
    end, points = max(_command_end(job, now), start), attempt.trace if any(attempt.trace) else [attempt.peak]
    step = (end - start) / len(points)
    found = [(start + index * step, start + (index + 1) * step, size) for index, size in enumerate(points)]
    if attempt.leftover:  # its reservation follows its use
        found.append((end, max(attempt.ended or now, end), job.grant.reserved))
    return found


def spent(job: Job, now: float) -> Spent:
    attempt, earlier = job.attempt, job.earlier
    granted = job.grant.time or attempt.started or attempt.ended or now
    return Spent(
        seconds=earlier.seconds + run_time(job, now),
        waited=earlier.waited + max(granted - attempt.queued, 0),
        memory_seconds=earlier.memory_seconds + sum((end - start) * size for start, end, size in stretches(job, now)),
        peak=max(earlier.peak, attempt.peak),
        cpu=earlier.cpu + attempt.cpu,
        io_read=earlier.io_read + attempt.io_read,
        io_written=earlier.io_written + attempt.io_written,
    )
