"""Tells the journal and the followers of what is on disk, or could not be put there."""

import asyncio
from collections.abc import Callable

from admitd.core.effects import Recorded
from admitd.core.model import Job
from admitd.daemon.journal import Entry
from admitd.ledger.writer import Writer
from admitd.protocol.types import Notice

GATHER = 0.005  # entries are written together, and after the replies that wait for the same commit


class Publisher:
    def __init__(self, writer: Writer, write_entries: Callable[[list[Entry]], None]) -> None:
        self._writer, self._write_entries = writer, write_entries
        self._entries: list[Entry] = []
        self.followers: list[Callable[[Job, Notice], None]] = []

    def publish(self, entry: Entry) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_later(GATHER, self.flush)
        self._entries.append(entry)

    def announce(self, effect: Recorded) -> None:
        if self.followers:
            job, event = effect.job, effect.event
            notice = Notice(job.id, event.time, event.what, event.state, effect.outcome, event.detail)
            self._writer.after_commit(lambda _: self._tell(job, notice))

    def flush(self) -> None:
        if entries := self._entries:
            self._entries = []
            self._writer.after_commit(lambda _: self._write_entries(entries))

    def _tell(self, job: Job, notice: Notice) -> None:
        for follower in list(self.followers):
            follower(job, notice)
