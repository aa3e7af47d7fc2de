"""Time since the epoch that never jumps within a boot, not even across a restart of the daemon."""

import time

from admitd.host.processes import boot_id
from admitd.ledger.store import Ledger


class Clock:
    def __init__(self, ledger: Ledger) -> None:
        boot, _, offset = (ledger.setting("clock") or "").partition(" ")
        if boot == boot_id():
            self._offset = float(offset)
        else:
            self._offset = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
            ledger.save_setting("clock", f"{boot_id()} {self._offset!r}")

    def __call__(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) + self._offset
