"""The table that outlives a daemon: what it has stopped, and which builds need someone to govern them.

Each used slot has one line:

    TICKS PID          a stopped process, by its start time and pid
    /.../cgroup.freeze a frozen cgroup
    job ID ...         a fact about a build; `job ID root TICKS PID brake` asks the rescuer to stop that tree

A daemon reads the table that an older version has left, so the lines keep their meaning.
"""

import os

from admitd.cpython import signal
from admitd.host.files import try_read, write

_SLOT = 512


def stat_of(pid: int) -> "tuple[bytes, int] | None":
    """A process's state and start time."""
    fields = (try_read(f"/proc/{pid}/stat") or b"").rpartition(b")")[2].split()
    return (fields[0], int(fields[19])) if fields else None


def send(start_ticks: int, pid: int, number: int) -> None:
    try:
        if (stat := stat_of(pid)) and stat[1] == start_ticks:
            os.kill(pid, number)
    except OSError:
        pass


class Stops:
    def __init__(self, fd: int) -> None:
        self.load(fd)

    def load(self, fd: int) -> None:
        self.fd, text = fd, os.pread(fd, os.fstat(fd).st_size, 0)
        lines = [
            os.fsdecode(text[at : at + _SLOT].partition(b"\n")[0].strip(b"\0")) for at in range(0, len(text), _SLOT)
        ]
        self._slots = {line: slot for slot, line in enumerate(lines) if line}
        self._unused = [slot for slot, line in enumerate(lines) if not line]
        self.unclaimed = set(self._slots)  # the lines that were there, and have not been added again

    def add(self, line: str) -> None:
        """Call before the stop."""
        self.unclaimed.discard(line)
        if line not in self._slots:
            self._slots[line] = self._unused.pop() if self._unused else len(self._slots)
            self._write(self._slots[line], os.fsencode(f"{line}\n"))

    def remove(self, line: str) -> None:
        self.unclaimed.discard(line)
        if (slot := self._slots.pop(line, None)) is not None:
            self._unused.append(slot)
            self._write(slot, bytes(_SLOT))

    def release_unclaimed(self) -> None:
        """Children are continued before their parents."""
        stopped = [tuple(map(int, line.split())) for line in self.unclaimed if line[0].isdigit()]
        for start_ticks, pid in sorted(stopped, reverse=True):
            send(start_ticks, pid, signal.SIGCONT)
        for line in list(self.unclaimed):
            if line.startswith("/"):
                write(line, "0")
            self.remove(line)

    def _write(self, slot: int, data: bytes) -> None:
        try:
            os.pwrite(self.fd, data[:_SLOT], slot * _SLOT)
        except OSError:
            pass
