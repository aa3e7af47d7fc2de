"""Feeds the pressure gate with the host's PSI and, while that is up, with each unit's."""

from collections import defaultdict

from admitd.core.model import Job
from admitd.core.pressure import REOPEN_BELOW, WINDOW, UnitStall, Window
from admitd.daemon.engine import Engine
from admitd.host import cgroups, psi

EVERY = 0.5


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
        books, now = self._engine.books, self._engine.now()
        if now < self._due:
            return
        self._due = now + EVERY + len(books.running) / 500
        self.levels = {name: self._host[name].level(now, *stall) for name, stall in psi.of_host().items()}
        levels = self.levels if books.policy.pressure else {}
        raised = [name for name, level in levels.items() if level >= REOPEN_BELOW[name]]
        jobs = {job.cgroup: job for job in (books.running | books.leftovers).values() if job.cgroup} if raised else {}
        self._units = {cgroup: self._units.get(cgroup) or _Unit() for cgroup in jobs}
        units = [self._read(job, cgroup, raised, now) for cgroup, job in jobs.items()]
        self._engine.scheduler.admission.gate.update(levels, units, now)

    def _read(self, job: Job, cgroup: str, resources: list[str], now: float) -> UnitStall:
        unit, request = self._units[cgroup], job.request
        levels = {
            name: unit.windows[name].level(now, *stall) for name, stall in psi.of_cgroup(cgroup, resources).items()
        }
        if not job.elastic and (hits := cgroups.counter(cgroup, "memory.events", b"max") or 0) != unit.limit_hits:
            unit.limit_hits, unit.at_limit_until = hits, now + 2 * WINDOW
        limited = {"cpu"} if request.cpus else set()
        if request.io_read or request.io_write:
            limited |= {"io", "memory"}  # reclaim waits for the throttled writes
        if now < unit.at_limit_until:
            limited |= {"io", "memory"}  # it reads back what was reclaimed
        return UnitStall(job.id, levels, frozenset(limited))
