"""Tells the journal and the followers of what is on disk, or could not be put there."""

import asyncio
from collections.abc import Callable

from admitd.core.effects import Recorded
from admitd.core.job.model import Job
from admitd.daemon.storage.journal import Entry
from admitd.keeper.journal import SHARE, current_window, user_unit
from admitd.ledger.writer import Writer
from admitd.protocol.types import Notice

GATHER = 0.005  # entries are written together, and after the replies that wait for the same commit
# Under a user manager, journald's rate limit is shared with the user's other units. Past the daemon's share of it,
# events are gathered for longer, and several go into one entry.
CROWDED_GATHER = 0.25
_MERGED = 25


def _merge(entries: list[Entry]) -> Entry:
    """A field may be repeated, so the entry is still found by each of its executions and scopes."""
    merged: Entry = {"MESSAGE": "\n".join(str(entry["MESSAGE"]) for entry in entries), "PRIORITY": 6}
    for name in ("ADMIT_ID", "ADMIT_SCOPE"):
        merged[name] = list(dict.fromkeys(entry[name] for entry in entries if name in entry))
    return merged


class Publisher:
    def __init__(self, writer: Writer, write_entries: Callable[[list[Entry]], None]) -> None:
        self._writer, self._write_entries = writer, write_entries
        self._entries: list[Entry] = []
        self._has_share = user_unit() is not None
        self._window = self._written = 0
        self.followers: list[Callable[[Job, Notice], None]] = []

    def publish(self, entry: Entry) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_later(CROWDED_GATHER if self._room() <= 0 else GATHER, self.flush)
        self._entries.append(entry)

    def announce(self, effect: Recorded) -> None:
        if self.followers:
            job, event = effect.job, effect.event
            notice = Notice(job.id, event.time, event.what, event.state, effect.outcome, event.detail)
            self._writer.after_commit(lambda _: self._tell(job, notice))

    def flush(self) -> None:
        if entries := self._entries:
            self._entries = []
            if len(entries) > self._room():
                entries = [_merge(entries[start : start + _MERGED]) for start in range(0, len(entries), _MERGED)]
            self._written += len(entries)
            self._writer.after_commit(lambda _: self._write_entries(entries))

    def _room(self) -> float:
        if (window := current_window()) != self._window:
            self._window, self._written = window, 0
        return SHARE - self._written if self._has_share else float("inf")

    def _tell(self, job: Job, notice: Notice) -> None:
        for follower in list(self.followers):
            follower(job, notice)
