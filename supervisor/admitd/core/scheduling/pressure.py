"""The pressure gate: hold new work back while the host already stalls."""

from collections.abc import Iterable, Mapping

from admitd.core.job.model import Blocker
from admitd.core.readings import PRESSURE_WINDOW, UnitStall
from admitd.core.resources.base import Shortfall

CLOSE_AT = {"cpu": 60.0, "memory": 10.0, "io": 20.0}
REOPEN_BELOW = {"cpu": 30.0, "memory": 2.0, "io": 5.0}
TRICKLE = 14.0  # under CPU or IO pressure the first in line goes within 15 s


class Gate:
    def __init__(self) -> None:
        self.levels: dict[str, float] = {}
        self.closed: set[str] = set()
        self.culprits: dict[str, tuple[int, float]] = {}
        self.openings = 0  # jobs that may start although the gate is closed, each in the place of one that ended
        self._excused: dict[str, float] = {}
        self._last_through = 0.0

    def update(self, levels: Mapping[str, float], units: Iterable[UnitStall], now: float) -> None:
        """A job held back by its own limit raises the host's figure too, and figures do not subtract.

        While such a job explains the host's level, the level that counts is the worst among the other jobs.
        """
        units = list(units)
        self.levels, self.culprits = dict(levels), {}
        self.closed &= levels.keys()
        for resource, level in levels.items():
            stalls = [(unit.levels.get(resource, 0.0), unit.id, resource in unit.limited) for unit in units]
            if any(limited and stall >= level / 2 for stall, _, limited in stalls):
                self._excused[resource] = now + 2 * PRESSURE_WINDOW
            if now < self._excused.get(resource, 0):
                stalls = [stall for stall in stalls if not stall[2]]
                level = min(level, max(stalls, default=(0.0,))[0])
            if stalls and (worst := max(stalls))[0] >= REOPEN_BELOW[resource]:
                self.culprits[resource] = worst[1], worst[0]
            if level < REOPEN_BELOW[resource]:
                self.closed.discard(resource)
            elif level >= CLOSE_AT[resource]:
                self.closed.add(resource)
        if not self.closed:
            self.openings = 0

    def make_way(self, working_per_core: float, waiting: int) -> None:
        """A job has ended behind the closed gate. One takes its place unless ours already crowd the cores.

        Two do while ours leave a core idle, or CPU pressure from elsewhere would hold a whole batch to single file.
        """
        if working_per_core <= 2:
            harmless = working_per_core < 1 and self.closed == {"cpu"}
            self.openings = min(self.openings + 1 + harmless, max(waiting, 1) + 1)

    def went_through(self, now: float) -> None:
        self.openings = max(self.openings - 1, 0)
        self._last_through = now

    def shortfalls(self, waiting_since: float, now: float, *, idle: bool) -> list[Shortfall]:
        """Memory pressure stops admission. CPU and IO pressure only slow it."""
        due = max(waiting_since, self._last_through) + TRICKLE
        trickles = idle or self.openings > 0 or now >= due
        found = []
        for resource in sorted(self.closed):
            if trickles and resource != "memory":
                continue
            level, reopen = self.levels[resource], REOPEN_BELOW[resource]
            message = f"the host stalls on {resource} {level:.0f}% of the time"
            if culprit := self.culprits.get(resource):
                message += f", and execution {culprit[0]} most ({culprit[1]:.0f}%)"
            remedy = f"it falls below {reopen:.0f}%"
            if resource != "memory":
                remedy += ", a running job ends, or 15s pass"
            blocker = Blocker("pressure", message, remedy, round(level), round(reopen))
            found.append(Shortfall(blocker, load=True, until=None if resource == "memory" else due))
        return found
