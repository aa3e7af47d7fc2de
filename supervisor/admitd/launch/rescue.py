"""The daemon's side of the rescuer: it keeps one running, and takes over from the one that the last daemon left."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache

import psutil

from admitd import keeper, syscalls
from admitd.host import processes
from admitd.host.children import module_path
from admitd.host.processes import Stat
from admitd.keeper import stops
from admitd.keeper.stops import Stops

_DEPUTY = (sys.executable, "-S", "-P", "-m", f"{__package__}.deputy")
_PATIENCE = 5.0  # for a killed rescuer to end


class Rescue(Stops):
    def __init__(self) -> None:
        super().__init__(syscalls.memfd_create("stops"))
        self._rescuer: subprocess.Popen[bytes] | None = None
        self.is_deputy = False  # its parent is the rescuer
        self.is_inherited = False  # the table tells exactly what the last daemon left stopped

    def succeed(self, name: str) -> None:
        """Go on with the table of this name. It has a rescuer at every moment, and only one writer."""
        os.close(self.fd)
        for stat in (earlier := _holders(name)):
            with suppress(OSError):
                self.fd, self.is_inherited = os.open(f"/proc/{stat.pid}/fd/1", os.O_RDWR), True
                break
        if self.is_inherited:
            self._keep_rescuer()
        else:
            self.fd = syscalls.memfd_create(name)
        deadline = time.monotonic() + _PATIENCE
        while earlier and time.monotonic() < deadline:
            for stat in earlier:  # a rescuer before its deputy, whose end would make it continue everything
                stops.send(stat.start_ticks, stat.pid, signal.SIGKILL)
            time.sleep(0.001)
            earlier = _holders(name)
        self.load(self.fd)

    def add(self, line: str) -> None:
        super().add(line)
        if not self.is_deputy:
            self._keep_rescuer()

    def _keep_rescuer(self) -> None:
        """Where no process can be started, it is left to the next daemon."""
        with suppress(OSError):
            if self._rescuer is None or self._rescuer.poll() is not None:
                self._rescuer = subprocess.Popen(
                    keeper.command("rescuer", *_DEPUTY),
                    stdin=subprocess.PIPE,
                    stdout=self.fd,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=os.environ | {"PYTHONPATH": module_path()},
                    start_new_session=True,
                )


def _holders(name: str) -> list[Stat]:
    """The rescuers and deputies that other daemons of this user have left with that table, oldest first."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError):
            path = f"/proc/{pid}/fd/1"
            is_table = os.readlink(path) == f"/memfd:{name} (deleted)" and os.stat(path).st_uid == os.geteuid()
            if is_table and (stat := processes.stat(pid)) and stat.ppid != os.getpid():
                found.append(stat)
    return sorted(found, key=lambda stat: (stat.start_ticks, stat.pid))


@cache
def rescue() -> Rescue:
    """One serves the whole process."""
    return Rescue()
