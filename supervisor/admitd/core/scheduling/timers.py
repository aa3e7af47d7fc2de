"""When each job next needs a look."""

import heapq
from enum import StrEnum

from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Job, State
from admitd.core.policy import Policy


class Limit(StrEnum):
    DEADLINE = "deadline"
    MAX_WAIT = "max-wait"
    LAPSE = "lapse"
    TIMEOUT = "timeout"


def first_limit(job: Job, policy: Policy) -> tuple[float, Limit] | None:
    """The next moment at which something of the job's runs out."""
    request, grant, attempt, found = job.request, job.grant, job.attempt, []
    if job.state in FINAL or attempt.verdict or attempt.gone or attempt.leftover:
        return None
    if request.deadline is not None:
        found.append((job.created + request.deadline, Limit.DEADLINE))
    if job.state is State.WAITING and request.max_wait is not None and not job.retries:
        found.append((attempt.queued + request.max_wait, Limit.MAX_WAIT))
    if job.state is State.RESERVED and grant.time is not None and not (job.processless or grant.preparing):
        found.append((grant.time + policy.lapse, Limit.LAPSE))
    if job.state is State.ALLOCATED and request.timeout is not None and attempt.paused is None:
        found.append(((attempt.started or 0) + attempt.paused_for + request.timeout, Limit.TIMEOUT))
    return min(found, default=None)


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int]] = []
        self._due: dict[int, float] = {}

    def arm(self, job: Job, policy: Policy) -> None:
        if (limit := first_limit(job, policy)) is None:
            self._due.pop(job.id, None)
        elif self._due.get(job.id) != limit[0]:
            self._due[job.id] = limit[0]
            heapq.heappush(self._heap, (limit[0], job.id))
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((when, id) for id, when in self._due.items())

    def next(self) -> float | None:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now: float) -> int | None:
        when = self.next()
        if when is None or when > now:
            return None
        _, id = heapq.heappop(self._heap)
        del self._due[id]
        return id
