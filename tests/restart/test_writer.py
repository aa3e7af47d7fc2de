"""Where a commit runs. Each takes as long as the test says, on a clock of the test's own."""

import asyncio
import sqlite3
import threading
from types import SimpleNamespace

import pytest

from admitd.ledger import writer
from admitd.ledger.writer import QUICK, STREAK, STREAK_LASTS, Writer

FAST, SLOW = (0, QUICK / 2), (0, 2 * QUICK)  # the pause before a commit, and its time
LATE = (2 * STREAK_LASTS, QUICK / 2)


@pytest.fixture
def on_the_loop(monkeypatch):
    """Says of each commit whether it ran on the loop."""
    clock, places = SimpleNamespace(now=1.0, takes=0.0), []
    monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: clock.now))

    class Timed(sqlite3.Connection):
        def commit(self):
            super().commit()
            clock.now += clock.takes
            places.append(threading.current_thread() is threading.main_thread())

    async def commit(commits, may_block):
        connection = sqlite3.connect(":memory:", factory=Timed, isolation_level=None, check_same_thread=False)
        ledger = Writer(connection, ":memory:")
        ledger.may_block = lambda: may_block
        for pause, clock.takes in commits:
            clock.now += pause
            ledger.put("row", lambda connection: connection.execute("PRAGMA user_version = 1"))
            await asyncio.wait_for(ledger.synced(), 30)
        ledger.close()
        return places

    return lambda commits, may_block=True: asyncio.run(commit(commits, may_block))


def test_a_slow_commit_sends_the_next_ones_to_the_thread(on_the_loop):
    proof = [FAST] * STREAK
    assert on_the_loop([*proof, FAST, SLOW, *proof, FAST]) == [*[False] * STREAK, True, True, *[False] * STREAK, True]


def test_a_disk_that_was_quick_a_while_ago_must_show_it_again(on_the_loop):
    assert not any(on_the_loop([*[FAST] * STREAK, LATE, FAST, LATE, FAST]))


def test_a_loop_with_something_to_watch_never_commits(on_the_loop):
    assert not any(on_the_loop([FAST] * 3 * STREAK, may_block=False))
