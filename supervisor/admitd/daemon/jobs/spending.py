"""The CPU time and disk traffic of a command, without those of the jobs that are nested in it."""

from admitd.core.job.model import Job
from admitd.daemon.storage.spool import Receipt
from admitd.host import cgroups, diskio, processes
from admitd.launch.tree import Tree


def own(job: Job, end: Receipt, nested: tuple[float, int, int]) -> tuple[float, int, int]:
    """CPU time, and bytes read and written. The cgroup may be gone, and wait4 misses what nobody waited for."""
    waited = end.cpu_time - nested[0], end.io_read - nested[1], end.io_written - nested[2]
    if not (cgroup := job.attempt.cgroup) or job.boot_id != processes.boot_id():
        return waited
    cpu, io = (cgroups.counter(cgroup, "cpu.stat", b"usage_usec") or 0) / 1e6, diskio.of_cgroup(cgroup) or (0, 0)
    return max(cpu, waited[0]), max(io[0], waited[1]), max(io[1], waited[2])


def is_waited_for_by_caller(job: Job) -> bool:
    """If so, wait4 adds what this job spends to the figures of the job that its caller is part of."""
    first = processes.try_stat(job.attempt.holders[0].pid)
    if first and job.caller and first.ppid != job.caller.pid and len(job.attempt.holders) == 1:
        first = processes.try_stat(first.ppid)  # its keeper, which under systemd is no holder
    return bool(first and job.caller and first.ppid == job.caller.pid)


def leave_out_of(outer: Tree, end: Receipt) -> None:
    """`end` is that of a job which a process of `outer` has waited for."""
    cpu, read, written = outer.nested
    outer.nested = cpu + end.cpu_time, read + end.io_read, written + end.io_written
