"""Events about filesystems, and about what jobs have written there."""

from collections.abc import Mapping, Sequence

from admitd.core.effects import Changed
from admitd.core.events import Event
from admitd.core.job.model import DiskClaim, Job
from admitd.core.readings import Amount, Space
from admitd.core.scheduling import waits
from admitd.core.scheduling.scheduler import Scheduler


class SpaceRead(Event, frozen=True):
    """Without a `space`, the filesystem cannot be read. Requests that a new size rules out are refused."""

    device: int
    space: Space | None

    def apply(self, core: Scheduler, now: float) -> None:
        before = core.disk.spaces.get(self.device)
        if self.space is None:
            core.disk.lose(self.device)
            return
        core.disk.observe(self.device, self.space)
        if before is None or before.total != self.space.total:
            waits.refuse_impossible(core, [job for job in core.registry.jobs.values() if job.disks], now)


class Surveyed(Event, frozen=True):
    """What a claim's folders held at the job's start, which of them others also write, or that its path exists."""

    job: Job
    claim: DiskClaim
    folders: Mapping[str, tuple[int, int] | None] = {}
    shared: Sequence[str] = ()
    seen: bool = False

    def apply(self, core: Scheduler, now: float) -> None:
        claim, is_first_sight = self.claim, self.seen and not self.claim.seen
        claim.folders.update(self.folders)
        claim.shared, claim.seen = sorted({*claim.shared, *self.shared}), claim.seen or self.seen
        # A daemon that forgot the first sight of a path would hold its space for ever.
        core.registry.effects.append(Changed(self.job, urgent=is_first_sight))


class Written(Event, frozen=True):
    """How far a claim's own folders have grown. `freed` is the core's figure from when the measurement began."""

    job: Job
    claim: DiskClaim
    grown: Amount
    freed: Amount

    def apply(self, core: Scheduler, now: float) -> None:
        core.disk.credit(self.claim, self.grown, self.freed)
        core.registry.effects.append(Changed(self.job))
