"""When to sample the running jobs: often while memory moves or room is short, and seldom while nothing happens.

The host's total is cheap to read and tells whether anything has grown, so sleeping jobs are hardly ever visited.
"""

from collections.abc import Callable
from typing import NamedTuple

from admitd.core.elastic.tuning import TUNING
from admitd.core.quantities import MIB


class Pace(NamedTuple):
    """The pace that the state of the core calls for."""

    room: int
    cores: int
    growing: bool  # an elastic job has not settled
    paused: bool
    waiting: bool
    fixed: bool  # a job has a limit of its own, which it may be near however much room there is
    started: bool  # a job has started lately
    grew: bool  # one has grown lately
    slack: int | None  # how much a build that is near its room may grow before it could have to hold a branch

    @property
    def burst(self) -> int:
        """What the host's cores can allocate in a second."""
        return TUNING.burst * self.cores

    @property
    def alert(self) -> bool:
        """A job that has just started may be over soon. Growth is urgent only if it could soon reach a limit."""
        return self.started or (self.grew and (self.fixed or self.room < self.burst * TUNING.alert_for))

    @property
    def tick(self) -> float:
        """The time until the host's total should next be read."""
        if self.alert or self.paused or self.slack is not None:
            return TUNING.fastest
        to_the_line = self.room / self.burst if self.growing else TUNING.calm_tick
        return min(max(to_the_line, TUNING.fastest), TUNING.calm_tick)

    def after(self, seconds: float, use_at: Callable[[float], int]) -> "Pace":
        """The pace that samples would have led to in this time, in which `use_at` gives the jobs' use."""
        grown = use_at(seconds) - use_at(max(seconds - TUNING.alert_for, 0))
        is_soon = seconds < TUNING.alert_for
        return self._replace(started=self.started and is_soon, grew=grown > TUNING.stir or (self.grew and is_soon))

    def is_due(self, age: float, cost: float, change: int) -> bool:
        """Whether to sample, given the last sample's age and cost, and the change in the host's total since."""
        if age < 2 * cost:
            return False
        if age >= (max(0.25, 50 * cost) if self.waiting or self.paused else max(1, 400 * cost)):
            return True
        step = 32 * MIB if self.fixed else max(self.room // 64, 32 * MIB)
        step = step if self.slack is None else min(self.slack // 2, 32 * MIB)
        may_resume = self.paused and (self.alert or self.slack is not None or abs(change) > TUNING.stir)
        if may_resume or change > min(max(self.room // 4, TUNING.stir), step):
            return True
        if self.alert:
            return age >= (10 if abs(change) > TUNING.stir else 30) * cost
        return (self.slack is not None or abs(change) > TUNING.stir) and age >= 50 * cost
