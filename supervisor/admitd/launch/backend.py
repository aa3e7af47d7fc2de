"""The one interface for putting jobs under limits, and the backend for hosts without a service manager."""

import asyncio
import os
from typing import NamedTuple

from admitd.core.errors import CannotEnforce, LaunchFailed
from admitd.core.job.causes import OomCounts
from admitd.core.job.model import Job, Placement
from admitd.core.job.request import Request
from admitd.launch.forkers import Forkers

_CONTROLLERS = {"cpus": "cpu", "tasks": "pids", "io_read": "io", "io_write": "io", "io_weight": "io"}


class KeeperFiles(NamedTuple):
    spec: str
    output: str


class HostFailure(LaunchFailed):
    """It failed for a reason that is none of the caller's making."""


class ManagerBusy(HostFailure):
    """The service manager starts nothing for now."""


class Backend:
    """The process backend: a subreaper keeps each tree together, and memory is enforced by sampling."""

    name = "process"
    controllers: frozenset[str] = frozenset()
    jobs_cgroup: str | None = None

    def __init__(self) -> None:
        self._forkers = Forkers()

    @property
    def launcher(self) -> int:
        """The process whose namespaces a detached job gets."""
        return self._forkers.manager.pid if self._forkers.manager else os.getpid()

    def check(self, request: Request, *, detached: bool) -> None:
        for field, controller in _CONTROLLERS.items():
            if getattr(request, field) and controller not in self.controllers:
                option = "--" + field.replace("_", "-")
                raise CannotEnforce(f"{option} cannot be enforced here: {self.lack(controller)}, or leave {option} out")

    def lack(self, controller: str) -> str:
        """Why jobs do not get a controller, and the fix."""
        return f"the process backend has no {controller} controller. Run admitd under systemd with admitd[systemd]"

    def detached_caveats(self) -> list[str]:
        """What the caller of a detached job should be told beforehand."""
        return []

    def track(self, job: Job) -> None:
        """Called at each of a job's events, so that what its start needs can be made ready."""
        if job.detached:
            self._forkers.track(job)

    async def enclose(self, job: Job, pids: list[int]) -> Placement:
        """Put running processes, the holder first, under the job's limits."""
        return Placement()

    async def start_keeper(self, job: Job, orders: str, files: KeeperFiles) -> asyncio.Future[None] | None:
        """Start a detached job's keeper. If its end can be seen from here, the future tells of it until cancelled."""
        try:
            return self._forkers.fork(job, orders, *files)
        except OSError as error:
            raise HostFailure(f"could not start the job's keeper: {error}", job.id) from None

    async def place_keeper(self, job: Job, pid: int) -> Placement:
        """Where that keeper turned out to be."""
        return Placement()

    async def relimit(self, job: Job) -> bool:
        """Move the kernel's limit to `job.grant.reserved`. False if that is not in force."""
        return False

    async def set_backstop(self, size: int) -> None:
        """Limit all elastic jobs together."""

    def oom_counts(self) -> OomCounts:
        """The kernel's counters over all jobs."""
        return OomCounts()

    async def was_oom_killed(self, job: Job) -> bool | None:
        """For a job whose tree is gone; None if the manager keeps no such record. Its unit is then forgotten."""
        return False

    async def was_stopped(self, job: Job) -> bool:
        """Whether the service manager was told to stop the job's scope, as by `systemctl stop`."""
        return False

    async def units(self) -> list[tuple[str, str]]:
        """This ledger's units, each with its state."""
        return []

    async def forget_unit(self, unit: str) -> None:
        """Unload a unit that has failed, or that holds no process."""

    def close(self) -> None:
        self._forkers.close()
