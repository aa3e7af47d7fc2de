"""The figures that the rules work with, resolved from the config and the host."""

from typing import NamedTuple

from msgspec import Struct

from admitd.core.quantities import GIB, MIB


class Stock(NamedTuple):
    """One counted resource. With `items`, a job is told in `variable` which of them it has."""

    total: int
    items: tuple[str, ...] = ()
    variable: str | None = None


class Policy(Struct, frozen=True, kw_only=True):
    pool: int
    headroom: int
    default: int
    max_running: int
    cores: int
    pressure: bool = True
    lapse: float = 60  # an unbound reservation's life
    passing: float = 30  # how long the first in line may be passed freely
    idle_wait: float = 60  # how long a fixed foreground job waits for memory that no job of ours holds
    pause: float = 60  # the least time for which a pause may last, and for which a job may be idle or late
    cooldown: float = 120
    probes: frozenset[str] = frozenset()
    disk_floor: int | None = None
    inode_floor: int | None = None
    workspace_burst: int = 16
    workspace_rate: float = 1
    resources: dict[str, Stock] = {}
    quotas: dict[str, int] = {}  # the memory that each "user" and each "tenant" may hold

    def most_for(self, tenant: str | None) -> int:
        """The most memory that one job could ever hold."""
        if not self.quotas:
            return self.pool
        return min(self.quotas.get("user", self.pool), self.quotas.get("tenant", self.pool) if tenant else self.pool)

    @property
    def tolerance(self) -> int:
        """How far elastic jobs may overshoot the pool between two samples before one is evicted."""
        return self.pool // 20

    @property
    def floor(self) -> int:
        """Available memory below which the host itself is in danger."""
        return min(self.headroom // 2, 256 * MIB)

    @property
    def short_lane(self) -> int:
        """The room, out of the headroom, for short commands that would otherwise wait."""
        return max(min(self.headroom // 2, self.pool // 16), 64 * MIB)

    @property
    def backstop_margin(self) -> int:
        """Keeps the kernel's limit on elastic jobs beyond the guard's line, so that the guard acts first."""
        return self.tolerance + max(self.floor, self.short_lane)


def default_headroom(total: int) -> int:
    return min(4 * GIB, total // 8)


def default_slots(cores: int) -> int:
    return 64 * cores


def default_guess(pool: int) -> int:
    return min(2 * GIB, pool // 16)
