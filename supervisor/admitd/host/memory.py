"""How much memory there is, for the host and for any cgroup above the jobs."""

import os
from typing import NamedTuple

from admitd.host import cgroups
from admitd.host.files import field, number, read, try_read


class Reading(NamedTuple):
    available: int
    anonymous: int  # moves whenever any process grows, so it tells when jobs are worth sampling


class _Files(NamedTuple):
    limits: tuple[str, ...]
    usage: str
    cache: tuple[bytes, ...]


_V2 = _Files(
    ("memory.max", "memory.high"), "memory.current", (b"active_file ", b"inactive_file ", b"slab_reclaimable ")
)
_V1 = _Files(("memory.limit_in_bytes",), "memory.usage_in_bytes", (b"total_active_file ", b"total_inactive_file "))


class HostMemory:
    """MemAvailable knows nothing of cgroup limits, and counts ZFS's cache as used."""

    def __init__(self, jobs_cgroup: str | None = None, proc: str = "/proc") -> None:
        """`jobs_cgroup` is where jobs will live; without it they live where this process does."""
        self._meminfo = f"{proc}/meminfo"
        arcstats = f"{proc}/spl/kstat/zfs/arcstats"
        self._arcstats = arcstats if os.path.exists(arcstats) else None
        self.total = (field(read(self._meminfo), b"MemTotal:") or 0) * 1024
        self._limited = [
            (folder, files, limit)
            for folder, files in _cgroups_above(jobs_cgroup)
            if (limit := min(number(f"{folder}/{name}") or self.total for name in files.limits)) < self.total
        ]
        self.total = min([self.total, *(limit for _, _, limit in self._limited)])

    def read(self) -> Reading:
        text = read(self._meminfo)
        if (kilobytes := field(text, b"MemAvailable:")) is None:  # some sandboxes' kernels leave it out
            kilobytes = (field(text, b"MemFree:") or 0) + (field(text, b"Inactive(file):") or 0)
        available = kilobytes * 1024 + self._spare_arc()
        for folder, files, limit in self._limited:
            stat = try_read(f"{folder}/memory.stat")
            cache = sum(field(stat, name) or 0 for name in files.cache)
            used = number(f"{folder}/{files.usage}")
            available = min(available, limit - (limit if used is None else max(used - cache, 0)))
        anonymous = (field(text, b"AnonPages:") or 0) + (field(text, b"Shmem:") or 0)
        return Reading(max(available, 0), anonymous * 1024)

    def _spare_arc(self) -> int:
        if not self._arcstats:
            return 0
        rows = (line.split() for line in (try_read(self._arcstats) or b"").splitlines())
        values = {row[0]: int(row[2]) for row in rows if row and row[0] in (b"size", b"c_min")}
        return max(values[b"size"] - values[b"c_min"], 0) if len(values) == 2 else 0


def _cgroups_above(jobs_cgroup: str | None) -> list[tuple[str, _Files]]:
    found = []
    for controller, files in (("", _V2), ("memory", _V1)):
        path = jobs_cgroup if jobs_cgroup and not controller else cgroups.path_of(os.getpid(), controller)
        if path and (mount := cgroups.mount(controller)):
            found += [(mount.directory(above), files) for above in cgroups.lineage(path)]
    return found
