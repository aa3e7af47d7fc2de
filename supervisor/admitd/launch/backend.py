"""The one interface for putting jobs under limits."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

from admitd.core.errors import CannotEnforce, LaunchFailed
from admitd.core.job.causes import OomCounts
from admitd.core.job.model import Job, Placement
from admitd.core.job.request import Request
from admitd.protocol.backends import CAPABILITIES, Capabilities

_CONTROLLERS = {"cpus": "cpu", "tasks": "pids", "io_read": "io", "io_write": "io", "io_weight": "io"}


def execution_of(unit: str) -> int:
    return int(unit.split("-")[1].partition(".")[0])


class KeeperFiles(NamedTuple):
    spec: str
    output: str


class HostFailure(LaunchFailed):
    """It failed for a reason that is none of the caller's making."""


class ManagerBusy(HostFailure):
    """The service manager starts nothing for now."""


class Backend(Protocol):
    """The defaults are those of a backend that has no cgroups and no units."""

    name: str
    controllers: frozenset[str] = frozenset()
    jobs_cgroup: str | None = None

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES[self.name]

    @property
    @abstractmethod
    def launcher(self) -> int:
        """The process whose namespaces a detached job gets."""

    def check(self, request: Request, *, detached: bool) -> None:
        for field, controller in _CONTROLLERS.items():
            if getattr(request, field) and controller not in self.controllers:
                option = "--" + field.replace("_", "-")
                raise CannotEnforce(f"{option} cannot be enforced here: {self.lack(controller)}, or leave {option} out")

    @abstractmethod
    def lack(self, controller: str) -> str:
        """Why jobs do not get a controller, and the fix."""

    def detached_caveats(self) -> list[str]:
        """What the caller of a detached job should be told beforehand."""
        return []

    @abstractmethod
    def track(self, job: Job) -> None:
        """Called at each of a job's events, so that what its start needs can be made ready."""

    def expect_a_start(self) -> None:
        """A caller has connected, and most callers are about to run something."""
        return

    async def enclose(self, job: Job, pids: list[int]) -> Placement:
        """Put running processes, the holder first, under the job's limits."""
        return Placement()

    @abstractmethod
    async def start_keeper(self, job: Job, orders: str, files: KeeperFiles) -> asyncio.Future[None] | None:
        """Start a detached job's keeper. If its end can be seen from here, the future tells of it until cancelled."""

    async def place_keeper(self, job: Job, pid: int) -> Placement:
        """Where that keeper turned out to be."""
        return Placement()

    async def relimit(self, job: Job) -> bool:
        """Move the kernel's limit to `job.grant.reserved`. False if that is not in force."""
        return False

    @abstractmethod
    async def set_backstop(self, size: int) -> None:
        """Limit all elastic jobs together."""

    def oom_counts(self) -> OomCounts:
        """The kernel's counters over all jobs."""
        return OomCounts()

    async def was_oom_killed(self, job: Job) -> bool | None:
        """For a job whose tree is gone; None if the manager keeps no such record. Its unit is then forgotten."""
        return False

    def on_stop(self, handler: Callable[[str], None]) -> None:
        """`handler` gets each scope that the service manager is told to stop, as by `systemctl stop`."""
        return

    def recall_stops(self, scopes: list[str]) -> None:
        """That handler is also to get those of these scopes that were stopped before this daemon started."""
        return

    async def hear_stops(self) -> None:
        """Returns when that handler has had every stop that the manager has begun."""
        return

    def highest_id(self) -> int:
        """Of the executions that have a scope. A crash can come between a scope's start and its job's first commit."""
        return 0

    async def units(self) -> list[tuple[str, str]]:
        """This ledger's units, each with its state."""
        return []

    @abstractmethod
    async def forget_unit(self, unit: str) -> None:
        """Unload a unit that has failed, or that holds no process."""

    @abstractmethod
    def close(self) -> None: ...
