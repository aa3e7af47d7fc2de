"""Calls to the service manager. They block and hold the GIL, so the daemon makes them through a helper process."""

from typing import Any

from pystemd.dbusexc import DBusBaseError
from pystemd.dbuslib import DBus, DBusAddress, apply_signature, path_encode
from pystemd.systemd1.unit_signatures import KNOWN_UNIT_SIGNATURES, signature_array

from admitd.launch.properties import SIGNATURES, Properties

__all__ = ["Bus", "DBusBaseError"]

_SYSTEMD = b"org.freedesktop.systemd1"
_PATH = b"/org/freedesktop/systemd1"
_MANAGER = _SYSTEMD + b".Manager"

KNOWN_UNIT_SIGNATURES.update({name.encode(): signature.encode() for name, signature in SIGNATURES.items()})


class Bus:
    def __init__(self, address: str) -> None:
        """An empty address means the system bus."""
        self._bus = DBusAddress(address.encode(), False) if address else DBus()
        self._bus.open()
        self._removed: list[tuple[str, str]] = []
        self._signals = 0
        self._own_jobs: set[str] = set()
        self._stopped: list[str] = []
        self._bus.match_signal(_SYSTEMD, _PATH, _MANAGER, b"JobRemoved", self._on_removed)
        self._bus.match_signal(_SYSTEMD, _PATH, _MANAGER, b"JobNew", self._on_new)
        self._call(b"Subscribe", [])  # without it, the manager tells a client only of that client's own jobs

    def fileno(self) -> int:
        return int(self._bus.get_fd())

    def removed_jobs(self) -> list[tuple[str, str]]:
        """Each with its result. Call it after every other call too: a signal that came meanwhile is buffered."""
        self._take_signals()
        removed, self._removed = self._removed, []
        return removed

    def stopped_scopes(self) -> list[str]:
        """Those that somebody else has had the manager stop since the last call. One that just ends gets no job."""
        stopped, self._stopped = self._stopped, []
        return stopped

    def catch_up(self) -> None:
        """Take in all signals that the manager has sent so far."""
        self._bus.call_method(_SYSTEMD, _PATH, b"org.freedesktop.DBus.Peer", b"Ping", [])  # earlier signals come first
        self._take_signals()

    def _take_signals(self) -> None:
        while True:
            count = self._signals
            if self._bus.process().get_type() == 0 and self._signals == count:
                return

    def describe(self) -> tuple[str, int]:
        """The manager's cgroup and pid."""
        cgroup = self._bus.get_property(_SYSTEMD, _PATH, _MANAGER, b"ControlGroup", b"s")
        broker = b"org.freedesktop.DBus"
        arguments = apply_signature(b"s", [_SYSTEMD])
        pid = self._bus.call_method(broker, b"/org/freedesktop/DBus", broker, b"GetConnectionUnixProcessID", arguments)
        return cgroup.decode(), pid.body

    def start_transient(self, unit: str, properties: Properties) -> str:
        """Returns the manager's job."""
        arguments = apply_signature(b"ss", [unit, "fail"]) + signature_array(properties)
        return self._queue(b"StartTransientUnit", arguments + apply_signature(b"a(sa(sv))", [[]]))

    def start(self, unit: str) -> str:
        return self._queue(b"StartUnit", apply_signature(b"ss", [unit, "replace"]))

    def stop(self, unit: str) -> str:
        return self._queue(b"StopUnit", apply_signature(b"ss", [unit, "replace"]))

    def set_properties(self, unit: str, properties: Properties) -> None:
        self._call(b"SetUnitProperties", apply_signature(b"sb", [unit, True]) + signature_array(properties))

    def unit_result(self, unit: str) -> tuple[str, str]:
        """Its ActiveState and Result."""
        path = path_encode(_PATH + b"/unit", unit.encode())
        state = self._bus.get_property(_SYSTEMD, path, _SYSTEMD + b".Unit", b"ActiveState", b"s")
        kind = b".Scope" if unit.endswith(".scope") else b".Service"
        return state.decode(), self._bus.get_property(_SYSTEMD, path, _SYSTEMD + kind, b"Result", b"s").decode()

    def scope_cgroup(self, unit: str) -> str:
        """Empty unless it is active."""
        path = path_encode(_PATH + b"/unit", unit.encode())
        return str(self._bus.get_property(_SYSTEMD, path, _SYSTEMD + b".Scope", b"ControlGroup", b"s").decode())

    def reset_failed(self, unit: str) -> None:
        self._call(b"ResetFailedUnit", apply_signature(b"s", [unit]))

    def list_units(self, pattern: str, most: int) -> list[tuple[str, str]]:
        """Names, each with its ActiveState; the failed ones first."""
        units = self._call(b"ListUnitsByPatterns", apply_signature(b"asas", [[], [pattern]]))
        return sorted(((unit[0].decode(), unit[3].decode()) for unit in units), key=lambda u: u[1] != "failed")[:most]

    def _call(self, method: bytes, arguments: list[Any]) -> Any:
        return self._bus.call_method(_SYSTEMD, _PATH, _MANAGER, method, arguments).body

    def _queue(self, method: bytes, arguments: list[Any]) -> str:
        job = str(self._call(method, arguments).decode())
        self._own_jobs.add(job)
        return job

    def _on_new(self, message: Any, error: object = None, userdata: object = None) -> None:
        message.process_reply(False)
        _, job, unit = message.body
        self._signals += 1
        if job.decode() not in self._own_jobs and unit.startswith(b"admit-") and unit.endswith(b".scope"):
            self._stopped.append(unit.decode())

    def _on_removed(self, message: Any, error: object = None, userdata: object = None) -> None:
        message.process_reply(False)
        _, job, _, result = message.body
        self._signals += 1
        self._own_jobs.discard(job.decode())
        self._removed.append((job.decode(), result.decode()))
