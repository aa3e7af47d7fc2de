"""A job's processes: finding, measuring, pausing and signalling them, and proving that they are gone.

The tree is the job's cgroup if it has one, and what descends from that, its holders and its known members outside it.
A process leaves the cgroup when, for example, `su` has logind move it into a session.
"""

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from admitd.core.events import Event
from admitd.core.events.jobs import LimitEscaped, MembersSeen
from admitd.core.job.model import Holder, Job
from admitd.core.quantities import MIB
from admitd.core.readings import Usage
from admitd.host import cgroups, footprint, processes
from admitd.host.files import try_read, write
from admitd.host.processes import Stat
from admitd.host.tmpfs import TmpfsFile
from admitd.launch import suspension
from admitd.launch.branches import Branches
from admitd.launch.drivers import is_driver
from admitd.launch.meter import Meter, sizes_of
from admitd.launch.rescue import rescue
from admitd.launch.systemd import SLICE

_OOM_BIAS = 500
_STRAYS_MATTER_FROM = MIB // 4
_SEARCH_STEP = 8 * MIB


def descend(roots: list[Stat], holders: Mapping[int, int], own_id: int) -> dict[int, Stat]:
    """The roots and all below them, but not the daemon or what another execution holds. Raises OSError on doubt."""
    found: dict[int, Stat] = {}
    daemon, pending = os.getpid(), list(roots)
    while pending:
        stat = pending.pop()
        if stat.pid not in found and stat.pid != daemon and holders.get(stat.pid, own_id) == own_id:
            found[stat.pid] = stat
            pending += filter(None, map(processes.stat, processes.children(stat)))
    return found


def _oom_score(pid: int) -> int | None:
    text = try_read(f"/proc/{pid}/oom_score_adj")
    return int(text) if text else None


class Tree:
    def __init__(
        self, job: Job, holders: Mapping[int, int], tell: Callable[["Tree", Event], None], since: float = 0
    ) -> None:
        """`holders` gives the execution of every holder's pid, and `tell` takes news for the core.

        `since` is when a held command was let go, by the wall clock.
        """
        self.job, self._tell = job, partial(tell, self)
        self._holders = holders
        self._meter = Meter(since)
        self.branches = Branches(job)
        self._listed: dict[int, Stat] | None = None  # the processes, if this sample has had to list them
        self._searched_size = 0
        self.count = 0  # of its processes, when they were last listed
        self._suspension = suspension.Suspension(self._visible)
        self._cgroup = job.attempt.cgroup if job.boot_id == processes.boot_id() else None
        self._keeper = job.attempt.holders[0] if job.attempt.kept else None
        self._unbiased: int | None = None  # while it is biased: the lowest oom_score_adj that it had before
        self._searched: tuple[float, bytes | None] = -1, None  # the cgroup's CPU time and pids at the last search
        self._next_search = 0.0
        self._has_strays = False
        self._cpu = -1.0
        # The CPU time and IO of nested jobs, which the kernel adds to the process of this job that waited for them.
        self.nested: tuple[float, int, int] = 0, 0, 0

    def keeper(self) -> Stat | None:
        return processes.living(self._keeper) if self._keeper else None

    def processes(self, *, thorough: bool = True) -> dict[int, Stat]:
        """All but the keeper. `thorough` adds process groups, which takes a scan. Raises OSError on doubt."""
        job = self.job
        inside = cgroups.pids(self._cgroup) if self._cgroup else []
        found = {stat.pid: stat for stat in map(processes.stat, inside) if stat}
        keeper = None if self._cgroup else self.keeper()
        known = (
            [] if keeper else [each for each in (*job.attempt.holders, *job.attempt.members) if each.pid not in found]
        )
        roots = [keeper] if keeper else [stat for stat in map(processes.living, known) if stat]
        if thorough and not self._cgroup and not keeper:
            roots += (member for holder in job.attempt.holders for member in processes.group_members(holder))
        outside = descend(roots + self._strays(found), self._holders, job.id)
        if self._keeper:
            found.pop(self._keeper.pid, None)
            outside.pop(self._keeper.pid, None)
        members = [stat.holder for pid, stat in outside.items() if pid not in self._holders]
        if members != job.attempt.members:
            self._tell(MembersSeen(job, members))
        self._has_strays = bool(outside)
        found.pop(os.getpid(), None)
        found |= outside
        self._listed, self.count = found, len(found)
        return found

    def witness(self) -> Holder | bool:
        """A process that shows the tree to be alive; True if there is one without a name; False as proof of none.

        Raises OSError on doubt.
        """
        if keeper := self.keeper():
            if not self.job.attempt.reported:
                return keeper.holder
            # A subreaper ends with its last child. It is held up only by a daemon or a nested job that it adopted.
            children = processes.children(keeper)
            if not children or any(map(self._is_ours, children)):
                return keeper.holder
        else:
            for holder in self.job.attempt.holders:
                if processes.living(holder):
                    return holder
        occupied = self._cgroup is not None and not keeper and cgroups.populated(self._cgroup)
        if occupied or self.job.attempt.members or not self._cgroup or keeper:
            for stat in self.processes().values():
                return stat.holder
        return occupied and (self._cgroup is None or cgroups.pids(self._cgroup) != [os.getpid()])

    def command_may_run(self) -> bool:
        """Of a process that its launcher has bound, the whole tree counts as the command."""
        attempt = self.job.attempt
        with suppress(OSError):
            if attempt.supervised:
                return any(map(processes.living, attempt.holders[attempt.kept :]))
            return bool(self.witness())
        return True

    def sample(self, drivers: frozenset[str]) -> Usage:
        """With its branches. Drivers are looked for only among processes that were listed for another reason."""
        self._listed = None
        usage = self.usage()
        tree = self._listed or (self._visible() if self.branches.has_drivers else None)
        if tree is None or not (self.branches.find_drivers(tree, drivers) or self.branches.inherited.stopped):
            return usage
        sizes = self._meter.sizes if self._meter.sizes.keys() & tree.keys() and not self._cgroup else sizes_of(tree)
        build = self.branches.read(tree, {pid: sum(size) for pid, size in sizes.items()}, usage.memory or 0)
        return usage._replace(build=build)

    def usage(self) -> Usage:
        """The cgroup's figure if there is one, with sampling for whatever the cgroup is not charged for."""
        job = self.job
        charged = footprint.of_cgroup(self._cgroup) if self._cgroup else None
        if charged is not None and job.attempt.supervised and not (job.attempt.members or self._has_strays):
            self._cpu = self._cgroup_cpu()
            if not self._finds_strays(charged):
                return Usage(charged, self._cpu, *footprint.paging(self._cgroup or "", charged))
        try:
            tree = self.processes(thorough=False)
            memory = self._measure(tree, charged)
            if len(tree) > 1 and not job.elastic and (memory or 0) > job.grant.reserved:
                self._meter.forget()  # a fork between two reads counts pages twice, and this figure would kill
                memory = min(memory or 0, self._measure(self.processes(thorough=False), charged) or 0)
        except OSError:
            return Usage(charged)
        return Usage(memory, sum(stat.cpu for stat in tree.values()) - self.nested[0])

    def tmpfs_files(self) -> list[TmpfsFile]:
        """Those that sampling has seen the job write."""
        return [*self._meter.written.files.values()]

    def cgroup_is_empty(self) -> bool:
        with suppress(OSError):
            return self._cgroup is not None and not cgroups.populated(self._cgroup)
        return False

    def written(self) -> int:
        return sum(map(processes.written, self._visible()))

    def send(self, number: int) -> None:
        if number == signal.SIGKILL and self._cgroup and not self._keeper and not self._holds_daemon():
            write(f"{cgroups.directory(self._cgroup)}/cgroup.kill", "1")
        for stat in self._visible().values():
            suspension.send(stat.holder, number)

    def pause(self) -> None:
        if self.job.attempt.members or self._holds_daemon() or not self._freeze("1"):
            self._suspension.stop()

    def resume(self) -> None:
        """It undoes a freeze of the job's unit by somebody else too."""
        self._freeze("0")
        self._suspension.resume()

    def has_stopped_driver(self, names: frozenset[str]) -> bool:
        return any(stat.state == "T" and is_driver(stat, names) for stat in self._visible().values())

    def keep_paused(self) -> None:
        """Go on with an earlier daemon's pause."""
        self._suspension.adopt(suspension.left_stopped(self._visible().values(), guess=False))
        self.pause()

    def take_over(self, drivers: frozenset[str], *, guess: bool) -> None:
        """Undo what an earlier daemon has stopped. A build waits for its first sample, or it would all run."""
        self._freeze("0")
        tree, attempt = self._visible(), self.job.attempt
        stopped = suspension.left_stopped(tree.values(), guess=guess)
        if not (attempt.verdict or attempt.reported) and self.branches.find_drivers(tree, drivers):
            self.branches.inherit(stopped)
        else:
            suspension.continue_all(stopped)

    def page_out(self) -> None:
        """Blocks until the kernel has moved all that it can to swap."""
        if self._cgroup:
            write(f"{cgroups.directory(self._cgroup)}/memory.reclaim", str(2 * self.job.attempt.use))

    def bias_oom_killer(self, towards: bool) -> None:
        """If the kernel must choose among the elastic jobs, it should take one that is past its reservation."""
        if towards == (self._unbiased is not None):
            return
        scores = {pid: score for pid in self._visible() if (score := _oom_score(pid)) is not None}
        for pid, score in scores.items():
            wanted = min(score + _OOM_BIAS, 1000) if self._unbiased is None else max(score - _OOM_BIAS, self._unbiased)
            write(f"/proc/{pid}/oom_score_adj", str(wanted))
        self._unbiased = min(scores.values(), default=None) if towards else None

    def recognise_bias(self) -> None:
        """An earlier daemon may have left the bias on. The command then scores that much above its parent."""
        if command := processes.try_stat(self.job.attempt.holders[-1].pid):
            own, parents = _oom_score(command.pid), _oom_score(command.ppid)
            if command.holder == self.job.attempt.holders[-1] and parents is not None and own == parents + _OOM_BIAS:
                self._unbiased = parents

    def _measure(self, tree: dict[int, Stat], charged: int | None) -> int | None:
        """A job that has memory beyond the reach of its kernel limit is from then on reported as sampled."""
        job = self.job
        outside = {pid: stat for pid, stat in tree.items() if charged is None or self._has_left(pid)}
        # A bound process keeps the pages that it had before, and those stay charged to the cgroup that it came from.
        sampled = self._meter.read(outside if job.attempt.supervised else tree)
        if job.attempt.enforcement == "kernel" and outside and (sampled or 0) > _STRAYS_MATTER_FROM:
            self._tell(LimitEscaped(job))
        if charged is None:
            return sampled
        return charged + (sampled or 0) if job.attempt.supervised else max(charged, sampled or 0)

    def _finds_strays(self, charged: int) -> bool:
        """Search for processes that have left the cgroup, if the job has stirred and the search can be afforded."""
        began = time.monotonic()
        has_doubled = charged > 2 * self._searched_size + _SEARCH_STEP  # a driver may have started a burst
        if (began < self._next_search and not has_doubled) or not self._cgroup:
            return False
        state = self._cpu, try_read(f"{cgroups.directory(self._cgroup)}/cgroup.procs")
        if state == self._searched:
            return False
        self._searched, self._searched_size, cpu_before = state, charged, time.thread_time()
        self._visible()
        self._next_search = began + max(200 * (time.thread_time() - cpu_before), 0.1)
        return self._has_strays

    def _strays(self, inside: dict[int, Stat]) -> list[Stat]:
        """Children of the cgroup's processes that are no longer in it."""
        children = (child for stat in inside.values() for child in processes.children(stat) if child not in inside)
        return [stat for child in children if self._has_left(child) and (stat := processes.stat(child))]

    def _has_left(self, pid: int) -> bool:
        """A process in another job's cgroup has not left: it belongs to a nested job."""
        path = cgroups.path_of(pid)
        return path is not None and f"/{SLICE}/" not in path

    def _is_ours(self, pid: int) -> bool:
        if self._cgroup and self._cgroup not in cgroups.lineage(cgroups.path_of(pid) or self._cgroup):
            return False
        return pid != os.getpid() and self._holders.get(pid, self.job.id) == self.job.id

    def _holds_daemon(self) -> bool:
        return self._cgroup is not None and cgroups.path_of(os.getpid()) == self._cgroup

    def _freeze(self, value: str) -> bool:
        if self._cgroup is None:
            return False
        path = f"{cgroups.directory(self._cgroup)}/cgroup.freeze"
        if value == "1":
            rescue().add(path)
        is_written = write(path, value)
        if value == "0":
            rescue().remove(path)
        return is_written

    def _cgroup_cpu(self) -> float:
        return ((self._cgroup and cgroups.counter(self._cgroup, "cpu.stat", b"usage_usec")) or 0) / 1e6

    def _visible(self) -> dict[int, Stat]:
        try:
            return self.processes()
        except OSError:
            known = (each for each in (*self.job.attempt.holders, *self.job.attempt.members) if each != self._keeper)
            return {each.pid: stat for each in known if (stat := processes.try_stat(each.pid)) and stat.holder == each}
