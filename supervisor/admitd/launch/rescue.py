"""The daemon's side of the rescuer: the table of what must not stay stopped if the daemon ends."""

import os
import subprocess
from contextlib import suppress
from functools import cache

from admitd import keeper, syscalls
from admitd.keeper.rescuer import SLOT


class Rescue:
    def __init__(self) -> None:
        self._table = syscalls.memfd_create("stopped")
        self._slots: dict[str, int] = {}
        self._unused: list[int] = []
        self._rescuer: subprocess.Popen[bytes] | None = None

    def add(self, entry: str) -> None:
        """Call before the stop. Where no process can be started, it is left to the next daemon."""
        with suppress(OSError):
            if entry not in self._slots:
                self._slots[entry] = self._unused.pop() if self._unused else len(self._slots)
                os.pwrite(self._table, os.fsencode(f"{entry}\n"), self._slots[entry] * SLOT)
            if self._rescuer is None or self._rescuer.poll() is not None:
                self._rescuer = subprocess.Popen(
                    keeper.command("rescuer"),
                    stdin=subprocess.PIPE,
                    stdout=self._table,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )

    def remove(self, entry: str) -> None:
        if (slot := self._slots.pop(entry, None)) is not None:
            self._unused.append(slot)
            with suppress(OSError):
                os.pwrite(self._table, bytes(SLOT), slot * SLOT)


@cache
def rescue() -> Rescue:
    """One serves the whole daemon, from its first stop on."""
    return Rescue()
