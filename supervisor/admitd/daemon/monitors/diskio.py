"""How much each job has read from disks and written to them."""

from contextlib import suppress

from admitd.core.readings import Usage
from admitd.host import diskio
from admitd.launch.tree import Tree

INTERVAL = 1.0


class DiskIo:
    """Without the io controller a reading visits each process, so it is taken seldom, and not of an idle job."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[float, float]] = {}  # by job: the time and its CPU time at the last reading

    def added_to(self, usage: Usage, tree: Tree, now: float) -> Usage:
        job = tree.job
        when, cpu = self._last.setdefault(job.id, (now, -1))
        if now - when < INTERVAL or cpu == usage.cpu:
            return usage
        self._last[job.id] = now, usage.cpu
        found = diskio.of_cgroup(job.attempt.cgroup) if job.attempt.cgroup else None
        if found is None:
            with suppress(OSError):
                read, written = diskio.of_processes(tree.processes(thorough=False))
                found = read - tree.nested[1], written - tree.nested[2]
        return usage._replace(io_read=found[0], io_written=found[1]) if found else usage

    def keep_only(self, ids: dict[int, Usage]) -> None:
        self._last = {id: last for id, last in self._last.items() if id in ids}
