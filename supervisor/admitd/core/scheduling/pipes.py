"""Which jobs are joined by pipes. Such partners wait for each other's input and output, so they must run together."""

from admitd.core.job.model import Job

_End = tuple[int, str, bool]  # the owner, the pipe, and whether this is the end that writes


def _ends(job: Job) -> list[_End]:
    request, uid = job.request, job.owner.uid
    if job.detached or not (request.reads or request.writes):
        return []
    return [*((uid, pipe, False) for pipe in request.reads), *((uid, pipe, True) for pipe in request.writes)]


class Pipes:
    """Only the first job at each end counts, or all that `xargs -P` starts would become one family."""

    def __init__(self) -> None:
        self._jobs: dict[_End, Job] = {}

    def add(self, job: Job) -> None:
        for end in _ends(job):
            self._jobs.setdefault(end, job)

    def remove(self, job: Job) -> None:
        for end in _ends(job):
            if self._jobs.get(end) is job:
                del self._jobs[end]

    def partners(self, job: Job) -> list[Job]:
        if not (job.request.reads or job.request.writes):
            return []
        found, pending = {job.id: job}, [job]
        while pending:
            current = pending.pop()
            for uid, pipe, writes in _ends(current):
                other = self._jobs.get((uid, pipe, not writes))
                is_first = self._jobs.get((uid, pipe, writes), current) is current
                if is_first and other and other.id not in found and other.parent == job.parent:
                    found[other.id] = other
                    pending.append(other)
        return list(found.values())[1:]
