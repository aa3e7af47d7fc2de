"""The daemon's time: seconds since the epoch, which never jump within a boot while an execution is live.

It is set from the wall clock at the first start in each boot, and at any start that finds nothing live. The wall clock
may be wrong at either end of such a step, so the steps are remembered, and a long one does not make a record older.
"""

import time
from typing import NamedTuple

import msgspec

from admitd.host.processes import boot_id
from admitd.ledger.store import Ledger

DRIFT = 1.0  # within a boot, a smaller difference from the wall clock is left alone
TRUSTED_SHARE = 0.1  # a step counts toward an age if it is at most this share of that age
NOTE_EVERY = 3600.0
MAX_STEPS = 256


class Step(NamedTuple):
    """The last time that was noted before the clock was set, and the first after."""

    before: float
    after: float


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._steps = msgspec.json.decode(ledger.setting("clock steps") or "[]", type=list[Step])
        self._offset = time.time() - _uptime()
        boot, _, text = (ledger.setting("clock") or "").partition(" ")
        saved = float(text or self._offset)
        self._noted = float(ledger.setting("clock noted") or saved)
        if boot != boot_id():
            self._set(Step(self._noted, self._offset))
        elif abs(self._offset - saved) > DRIFT and not ledger.ids_after(0, 1, live=True):
            self._set(Step(_uptime() + saved, self()))
        else:
            self._offset = saved
        self._offsets = {boot: saved, boot_id(): self._offset}
        self.started = self()

    def __call__(self) -> float:
        return _uptime() + self._offset

    def at(self, boot: str, uptime: float) -> float | None:
        """The time of a reading of CLOCK_BOOTTIME, if it is from this boot or from that of the last daemon."""
        return uptime + self._offsets[boot] if boot in self._offsets else None

    def cutoff(self, age: float) -> float:
        """What was recorded before this time is at least `age` seconds old, even if a wall clock was wrong."""
        moment = self() - age
        for before, after in reversed(self._steps):
            if moment >= after:
                break
            if after - before > TRUSTED_SHARE * age:
                moment -= after - before
        return moment

    def note(self) -> None:
        """Store the time now and then, so that this boot's length still counts in the next."""
        if self() - self._noted > NOTE_EVERY:
            self._save_noted()

    def _set(self, step: Step) -> None:
        if step.before != step.after:  # a new ledger has no earlier time
            self._steps = [*self._steps, step][-MAX_STEPS:]
            self._ledger.save_setting("clock steps", msgspec.json.encode(self._steps).decode())
        self._ledger.save_setting("clock", f"{boot_id()} {self._offset!r}")
        self._save_noted()

    def _save_noted(self) -> None:
        self._noted = self()
        self._ledger.save_setting("clock noted", repr(self._noted))
