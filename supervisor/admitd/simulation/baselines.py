"""What a simulated pass is compared with."""

import heapq
from collections import deque

from admitd.core.quantities import MIB
from admitd.simulation.trace import Task


def lower_bound(tasks: list[Task], pool: int, cores: int | None) -> float:
    """No schedule beats the longest job, a pool that is always full, or cores that are always busy."""
    cpu = sum(task.seconds * (1 if task.cores is None else task.cores) for task in tasks) / cores if cores else 0
    return max(max(task.arrives + task.seconds for task in tasks), sum(task.area for task in tasks) / pool, cpu)


def first_fit(tasks: list[Task], pool: int, cores: int | None) -> float | None:
    """The time if each job reserves its declared size, and the oldest that fits starts. None unless all declare one."""
    if any(task.declared_mib is None or task.declared_mib * MIB > pool for task in tasks):
        return None
    arrivals = deque(enumerate(sorted(tasks, key=lambda task: task.arrives)))
    waiting: dict[int, deque[tuple[int, Task]]] = {}  # by size
    running: list[tuple[float, int, float]] = []  # the work at which each ends, its size and its cores
    now = work = demand = 0.0  # `work` is the time that a job which ran from the start would have got
    while arrivals or running or waiting:
        while arrivals and arrivals[0][1].arrives <= now:
            waiting.setdefault(int((arrivals[0][1].declared_mib or 0) * MIB), deque()).append(arrivals.popleft())
        while fitting := [size for size in waiting if size <= pool]:
            size = min(fitting, key=lambda size: waiting[size][0][0])
            _, task = waiting[size].popleft()
            if not waiting[size]:
                del waiting[size]
            heapq.heappush(running, (work + task.seconds, size, used := 1 if task.cores is None else task.cores))
            pool, demand = pool - size, demand + used
        speed = min(cores / demand, 1) if cores and demand > 1e-6 else 1
        if arrivals and (not running or arrivals[0][1].arrives < now + (running[0][0] - work) / speed):
            now, work = arrivals[0][1].arrives, work + (arrivals[0][1].arrives - now) * speed
        else:
            end, size, used = heapq.heappop(running)
            now, work, pool, demand = now + (end - work) / speed, end, pool + size, demand - used
    return now
