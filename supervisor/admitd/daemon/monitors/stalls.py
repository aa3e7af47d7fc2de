"""Feeds the pressure gate with the host's PSI and, while that is up, with each unit's."""

from collections import defaultdict, deque

from admitd.core.events.host import PressureRead
from admitd.core.job.model import Job
from admitd.core.readings import PRESSURE_WINDOW, UnitStall
from admitd.daemon.engine import Engine
from admitd.host import cgroups, psi

EVERY = 0.5


class Window:
    """The share of the last seconds that was spent stalled, from PSI's `total=`."""

    def __init__(self) -> None:
        self._points: deque[tuple[float, int]] = deque()

    def level(self, now: float, total: int, avg10: float) -> float:
        """In percent. Until there are two readings far enough apart, the kernel's slower average stands in."""
        points = self._points
        points.append((now, total))
        while now - points[0][0] > 3 * PRESSURE_WINDOW or (len(points) > 2 and now - points[1][0] >= PRESSURE_WINDOW):
            points.popleft()
        then, before = points[0]
        return min((total - before) / (now - then) / 1e4, 100.0) if now - then >= 1 else avg10


class _Unit:
    def __init__(self) -> None:
        self.windows: defaultdict[str, Window] = defaultdict(Window)
        self.limit_hits = 0
        self.at_limit_until = 0.0


class Stalls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._host: defaultdict[str, Window] = defaultdict(Window)
        self._units: dict[str, _Unit] = {}
        self._due = 0.0
        self.levels: dict[str, float] = {}
        engine.before_admitting.append(self.refresh)

    def refresh(self) -> None:
        core, now = self._engine.core, self._engine.now()
        if now < self._due:
            return
        self._due = now + EVERY + len(core.running) / 500
        self.levels = {name: self._host[name].level(now, *stall) for name, stall in psi.of_host().items()}
        levels = self.levels if core.policy.pressure else {}
        raised = [name for name, level in levels.items() if core.is_raised(name, level)]
        holding = (*core.running.values(), *core.leftovers.values()) if raised else ()
        jobs = {job.attempt.cgroup: job for job in holding if job.attempt.cgroup}
        self._units = {cgroup: self._units.get(cgroup) or _Unit() for cgroup in jobs}
        units = [self._read(job, cgroup, raised, now) for cgroup, job in jobs.items()]
        self._engine.send(PressureRead(levels, units))

    def _read(self, job: Job, cgroup: str, resources: list[str], now: float) -> UnitStall:
        unit, request = self._units[cgroup], job.request
        levels = {
            name: unit.windows[name].level(now, *stall) for name, stall in psi.of_cgroup(cgroup, resources).items()
        }
        if not job.elastic and (hits := cgroups.counter(cgroup, "memory.events", b"max") or 0) != unit.limit_hits:
            unit.limit_hits, unit.at_limit_until = hits, now + 2 * PRESSURE_WINDOW
        limited = {"cpu"} if request.cpus else set()
        if request.io_read or request.io_write:
            limited |= {"io", "memory"}  # reclaim waits for the throttled writes
        if now < unit.at_limit_until:
            limited |= {"io", "memory"}  # it reads back what was reclaimed
        return UnitStall(job.id, levels, frozenset(limited))
