"""A detached job's output on its way to the journal, under a user manager.

journald takes no extra fields from a user's units, so the keeper sends entries of its own. It also has one rate limit
for all of those units, and drops everybody's entries when that is passed. So the user's keepers share an allowance.
"""

from __future__ import annotations

import os
import time

from admitd.cpython import socket

WINDOW = 30  # seconds, as journald's own
# journald allows 10,000 entries or more. Its window can overlap two of ours, and the daemon has a share of this size.
SHARE = 2000
_SINGLE_LINES = 100  # in each window; after these, an entry holds several
_ENTRY = 4000  # bytes; journalctl leaves longer fields out of its JSON
_GATHER = 1.0
_SOCKET = "/run/systemd/journal/socket"


def user_unit() -> str | None:
    """The unit of a user manager that this process is in, if any."""
    try:
        with open("/proc/self/cgroup", "rb") as file:
            path = os.fsdecode(file.read().rpartition(b"0::")[2].strip())
    except OSError:
        return None
    return os.path.basename(path) if "/user@" in path else None


def current_window() -> int:
    return int(time.monotonic() // WINDOW)


def _take_from_share(window: int, leave: int) -> bool:
    """Count one entry, if more than `leave` are left. The file holds a window's number and its count."""
    fd = os.open(f"/run/user/{os.getuid()}/admitd-journal-share", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.lockf(fd, os.F_LOCK, 0)
        counted, taken = divmod(int.from_bytes(os.pread(fd, 8, 0)), SHARE + 1)
        if counted < window:
            counted, taken = window, 0
        return SHARE - taken > leave and os.pwrite(fd, (counted * (SHARE + 1) + taken + 1).to_bytes(8), 0) > 0
    finally:
        os.close(fd)


class UserJournal:
    def __init__(self, id: int, unit: str) -> None:
        self._id = id
        self._fields = f"SYSLOG_IDENTIFIER=admit\nPRIORITY=6\nADMIT_ID={id}\nUSER_UNIT={unit}\nMESSAGE\n".encode()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._pending = b""
        self._flushed = 0.0
        self._window = self._sent = 0
        self._is_cut_off = False

    def write(self, data: bytes) -> None:
        self._pending += data
        self._send_pending(whole_lines=time.monotonic() >= self._flushed + _GATHER)

    @property
    def due_in(self) -> float | None:
        """Seconds until `write` is to be called again, even with nothing to write."""
        return self._flushed + _GATHER - time.monotonic() if b"\n" in self._pending else None

    def flush(self) -> None:
        if self._pending and not self._pending.endswith(b"\n"):
            self._pending += b"\n"
        self._send_pending(whole_lines=True)

    def _send_pending(self, *, whole_lines: bool) -> None:
        """Send single lines and full entries, and with `whole_lines` also the lines that do not fill one."""
        if (window := current_window()) != self._window:
            self._window, self._sent, self._is_cut_off = window, 0, False
        while self._pending and not self._is_cut_off:
            is_single, is_full = self._sent < _SINGLE_LINES, len(self._pending) > _ENTRY
            end = (self._pending.find if is_single else self._pending.rfind)(b"\n", 0, _ENTRY + 1)
            if not is_full and (end < 0 or not (is_single or whole_lines)):
                return
            message = self._pending[: _ENTRY if end < 0 else end]
            self._pending = self._pending[len(message) + (end >= 0) :]
            # The more a job has sent, the more it leaves to the others, so a quiet one is still heard.
            self._is_cut_off = not self._send(message, leave=2 * self._sent + _SINGLE_LINES)
            if self._is_cut_off:
                self._send(b"admit: output is left out of the journal here; `admit logs %d` has it" % self._id, leave=0)
        self._pending = b""

    def _send(self, message: bytes, leave: int) -> bool:
        try:
            if not _take_from_share(self._window, leave):
                return False
            self._socket.sendto(self._fields + len(message).to_bytes(8, "little") + message + b"\n", _SOCKET)
        except OSError:
            return False
        self._sent, self._flushed = self._sent + 1, time.monotonic()
        return True
