"""A simulated job: where it is in its trace, and when it will reach a given size."""

from admitd.core.job.model import Job
from admitd.core.quantities import MIB
from admitd.simulation.trace import Task

NEVER = float("inf")


class Process:
    def __init__(self, task: Task, job: Job) -> None:
        self.task, self.job = task, job
        self.cores = 1.0 if task.cores is None else task.cores
        self.done = 0.0  # how many of its seconds it has run
        self.paused = False
        self._points = [0, *(int(point * MIB) for point in task.memory_mib)]
        self._step = max(task.seconds, 1e-6) / len(task.memory_mib)

    @property
    def left(self) -> float:
        return self.task.seconds - self.done

    def use(self, later: float = 0) -> int:
        place, points = (self.done + later) / self._step, self._points
        if (index := int(place)) >= len(points) - 1:
            return points[-1]
        return int(points[index] + (points[index + 1] - points[index]) * (place - index))

    def time_to(self, size: int) -> float:
        """Its own seconds until it first uses this much."""
        points = self._points
        if self.use() >= size:
            return 0
        for index in range(int(self.done / self._step) + 1, len(points)):
            if points[index] >= size > points[index - 1]:
                share = (size - points[index - 1]) / (points[index] - points[index - 1])
                return max((index - 1 + share) * self._step - self.done, 0)
        return NEVER

    def time_to_summit(self) -> float:
        """Until a peak that is higher than any seen so far, and that a later sample would miss."""
        points, seen = self._points, self.job.attempt.peak * 1.01
        for index in range(int(self.done / self._step + 1e-6) + 1, len(points) - 1):
            if seen < points[index] > points[index + 1]:
                return index * self._step - self.done
        return NEVER
