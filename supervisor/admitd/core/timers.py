"""When each job next needs a look."""

import heapq

from admitd.core.model import Job, State
from admitd.core.policy import Policy


def limits(job: Job, policy: Policy) -> list[tuple[float, str]]:
    """The moments at which something runs out, each with its name."""
    request, found = job.request, []
    if job.verdict or job.gone or job.leftover:
        return []
    if request.deadline is not None:
        found.append((job.created + request.deadline, "deadline"))
    if job.state is State.WAITING and request.max_wait is not None and not job.retries:
        found.append((job.queued + request.max_wait, "max_wait"))
    if job.state is State.RESERVED and job.granted is not None and not (job.processless or job.preparing):
        found.append((job.granted + policy.lapse, "lapse"))
    if job.state is State.ALLOCATED and request.timeout is not None and job.paused is None:
        found.append(((job.started or 0) + job.paused_for + request.timeout, "timeout"))
    return found


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int]] = []
        self._due: dict[int, float] = {}

    def set(self, id: int, when: float | None) -> None:
        if when is None:
            self._due.pop(id, None)
        elif self._due.get(id) != when:
            self._due[id] = when
            heapq.heappush(self._heap, (when, id))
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
