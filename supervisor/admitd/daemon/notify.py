"""What the service manager is told: readiness, a live status line, and that the loop still turns."""

import os

from sdnotify import SystemdNotifier

from admitd.core.quantities import format_size
from admitd.daemon.engine import Engine

_STATUS_EVERY = 0.25


class Notifier:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._send = SystemdNotifier().notify
        self._line = ""
        self._due = False
        if os.environ.pop("NOTIFY_SOCKET", None):
            engine.after_changes.append(self._changed)
        if os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid()) and "WATCHDOG_USEC" in os.environ:
            self._ping(int(os.environ["WATCHDOG_USEC"]) / 3e6)

    def ready(self) -> None:
        self._update()
        self._send("READY=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _ping(self, interval: float) -> None:
        self._send("WATCHDOG=1")
        self._engine.loop.call_later(interval, self._ping, interval)

    def _changed(self) -> None:
        if not self._due:
            self._due = True
            self._engine.loop.call_later(_STATUS_EVERY, self._update)

    def _update(self) -> None:
        """The line holds nothing that a caller wrote: sdnotify drops a message with a character outside Latin-1."""
        core, self._due = self._engine.core, False
        line = (
            f"{len(core.running)} running, {core.waiting} waiting; {format_size(core.budget.claimed)} of the "
            f"{format_size(core.policy.pool)} pool claimed{'; draining' if core.draining else ''}"
        )
        if line != self._line:
            self._line = line
            self._send(f"STATUS={line}")
