"""On which host each request key was started. Only that host's ledger has the key, and the host may be away."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from admitd.core.errors import LedgerFailed
from admitd.core.job.durable import KEY_KEPT
from admitd.protocol.addresses import usual_user_state

Key = Sequence[str]  # a tenant, or an empty string, and a request's key

_NEWEST_KEPT = 100_000  # these stay whatever their age, so that a wrong clock does not expire them
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS homes (
        tenant TEXT, key TEXT, command TEXT NOT NULL, host TEXT NOT NULL, started REAL NOT NULL, UNIQUE (tenant, key)
    );
"""


def this_host() -> str:
    """Names the daemon that this process's environment leads to. Unlike a worker's address, it outlasts a restart."""
    machine = ""
    with suppress(OSError), open("/etc/machine-id") as file:
        machine = file.read(8).strip()
    place = os.environ.get("ADMIT_SOCKET") or usual_user_state()
    return f"{os.uname().nodename} (machine {machine or 'unknown'}, uid {os.geteuid()}, {place!a})"


class Homes:
    """The scheduler's file of them, which is made for the first key."""

    def __init__(self) -> None:
        self._path = f"{usual_user_state()}-dask/keys.db"
        self._connection: sqlite3.Connection | None = None

    def of(self, key: Key) -> str | None:
        with self._transaction() as database:
            return self._find(database, key)

    def commands(self, tenant: str, prefix: str) -> dict[str, str]:
        """The keys that are `prefix` and a number, each with the digest of its command."""
        query = "SELECT key, command FROM homes WHERE tenant = ? AND key >= ? AND key < ?"
        with self._transaction() as database:
            return dict(database.execute(query, (tenant, f"{prefix}0", f"{prefix}:")))  # ":" follows the digits

    def claim(self, key: Key, command: str, host: str, *, take_over: bool) -> bool:
        """False if another host has it. Otherwise the claim is on disk when this returns."""
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")  # other schedulers of this user share the file
            if self._find(database, key) not in (None, host) and not take_over:
                return False
            now = time.time()
            row = database.execute("REPLACE INTO homes VALUES (?, ?, ?, ?, ?)", (*key, command, host, now)).lastrowid
            expired = (row or 0) - _NEWEST_KEPT, now - KEY_KEPT
            database.execute("DELETE FROM homes WHERE rowid <= ? AND started < ?", expired)
            return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    @staticmethod
    def _find(database: sqlite3.Connection, key: Key) -> str | None:
        row = database.execute("SELECT host FROM homes WHERE tenant = ? AND key = ?", key).fetchone()
        return row[0] if row else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._connection is None:
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                self._connection = sqlite3.connect(self._path)
                self._connection.executescript(_SCHEMA)
            with self._connection:
                yield self._connection
        except (OSError, sqlite3.Error) as error:
            self.close()
            raise LedgerFailed(
                f"the Dask scheduler cannot keep its record of keys in {self._path}: {error}. Mend that, or start "
                "the scheduler with XDG_STATE_HOME set to a folder that it can write"
            ) from None
