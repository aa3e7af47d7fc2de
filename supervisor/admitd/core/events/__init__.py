"""Everything that can happen to the core. `Core.handle` takes one, and calls its `apply`."""

from msgspec import Struct

from admitd.core.scheduling.scheduler import Scheduler


class Event(Struct, frozen=True):
    def apply(self, core: Scheduler, now: float) -> None:
        raise NotImplementedError
