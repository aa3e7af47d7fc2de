"""The ledger's format, and opening it. A ledger that cannot be understood is refused and left as it is."""

import os
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

from admitd.core.errors import LedgerFailed
from admitd.ledger import format2, summaries, wal

APPLICATION_ID = 0x61646D64  # "admd"

# MIGRATIONS[n] takes version n to n + 1. A released entry never changes, and tests/ledgers/ has a file of each version.
MIGRATIONS = [
    """
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE executions (
        id INTEGER PRIMARY KEY,
        ended REAL,   -- NULL while it is live
        handle TEXT,  -- its key or token, for finding it again
        body BLOB NOT NULL  -- core.model.Job as JSON
    );
    CREATE INDEX executions_live ON executions (id) WHERE ended IS NULL;
    CREATE INDEX executions_handle ON executions (handle) WHERE handle IS NOT NULL;
    CREATE TABLE steps (
        execution INTEGER NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL, output BLOB,
        PRIMARY KEY (execution, name)
    );
    CREATE TABLE sizes (key INTEGER PRIMARY KEY, learned REAL NOT NULL, peaks BLOB NOT NULL);
    CREATE TABLE scopes (key TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE workspaces (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    """,
    """
    UPDATE executions SET body = job_of_format_2(body);
    CREATE TABLE histories (key INTEGER PRIMARY KEY, learned REAL NOT NULL, body BLOB NOT NULL);
    INSERT INTO histories SELECT key, learned, history_of_format_2(peaks) FROM sizes;
    DROP TABLE sizes;
    CREATE TABLE summaries (
        id INTEGER PRIMARY KEY, owner INTEGER NOT NULL, tenant TEXT, name TEXT, title TEXT,
        created REAL, started REAL, ended REAL, seconds REAL, waited REAL, memory_seconds REAL, peak INTEGER,
        cpu REAL, io_read INTEGER, io_written INTEGER
    );
    -- Each of these has all the columns of one of the queries in ledger/usage.py.
    CREATE INDEX summaries_by_time ON summaries (created, started, ended, waited, memory_seconds);
    CREATE INDEX summaries_by_name ON summaries (
        owner, name, title, created, seconds, waited, memory_seconds, peak, cpu, io_read, io_written
    );
    CREATE INDEX summaries_by_tenant ON summaries (
        owner, tenant, created, seconds, waited, memory_seconds, peak, cpu, io_read, io_written
    );
    """,
]
VERSION = len(MIGRATIONS)


def damaged(path: str, problem: object) -> LedgerFailed:
    return LedgerFailed(
        f"the ledger {path} is damaged ({problem}), and was left as it is. Restore it from a copy, salvage it with "
        f"`sqlite3 {path} .recover`, or move it and its -wal file away to start with an empty one"
    )


def connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=2)


def open_ledger(path: str) -> sqlite3.Connection:
    """Creates, checks and migrates as needed."""
    try:
        if not os.path.exists(path):
            _create(path)
        _check(path)
        connection = connect(path)
        try:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608"
            )
            _migrate(connection)
        except BaseException:
            connection.close()
            raise
    except (OSError, sqlite3.OperationalError) as error:
        raise LedgerFailed(f"cannot use the ledger {path}: {error}. Check its folder's free space and rights") from None
    except sqlite3.Error as error:
        raise damaged(path, error) from None
    return connection


def _create(path: str) -> None:
    """It appears whole or not at all, so that an empty file can only mean damage."""
    if os.path.exists(f"{path}-wal") and os.path.getsize(f"{path}-wal"):
        raise damaged(path, "it is missing, but its -wal file is there")
    draft = f"{path}.new"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    with closing(connect(draft)) as connection:
        connection.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = {APPLICATION_ID}"
        )
        _migrate(connection)
        connection.execute("INSERT INTO meta VALUES ('tag', ?)", [secrets.token_hex(2)])
        connection.executescript("PRAGMA journal_mode = WAL")
    os.rename(draft, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _check(path: str) -> None:
    """Read-only, because any other connection folds the -wal file into the ledger when it is closed."""
    if not os.path.getsize(path):  # SQLite would delete its -wal file
        raise damaged(path, "it is empty")
    with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as connection:
        _check_content(connection, path)
        page_size = connection.execute("PRAGMA page_size").fetchone()[0]
    if (dropped := wal.dropped_commits(path, page_size)) > 1:
        raise damaged(path, f"a bad block in its -wal file hides {dropped} later commits")


def _check_content(connection: sqlite3.Connection, path: str) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise damaged(path, "it is not a ledger")
    if (version := _version(connection)) > VERSION:
        raise LedgerFailed(f"the ledger {path} has format {version}, and this admitd knows {VERSION}; upgrade admitd")
    if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, " ".join(verdict.split()))


def _migrate(connection: sqlite3.Connection) -> None:
    connection.create_function("job_of_format_2", 1, format2.job)
    connection.create_function("history_of_format_2", 1, format2.history)
    for version in range(_version(connection), VERSION):
        connection.executescript(f"BEGIN; {MIGRATIONS[version]}; PRAGMA user_version = {version + 1}")
        if version + 1 == VERSION:  # only now can the records be read
            summaries.fill(connection)
        connection.commit()
