"""Events about the host and the operator."""

from collections.abc import Mapping, Sequence

from admitd.core.events import Event
from admitd.core.history import History
from admitd.core.policy import Policy
from admitd.core.readings import UnitStall, Usage
from admitd.core.scheduling import waits
from admitd.core.scheduling.scheduler import Scheduler


class HostRead(Event, frozen=True):
    """The host's available memory alone. What fits without knowing the jobs' use is admitted."""

    available: int

    def apply(self, core: Scheduler, now: float) -> None:
        totals = core.memory.totals
        totals.available, totals.stale = self.available, True
        core.admission.run(now)
        totals.stale = False


class Sampled(Event, frozen=True):
    """The use of every running job, by id. Only now is a job paused or evicted, or a request given up on."""

    samples: Mapping[int, Usage]
    available: int

    def apply(self, core: Scheduler, now: float) -> None:
        core.memory.totals.available = self.available
        core.guard.observe(core.builds.observe(self.samples, now), now)
        core.breaker.tick(now)
        while waits.give_up(core, core.admission.run(now), now) or waits.expire(core, now):
            pass


class ResidueMeasured(Event, frozen=True):
    """The memory that ended jobs have left behind, such as files on tmpfs."""

    size: int

    def apply(self, core: Scheduler, now: float) -> None:
        core.memory.totals.residue = self.size


class PressureRead(Event, frozen=True):
    levels: Mapping[str, float]
    units: Sequence[UnitStall] = ()

    def apply(self, core: Scheduler, now: float) -> None:
        core.admission.gate.update(self.levels, self.units, now)


class Configured(Event, frozen=True):
    """Requests that can never fit under this policy are refused."""

    policy: Policy

    def apply(self, core: Scheduler, now: float) -> None:
        core.registry.policy = core.memory.totals.policy = self.policy
        core.memory.estimator.reconsider()
        waits.refuse_impossible(core, core.registry.jobs.values(), now)


class Draining(Event, frozen=True):
    on: bool

    def apply(self, core: Scheduler, now: float) -> None:
        core.registry.draining = self.on


class Remembered(Event, frozen=True):
    """Histories from the ledger, least recently learned first. None stands for one that has expired."""

    histories: Mapping[int, History | None]

    def apply(self, core: Scheduler, now: float) -> None:
        for key, history in self.histories.items():
            core.memory.estimator.forget(key)
            if history:
                core.memory.estimator.histories[key] = history
