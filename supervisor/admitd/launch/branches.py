"""Divides a job's processes into branches, and holds, continues and kills those."""

import asyncio
import signal
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from zlib import crc32

from admitd.core.builds.room import Room
from admitd.core.builds.tuning import BUILDS
from admitd.core.job.model import Holder, Job
from admitd.core.readings import BranchUsage, BuildUsage
from admitd.core.text import printable
from admitd.host import processes
from admitd.host.files import try_read
from admitd.host.processes import Stat
from admitd.launch import drivers, farewell, suspension, wrapped
from admitd.launch.rescue import rescue
from admitd.launch.suspension import Suspension

_JOB_CONTROL_SHELLS = frozenset({"bash", "dash", "sh", "zsh", "fish", "ksh", "mksh", "tcsh"})
_WATCHERS = frozenset({"sudo", "su", "runuser", "doas", "script", "unshare", "nsenter", "gdb", "lldb-server"})
_ENDING = frozenset({signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM})
_SPARED = 3.0  # how long what is held runs to handle such a signal
_SIGNALS_EVERY = 0.1
_RATION_TICK, _RATION_TICKS = 0.001, 50
_PATIENT_TICKS = 2000  # for a job's first driver, which may plan before its burst, and for one that was held
_LARGEST_RATION = 32  # with room for more, a burst between two samples does no harm
_UNCONFIRMED = 0.1  # how long a driver that has had its ration is held, unless the core says more


def _sees_stop(parent: Stat | None, child: Stat) -> bool:
    """A shell with job control gives each command a process group."""
    return parent is not None and (
        parent.name in _WATCHERS or (parent.name in _JOB_CONTROL_SHELLS and parent.pgid != child.pgid)
    )


@lru_cache(maxsize=4096)
def _command(process: Holder, name: str) -> int:
    """A checksum of its arguments. The name is part of the cache's key, because it changes with them at an exec."""
    return crc32(try_read(f"/proc/{process.pid}/cmdline") or b"")


class Branches:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._names: frozenset[str] = frozenset()
        self._members: dict[int, list[Stat]] = {}  # at the last sample: of each branch, its first process first
        self._drivers: dict[int, Stat] = {}
        self._wrapped: set[Holder] = set()  # a launcher that the command only wraps, and the processes between them
        self._held: dict[int, Suspension] = {}
        self._spared: dict[int, float] = {}
        self._next_look = 0.0
        self._rations: dict[int, asyncio.TimerHandle] = {}  # by driver
        self._holdable: set[int] = set()  # those of the drivers whose parents would not see them stop
        self._rationed: set[int] = set()  # those that the last `hold` knew of
        self._roots: list[Stat] = []  # the job's processes whose parents are not in it
        self._facts: set[str] = set()  # its lines in the rescuer's table
        self.inherited = Suspension(dict)  # what an earlier daemon left stopped, until the core has seen the branches

    @property
    def has_drivers(self) -> bool:
        return bool(self._drivers) or self._job.request.launcher

    def find_drivers(self, tree: Mapping[int, Stat], names: frozenset[str]) -> bool:
        self._names = names
        first = tree.get(self._job.attempt.holders[-1].pid) if self._job.request.launcher else None
        if first and not any(each.pid in tree for each in self._wrapped):
            chain = wrapped.chain(
                first, tree, lambda stat: not (stat.name in _JOB_CONTROL_SHELLS or self._is_driver(stat))
            )
            self._wrapped = {stat.holder for stat in chain}
        self._roots = [stat for stat in tree.values() if stat.ppid not in tree]
        parents = {stat.ppid for stat in tree.values()} | self._drivers.keys()
        self._drivers = {
            pid: stat for pid, stat in tree.items() if (pid in parents or stat.name in names) and self._is_driver(stat)
        }
        return self.has_drivers

    def read(self, tree: Mapping[int, Stat], sizes: Mapping[int, int], total: int) -> BuildUsage:
        """Call after `find_drivers`. `sizes` count shared pages in each process, so they may come to over `total`."""
        children = defaultdict(list)
        for stat in tree.values():
            children[stat.ppid].append(stat)
        parents = [*self._drivers]
        if self._job.request.launcher:  # what its commands leave running is a branch too
            parents += children.keys() - tree.keys()
        found = {}
        for root in (child for pid in parents for child in children[pid] if child.pid not in self._drivers):
            members = found[root.pid] = [root]
            for stat in members:
                members += (child for child in children[stat.pid] if child.pid not in self._drivers)
        self._members = found
        scale = min(total / max(sum(sizes.values()), 1), 1)
        branches = tuple(
            BranchUsage(
                pid,
                memory=(size := int(scale * sum(sizes.get(stat.pid, 0) for stat in members))),
                cpu=sum(stat.cpu for stat in members),
                program=printable(max(members, key=lambda stat: sizes.get(stat.pid, 0)).name),
                runnable=any(stat.state == "R" for stat in members),
                holdable=not _sees_stop(tree.get(members[0].ppid), members[0]),
                command=_command(members[0].holder, members[0].name) if size >= BUILDS.small else 0,
            )
            for pid, members in sorted(self._members.items(), key=lambda item: item[1][0].start_ticks)
        )
        holdable = tuple(
            pid
            for pid, stat in self._drivers.items()
            if not (self._is_launcher(stat) or _sees_stop(tree.get(stat.ppid) or processes.try_stat(stat.ppid), stat))
        )
        self._holdable = set(holdable)
        is_suspended = bool(self._drivers) and all(map(self._is_stopped_by_others, self._drivers.values()))
        return BuildUsage(branches, holdable, is_suspended)

    def inherit(self, stopped: Iterable[Holder]) -> None:
        """Keep what an earlier daemon left, until the first `hold`."""
        self.inherited.adopt(stopped)
        self._publish({line for line in rescue().unclaimed if line.startswith(f"job {self._job.id} ")})

    def hold(self, pids: frozenset[int], room: Room | None = None) -> None:
        """Exactly these branches and drivers. With a `room`, the build is kept in that if the daemon ends."""
        self._publish({f"job {self._job.id} {fact}" for fact in self._describe(room, bool(pids))} if room else set())
        self._pass_signals()
        now = time.monotonic()
        self._spared = {pid: until for pid, until in self._spared.items() if until > now}
        for pid in [pid for pid in self._rations if pid in pids or pid in self._held or not room]:
            self._rations.pop(pid).cancel()
        starting = (self._held.keys() | (self._holdable - self._rationed)) - pids
        count = _LARGEST_RATION if room is None else max(room.cores, 2, 0 if pids else room.share // BUILDS.unknown)
        for driver in (
            filter(None, map(self._drivers.get, starting & self._holdable)) if count < _LARGEST_RATION else ()
        ):
            ticks = _PATIENT_TICKS if driver.pid in self._held or not self._rationed else _RATION_TICKS
            self._ration(driver, set(processes.children(driver)), count, ticks)
        self._rationed = self._holdable
        for pid in self._held.keys() - pids:
            self._held.pop(pid).resume()
        for pid in sorted(pids - self._spared.keys()):
            if members := self._processes_of(pid):
                if pid not in self._held:
                    self._held[pid] = Suspension(partial(self._walk, members[0].holder))
                    self._held[pid].adopt(taken := self.inherited.stopped.intersection(stat.holder for stat in members))
                    self.inherited.stopped -= taken
                if any(stat.state not in "TtD" for stat in members):
                    self._held[pid].stop()
        self.inherited.resume()

    def working(self, held: frozenset[int]) -> list[Holder]:
        """The first process of each branch that is not `held`, and was not last seen asleep.

        A process has the state of its first thread, which in rustc, go and java sleeps while the others work.
        """
        return [
            members[0].holder
            for pid, members in self._members.items()
            if pid not in held and any(stat.state != "S" or stat.threads > 1 for stat in members)
        ]

    def kill(self, pid: int, line: str) -> None:
        if members := self._members.get(pid):
            farewell.write(members[0], f"admit: {line}", self._job.owner)
            for stat in (*members, *self._walk(members[0].holder).values()):
                suspension.send(stat.holder, signal.SIGKILL)

    def _ration(self, driver: Stat, earlier: set[int], count: int, ticks: int) -> None:
        """Hold a driver once it has started `count` more branches, or it would start dozens before the next sample."""
        pid, later = driver.pid, asyncio.get_running_loop().call_later
        self._rations.pop(pid, None)
        if len(set(processes.children(driver)) - earlier) >= count and pid not in self._held:
            self._held[pid] = Suspension(partial(self._walk, driver.holder))
            self._held[pid].stop()
            self._rations[pid] = later(_UNCONFIRMED, self._end_ration, pid)
        elif ticks:
            self._rations[pid] = later(_RATION_TICK, self._ration, driver, earlier, count, ticks - 1)

    def _end_ration(self, pid: int) -> None:
        del self._rations[pid]
        if held := self._held.pop(pid, None):
            held.resume()

    def _describe(self, room: Room, is_holding: bool) -> list[str]:
        """For the rescuer and the deputy. A launcher is stopped for a restart only if it is tight, or runs a build."""
        launcher = self._job.attempt.holders[-1].pid if self._job.request.launcher else 0
        brake = " brake" if is_holding or self._holdable or not launcher else ""
        return [
            f"room {room.share} {room.cores} {room.pause} {launcher}",
            *(f"root {stat.start_ticks} {stat.pid}{brake}" for stat in self._roots),
            *(f"driver {name}" for name in self._names.difference(drivers.DRIVERS) if name.isprintable()),
        ]

    def _publish(self, facts: set[str]) -> None:
        for line in facts - self._facts:
            rescue().add(line)
        for line in self._facts - facts:
            rescue().remove(line)
        self._facts = facts

    def _is_launcher(self, process: Stat) -> bool:
        return self._job.request.launcher and process.holder in (self._job.attempt.holders[-1], *self._wrapped)

    def _is_driver(self, process: Stat) -> bool:
        return self._is_launcher(process) or drivers.is_driver(process, self._names)

    def _is_stopped_by_others(self, process: Stat) -> bool:
        """Ctrl-Z stays pending in a driver that is held, until `fg` continues it."""
        is_held = process.holder in self._held.get(process.pid, self.inherited).stopped
        return process.state == "T" and (not is_held or signal.SIGTSTP in processes.pending_signals(process.pid))

    def _processes_of(self, pid: int) -> list[Stat]:
        return [self._drivers[pid]] if pid in self._drivers else self._members.get(pid, [])

    def _walk(self, root: Holder) -> dict[int, Stat]:
        """A branch as it is now, or a driver alone."""
        first = processes.try_stat(root.pid)
        found = [first] if first and first.holder == root else []
        for stat in found if root.pid not in self._drivers else ():
            below = map(processes.try_stat, processes.children(stat))
            found += (child for child in below if child and not self._is_driver(child))
        return {stat.pid: stat for stat in found}

    def _pass_signals(self) -> None:
        """A stopped process acts on no signal, so one that has been asked to end is continued."""
        if not self._held or (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _SIGNALS_EVERY
        for pid in list(self._held):
            pending = set().union(*(processes.pending_signals(stat.pid) for stat in self._processes_of(pid)))
            if pending & _ENDING:
                self._held.pop(pid).resume()
                self._spared[pid] = now + _SPARED
