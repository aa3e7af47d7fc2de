"""The systemd backend: a transient scope for each attached or bound job, and a service for each detached one."""

import asyncio
import glob
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from admitd import keeper
from admitd.core.errors import BadHolder, CannotEnforce, InvalidRequest, LaunchFailed
from admitd.core.job.causes import OomCounts
from admitd.core.job.model import Job, Placement, State
from admitd.core.job.request import Request
from admitd.core.quantities import MIB
from admitd.host import cgroups, disks, processes
from admitd.host.files import try_read
from admitd.launch import detect, past_stops, properties
from admitd.launch.backend import Backend, HostFailure, KeeperFiles, ManagerBusy, execution_of
from admitd.launch.manager import Manager, ManagerError
from admitd.launch.properties import Properties

SLICE = "admit.slice"
ELASTIC_SLICE = "admit-elastic.slice"
SMALLEST_SERVICE = 16 * MIB
_EXPORTS = "/run/systemd/units"  # what the system manager tells journald about each unit
# The manager is out of reach, or is stopping the slice or the host. An error without a name is a lost connection.
_PASSING = ("", "Disconnected", "NoReply", "ServiceUnknown", "ShuttingDown", "Timeout", "TransactionIsDestructive")
_SWEEP_EVERY = 10.0
_MOVES_STAY_QUICK = 0.008  # a grace period is two ticks or more


class SystemdBackend(Backend):
    name = "systemd"

    def __init__(self, manager: Manager, tag: str, cgroup: str, pid: int) -> None:
        self._manager = manager
        self._tag = tag  # keeps the units of two ledgers under one manager apart
        self._cgroup = cgroup.rstrip("/")
        self._pid = pid
        self._scopes_take_oom_policy = True  # until an early systemd 252 says otherwise
        self._swept = self._moved = 0.0
        self._prepared: set[int] = set()  # executions that were given their scope while they waited
        self._recalling: asyncio.Task[None] | None = None
        self._backstop = 0
        self._slice_counts = self._oom_counts = OomCounts()
        self._backstop_lock = asyncio.Lock()
        self.controllers = cgroups.controllers(self._cgroup)
        self.jobs_cgroup = f"{self._cgroup}/{SLICE}"

    @classmethod
    async def open(cls, address: str, tag: str) -> Self:
        manager = Manager(address)
        try:
            backend = cls(manager, tag, *await manager.call("describe"))
            await manager.call("start", SLICE)  # so that a limit on it is seen as the host's capacity
        except BaseException:
            manager.close()
            raise
        return backend

    @property
    def launcher(self) -> int:
        return self._pid

    def check(self, request: Request, *, detached: bool) -> None:
        super().check(request, detached=detached)
        if detached and 0 < (request.memory or 0) < SMALLEST_SERVICE:
            raise InvalidRequest("memory: a detached job shares its limit with its keeper; ask for 16M or more")

    def lack(self, controller: str) -> str:
        if self._pid == 1:
            return f"the host's cgroup v2 hierarchy has no {controller} controller. See `admit doctor`"
        return (
            f"your user manager is not delegated the {controller} controller. As root, run `systemctl edit "
            "user@.service`, add [Service] Delegate=cpu io memory pids, and log in again; or use the system daemon"
        )

    def detached_caveats(self) -> list[str]:
        if self._pid == 1 or detect.lingers():
            return []
        return ["this job outlives a logout only where nohup would; `loginctl enable-linger` makes sure of it"]

    def unit_name(self, job: Job) -> str:
        attempt = f".{job.attempt.number}" if job.attempt.number > 1 else ""
        return f"admit-{job.id}{attempt}-{self._tag}.{'service' if job.detached else 'scope'}"

    def track(self, job: Job) -> None:
        is_in_scope = job.state is State.ALLOCATED and not (job.detached or job.attempt.leftover)
        (self._manager.watched.add if is_in_scope else self._manager.watched.discard)(job.id)
        if job.state not in (State.WAITING, State.RESERVED):
            self._prepared.discard(job.id)
        elif job.state is State.RESERVED and job.request.command and job.id not in self._prepared:
            self.expect_a_start()

    def expect_a_start(self) -> None:
        if time.monotonic() - self._moved > _MOVES_STAY_QUICK:
            self._moved = time.monotonic()
            asyncio.get_running_loop().run_in_executor(None, cgroups.prepare_for_a_move)

    async def enclose(self, job: Job, pids: list[int]) -> Placement:
        unit, failure = self.unit_name(job), None
        if job.id in self._prepared and (placement := self._placement(job, pids[0])):
            return placement  # it was put there while it waited
        if job.state is State.WAITING:
            self._prepared.add(job.id)
        for _ in range(2):
            try:
                await self._start_scope(job, unit, pids)
            except ManagerError as error:
                failure = error  # it may have worked all the same, or in an earlier call
            if placement := self._placement(job, pids[0]):
                return placement
            await self.forget_unit(unit)
            if not (failure and failure.name == "UnitExists"):  # as when it was made for a child that has since died
                break
        if any(map(processes.is_ending, pids)):
            raise BadHolder(f"pid {pids[0]}, or a descendant, ended while it was being bound", job.id)
        raise self._failure(job, failure or ManagerError(f"pid {pids[0]} did not arrive in it"))

    async def start_keeper(self, job: Job, orders: str, files: KeeperFiles) -> None:
        settings: Properties = [
            ("Type", "exec"),
            ("StandardInputFile", files.spec),
            ("StandardOutputFile", files.output),
            ("StandardError", "journal"),
            ("SyslogIdentifier", "admit"),
            ("SyslogLevelPrefix", False),
            ("LogExtraFields", [b"ADMIT_ID=%d" % job.id]),
            # With `continue`, nothing records a kill that takes the keeper too. But a launcher outlives its branches.
            ("OOMPolicy", "continue" if job.request.launcher else "stop"),
            ("WorkingDirectory", "/"),
        ]
        if self._pid != 1:  # a user manager's services would score 100 above it, and none can score below it
            settings.append(("OOMScoreAdjust", int(try_read(f"/proc/{self._pid}/oom_score_adj") or 0)))
        if time.monotonic() - self._swept > _SWEEP_EVERY:
            self._sweep_log_fields()
        command = keeper.command("detached", orders)
        try:
            settings += properties.execute_as(job.owner, command) if self._pid == 1 else properties.execute(command)
        except OSError as error:
            raise HostFailure(f"could not start the job's keeper: {error}", job.id) from None
        try:
            await self._start_service(self.unit_name(job), self._common(job) + settings)
        except ManagerError as error:
            if error.name == "JobFailed":
                await self.forget_unit(self.unit_name(job))
            raise self._failure(job, error) from None

    async def place_keeper(self, job: Job, pid: int) -> Placement:
        if placement := self._placement(job, pid):
            return placement
        raise BadHolder(f"pid {pid} is not in {self.unit_name(job)}", job.id)

    async def relimit(self, job: Job) -> bool:
        size, cgroup = job.grant.reserved, job.attempt.cgroup
        with suppress(ManagerError):
            if job.attempt.leftover:
                lifted = [(name, properties.INFINITY) for name in ("MemoryMax", "MemorySwapMax")]
                await self._manager.call("set_properties", job.attempt.unit, lifted)
                return True
            await self._manager.call("set_properties", job.attempt.unit, [("MemoryMax", size)])
            # The manager writes the file just after it has answered.
            for _ in range(50):
                if size != job.grant.reserved or not cgroup or properties.memory_is_limited(cgroup, size):
                    return True
                await asyncio.sleep(0.01)
        return False

    async def set_backstop(self, size: int) -> None:
        """Each change costs a call and a file in /run, and the guard's margin is wider than the steps left out."""
        if "memory" in self.controllers:
            async with self._backstop_lock:
                if not self._backstop - size // 50 <= size <= self._backstop:
                    size += size // 100
                    with suppress(ManagerError):
                        await self._manager.call("set_properties", ELASTIC_SLICE, [("MemoryMax", size)])
                        self._backstop = size

    def oom_counts(self) -> OomCounts:
        """The slice counts each limit that was reached at or below it. Those of fixed jobs are what remains."""
        top = f"{self._cgroup}/{SLICE}"
        while "memory" in self.controllers and (whole := cgroups.oom_counts(top) or OomCounts()) != self._slice_counts:
            at_top = (cgroups.oom_counts(top, "memory.events.local") or OomCounts()).at_own_limit
            at_backstop = (cgroups.oom_counts(f"{top}/{ELASTIC_SLICE}") or OomCounts()).at_own_limit
            self._slice_counts = whole
            self._oom_counts = OomCounts(whole.kills, whole.at_own_limit - at_top - at_backstop, at_backstop)
        return self._oom_counts

    async def was_oom_killed(self, job: Job) -> bool | None:
        """The cgroup vanishes with the unit, but a unit that failed keeps its Result until it is reset."""
        if not job.attempt.unit:
            return False
        result = ""
        with suppress(ManagerError):
            for _ in range(500):
                state, result = await self._manager.call("unit_result", job.attempt.unit)
                if state in ("inactive", "failed"):
                    break
                await asyncio.sleep(0.01)
            await self.forget_unit(job.attempt.unit)
        return result == "oom-kill" if job.detached or self._scopes_take_oom_policy else None

    def on_stop(self, handler: Callable[[str], None]) -> None:
        self._manager.on_stop = lambda scope: handler(scope) if scope.endswith(f"-{self._tag}.scope") else None

    def recall_stops(self, scopes: list[str]) -> None:
        async def recall() -> None:
            for scope in await asyncio.to_thread(past_stops.stopped, self._pid, scopes):
                self._manager.on_stop(scope)

        self._recalling = asyncio.create_task(recall()) if scopes else None

    async def hear_stops(self) -> None:
        if self._recalling:
            await asyncio.shield(self._recalling)
        with suppress(ManagerError):
            await self._manager.call("catch_up")

    def highest_id(self) -> int:
        folder, scopes = cgroups.directory(f"{self._cgroup}/{SLICE}"), f"admit-*-{self._tag}.scope"
        names = (name for each in (folder, f"{folder}/{ELASTIC_SLICE}") for name in glob.glob(scopes, root_dir=each))
        return max(map(execution_of, names), default=0)

    async def units(self) -> list[tuple[str, str]]:
        with suppress(ManagerError):
            return [tuple(unit) for unit in await self._manager.call("list_units", f"admit-*-{self._tag}.*", 1000)]
        return []

    async def forget_unit(self, unit: str) -> None:
        # A scope whose process died on the way in was never populated, so the manager waits for its end for ever.
        with suppress(ManagerError, OSError):
            cgroup = unit.endswith(".scope") and await self._manager.call("scope_cgroup", unit)
            if cgroup and not cgroups.populated(cgroup):
                await self._manager.call("stop", unit)
        with suppress(ManagerError):
            await self._manager.call("reset_failed", unit)

    def close(self) -> None:
        self._manager.close()
        self._sweep_log_fields()

    def _sweep_log_fields(self) -> None:
        """The manager leaves a file in /run for each unit that had LogExtraFields. journald may yet read a new one."""
        self._swept = time.monotonic()
        for path in glob.glob(f"{_EXPORTS}/log-extra-fields:admit-*-{self._tag}.service") if self._pid == 1 else ():
            with suppress(OSError):
                ended = not os.path.lexists(f"{_EXPORTS}/invocation:{path.partition(':')[2]}")
                if ended and time.time() - os.stat(path).st_mtime > _SWEEP_EVERY:
                    os.unlink(path)

    def _common(self, job: Job) -> Properties:
        """Every user can read a unit's properties, so they hold nothing that the caller wrote."""
        place = ELASTIC_SLICE if job.elastic else SLICE
        return [("Description", f"admit execution {job.id}"), ("Slice", place), *properties.limits(job)]

    async def _start_scope(self, job: Job, unit: str, pids: list[int]) -> None:
        settings = [*self._common(job), ("PIDs", pids)]
        if self._scopes_take_oom_policy:
            try:
                policy = "continue" if job.request.launcher else "kill"
                return await self._start(unit, [*settings, ("OOMPolicy", policy)])
            except ManagerError as error:
                if "OOMPolicy" not in str(error):
                    raise
                self._scopes_take_oom_policy = False
        return await self._start(unit, settings)

    async def _start_service(self, unit: str, settings: Properties) -> None:
        """If the unit exists, the last daemon started it, or it is that of a keeper which failed before its command."""
        try:
            await self._start(unit, settings)
        except ManagerError as error:
            if error.name != "UnitExists":
                raise
            if (await self._manager.call("unit_result", unit))[0] == "failed":
                await self.forget_unit(unit)
                await self._start(unit, settings)

    async def _start(self, unit: str, settings: Properties) -> None:
        if (result := await self._manager.call("start_transient", unit, settings)) != "done":
            raise ManagerError(f"its start job ended as {result!r}", "" if result == "canceled" else "JobFailed")
        self._moved = time.monotonic()

    def _placement(self, job: Job, pid: int) -> Placement | None:
        unit, cgroup = self.unit_name(job), cgroups.path_of(pid)
        if cgroup is None or os.path.basename(cgroup) != unit:
            return None
        if missing := properties.not_in_force(job, cgroup):
            if processes.is_ending(pid):  # and its cgroup with it
                return None
            raise CannotEnforce(f"the kernel did not take {', '.join(missing)}; see `journalctl -u {unit}`", job.id)
        limited, size = (os.path.dirname(cgroup), self._backstop) if job.elastic else (cgroup, job.grant.reserved)
        in_kernel = "memory" in self.controllers and properties.memory_is_limited(limited, size)
        notes = []
        if job.request.io_weight and not disks.honours_weights():
            notes.append(
                "--io-weight is set, but no disk here acts on weights: that takes BFQ or the io.cost controller"
            )
        return Placement(unit, cgroup, "kernel" if in_kernel else "sampled", tuple(notes))

    def _failure(self, job: Job, error: ManagerError) -> Exception:
        unit = self.unit_name(job)
        message = f"systemd could not start {unit}: {error}. See `journalctl -u {unit}` and `admit doctor`"
        callers_doing = error.name in ("JobFailed", "InvalidArgs", "UnitExists")
        kind = LaunchFailed if callers_doing else ManagerBusy if error.name in _PASSING else HostFailure
        return kind(message, job.id)
