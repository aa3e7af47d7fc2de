"""Stops and continues a set of processes with signals, so that none of them sees another stop.

A job-control shell or `su` is told when its child stops, unless the child is continued before it asks. So a process is
stopped only once its parent has stopped, and is continued before its parent. A debugger is told of every signal, and
gdb halts its program at SIGSTOP and SIGCONT. So a traced process gets SIGURG instead, which gdb passes on in silence
and programs ignore: the kernel holds the process until its tracer, which is stopped, has dealt with that signal.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from admitd import syscalls
from admitd.core.job.model import Holder
from admitd.host import processes
from admitd.host.processes import Stat
from admitd.launch.rescue import rescue

_AT_REST = "TtDZ"  # in none of these states is it asking after its children, and a pending stop comes before that
_BLOCKING = 0.001  # how long one pass may wait for parents to stop
_PATIENCE = 2.0  # after this long, a process is stopped although its parent has not


def send(holder: Holder, number: int) -> bool:
    """To that very process. False if it is gone, or may not be signalled."""
    with suppress(OSError):
        if (pidfd := processes.open_pidfd(holder)) is not None:
            try:
                syscalls.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)
            return True
    return False


def left_stopped(tree: Iterable[Stat], *, guess: bool) -> list[Holder]:
    """By an earlier daemon. Use `guess` if its table is lost, so that nothing tells who stopped a process."""
    return [stat.holder for stat in tree if (stat.state == "T" if guess else _entry(stat.holder) in rescue().unclaimed)]


def continue_all(holders: Iterable[Holder]) -> None:
    """SIGCONT discards a Ctrl-Z that arrived meanwhile, so that is sent again."""
    for holder in sorted(holders, key=lambda each: (each.start_ticks, each.pid), reverse=True):
        is_asked_to_stop = signal.SIGTSTP in processes.pending_signals(holder.pid)
        if send(holder, signal.SIGCONT) and is_asked_to_stop:
            send(holder, signal.SIGTSTP)


def _entry(holder: Holder) -> str:
    return f"{holder.start_ticks} {holder.pid}"


class Suspension:
    def __init__(self, find: Callable[[], dict[int, Stat]]) -> None:
        """`find` gives the processes as they are now, by pid."""
        self._find = find
        self.stopped: set[Holder] = set()  # without those that somebody else had stopped, which stay so
        self._timer: asyncio.TimerHandle | None = None

    def stop(self) -> None:
        """It goes on in the background until all have stopped. Call it again if somebody has continued them."""
        if self._timer is None:
            self._pass(time.monotonic(), set())

    def adopt(self, holders: Iterable[Holder]) -> None:
        """Take over processes that are stopped already."""
        for holder in holders:
            self.stopped.add(holder)
            rescue().add(_entry(holder))

    def resume(self) -> None:
        if self._timer:
            self._timer.cancel()
        stopped, self.stopped, self._timer = self.stopped, set(), None
        continue_all(stopped)
        for holder in stopped:
            rescue().remove(_entry(holder))

    def _pass(self, began: float, unreachable: set[int]) -> None:
        tree, now, is_done = self._find(), time.monotonic(), True
        parents = {stat.ppid for stat in tree.values()}
        resting = {pid for pid, stat in tree.items() if stat.state in "Tt"} | unreachable
        for stat in sorted(tree.values(), key=lambda each: (each.start_ticks, each.pid)):
            if stat.pid in resting:
                continue
            tracer = next((pid for pid in processes.status_numbers(stat.pid, b"TracerPid:") if pid in tree), None)
            watcher = tracer or stat.ppid
            if watcher in tree and watcher not in resting and now < began + _PATIENCE:
                is_done = False
                continue
            is_done &= stat.state in _AT_REST and stat.holder in self.stopped  # or it may fork before it stops
            if not (_trap(stat) if tracer else self._stop(stat.holder)):
                unreachable.add(stat.pid)
            if stat.pid in unreachable or (stat.pid in parents and _comes_to_rest(stat.pid, now + _BLOCKING)):
                resting.add(stat.pid)
        delay = min(max((now - began) / 4, 0.002), 1)
        self._timer = None if is_done else asyncio.get_running_loop().call_later(delay, self._pass, began, unreachable)

    def _stop(self, holder: Holder) -> bool:
        self.stopped.add(holder)
        rescue().add(_entry(holder))
        return send(holder, signal.SIGSTOP)


def _trap(process: Stat) -> bool:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            with suppress(ProcessLookupError):
                syscalls.tgkill(process.pid, int(thread), signal.SIGURG)
        return True
    return False


def _comes_to_rest(pid: int, deadline: float) -> bool:
    while (stat := processes.try_stat(pid)) and stat.state not in _AT_REST:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.00005)
    return True
