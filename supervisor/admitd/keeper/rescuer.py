"""Outlives a daemon that has stopped processes or governs builds, until the next daemon ends it.

Its stdin is a pipe that closes when the daemon ends, and its stdout is the table of stops. It stops the builds at once,
because they would outgrow their room. If no daemon comes, it runs the deputy, whose command is in its arguments. What
is still stopped after that is continued.
"""

import os
import time

from admitd.cpython import signal
from admitd.host.files import field, try_read
from admitd.keeper import process, stops
from admitd.keeper.stops import Stops

GRACE = 3.0  # for the next daemon
_PATIENCE = 2.0  # after this long, a process is stopped although its parent has not


def main(deputy: "list[str]") -> None:
    mask = process.block_signals()
    process.retitle(b"rescuer")
    os.read(0, 1)
    table = Stops(1)
    builds = [line.split() for line in table.unclaimed if line.startswith("job ")]
    roots = [(int(words[3]), int(words[4])) for words in builds if words[2] == "root" and words[-1] == "brake"]
    _stop_trees([pid for start_ticks, pid in roots if (stops.stat_of(pid) or (b"", 0))[1] == start_ticks], table)
    if table.unclaimed:
        time.sleep(GRACE)
    try:
        if builds:
            os.waitpid(os.posix_spawn(deputy[0], deputy, os.environ, setsigmask=mask), 0)
    finally:
        Stops(1).release_unclaimed()


def _stop_trees(pids: "list[int]", table: Stops) -> None:
    """A generation at a time, so that none sees its child stop or forks unseen. A debugger would see it anyway."""
    while pids:
        stopping = []
        for pid in pids:
            is_traced = field(try_read(f"/proc/{pid}/status"), b"TracerPid:")
            if (stat := stops.stat_of(pid)) and stat[0] != b"T" and not is_traced:
                table.add(f"{stat[1]} {pid}")
                stops.send(stat[1], pid, signal.SIGSTOP)
                stopping.append(pid)
        deadline = time.monotonic() + _PATIENCE
        for pid in stopping:
            while (stat := stops.stat_of(pid)) and stat[0] in b"RS" and time.monotonic() < deadline:
                time.sleep(0.0005)
        pids = [child for pid in pids for child in _children(pid) if child != os.getpid()]


def _children(pid: int) -> "list[int]":
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for each in threads for child in (try_read(f"/proc/{pid}/task/{each}/children") or b"").split()]
