"""Outlives a daemon that has stopped processes, and continues those that the daemon did not.

Its stdin is a pipe that closes when the daemon ends. Its stdout is a table in which each used slot has a stopped
process, as its start time and pid, or the path of a frozen cgroup's `cgroup.freeze`.
"""

import os
import time

from admitd.cpython import signal
from admitd.host.files import try_read, write
from admitd.keeper import process

SLOT = 512
GRACE = 3.0  # for the next daemon, which takes over without letting everything grow at once


def main() -> None:
    process.block_signals()
    process.retitle(b"rescuer")
    os.read(0, 1)
    entries = os.pread(1, os.fstat(1).st_size, 0).replace(b"\0", b"").splitlines()
    if entries:
        time.sleep(GRACE)
    stopped = [tuple(map(int, entry.split())) for entry in entries if not entry.startswith(b"/")]
    for start_ticks, pid in sorted(stopped, reverse=True):  # children before their parents
        fields = (try_read(f"/proc/{pid}/stat") or b"").rpartition(b")")[2].split()
        try:
            if fields and int(fields[19]) == start_ticks:
                os.kill(pid, signal.SIGCONT)
        except OSError:
            pass
    for entry in entries:
        if entry.startswith(b"/"):
            write(os.fsdecode(entry), "0")
