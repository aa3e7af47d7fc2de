"""A job's limits as unit properties, and reading them back. The manager only logs a limit that it failed to set."""

import os
import pwd
import shutil
from contextlib import suppress
from typing import Any

from admitd.core.job.model import Job, Owner
from admitd.host import cgroups, disks
from admitd.host.files import number, try_read

Properties = list[tuple[str, Any]]

INFINITY = 2**64 - 1
SIGNATURES = {
    "CPUQuotaPerSecUSec": "t",
    "ExecStart": "a(sasb)",
    "ExecStartEx": "a(sasas)",
    "IOReadBandwidthMax": "a(st)",
    "IOWeight": "t",
    "IOWriteBandwidthMax": "a(st)",
    "LogExtraFields": "aay",
    "MemoryMax": "t",
    "MemorySwapMax": "t",
    "OOMPolicy": "s",
    "OOMScoreAdjust": "i",
    "PIDs": "au",
    "StandardInputFile": "s",
    "StandardOutputFile": "s",
    "TasksMax": "t",
}
_PAGE = os.sysconf("SC_PAGE_SIZE")


def execute(argv: list[str], *flags: str) -> Properties:
    """Plain ExecStart would expand `$`, and takes no flags, so it is replaced at once.

    It is there for systemd 252, which cannot read ExecStartEx back from the unit's file. A service with no command is
    invalid after a daemon-reload, and its processes lose their limits.
    """
    return [
        ("ExecStart", [(argv[0], argv, False)]),
        ("ExecStartEx", []),
        ("ExecStartEx", [(argv[0], argv, ["no-env-expand", *flags])]),
    ]


def with_ids_of(owner: Owner, argv: list[str]) -> list[str]:
    """A command by which root runs `argv` with exactly the caller's ids.

    `User=` would add every group that the user database lists, even one that the caller has dropped, and fails for
    an id that is not listed.
    """
    if not (setpriv := shutil.which("setpriv", path="/usr/bin:/bin:" + os.environ.get("PATH", ""))):
        raise FileNotFoundError("setpriv is missing; install util-linux")
    groups = f"--groups={','.join(map(str, owner.groups))}" if owner.groups else "--clear-groups"
    return [setpriv, f"--reuid={owner.uid}", f"--regid={owner.gid}", groups, "--", *argv]


def execute_as(owner: Owner, argv: list[str]) -> Properties:
    """`User=` only labels the unit and its journal entries."""
    found = execute(with_ids_of(owner, argv), "no-setuid")
    with suppress(KeyError):
        pwd.getpwuid(owner.uid)
        found.append(("User", str(owner.uid)))
    return found


def _tasks(job: Job) -> int | None:
    return job.request.tasks and job.request.tasks + job.detached  # a service also holds the keeper


def _quota(job: Job) -> int:
    return round((job.request.cpus or 0) * 100) * 10_000  # the manager keeps whole percents


def limits(job: Job) -> Properties:
    request = job.request
    found: Properties = [("MemoryAccounting", True)]
    if request.tasks:  # otherwise the manager's DefaultTasksMax applies
        found.append(("TasksMax", _tasks(job)))
    if not job.elastic:
        found += [("MemoryMax", job.grant.reserved or job.fixed), ("MemorySwapMax", 0)]
    if request.cpus:
        found.append(("CPUQuotaPerSecUSec", _quota(job)))
    if request.io_weight:
        found.append(("IOWeight", request.io_weight))
    for name, rate in (("IOReadBandwidthMax", request.io_read), ("IOWriteBandwidthMax", request.io_write)):
        if rate:
            found.append((name, [(f"/dev/block/{device}", rate) for device in disks.block_devices()]))
    return found


def memory_is_limited(cgroup: str, size: int) -> bool:
    return number(f"{cgroups.directory(cgroup)}/memory.max") == size - size % _PAGE


def not_in_force(job: Job, cgroup: str) -> list[str]:
    """The options, besides memory, that the kernel does not have."""

    def words(file: str) -> list[list[str]]:
        return [line.split() for line in (try_read(f"{cgroups.directory(cgroup)}/{file}") or b"").decode().splitlines()]

    request, missing = job.request, []
    if request.tasks and words("pids.max") != [[str(_tasks(job))]]:
        missing.append("--tasks")
    if request.cpus and not any(
        quota.isdigit() and abs(int(quota) / int(period) - _quota(job) / 1e6) < 0.006
        for quota, period in words("cpu.max")
    ):
        missing.append("--cpus")
    if request.io_weight and ["default", str(request.io_weight)] not in words("io.weight"):
        missing.append("--io-weight")
    for option, key, rate in (("--io-read", "rbps", request.io_read), ("--io-write", "wbps", request.io_write)):
        if rate:
            limited = {line[0] for line in words("io.max") if f"{key}={rate}" in line}
            if not limited or not limited.issuperset(disks.block_devices()):
                missing.append(option)
    return missing
