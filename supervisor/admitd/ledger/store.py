"""What is stored in the ledger, and how it is found again."""

import asyncio
import sqlite3
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import msgspec

from admitd.core.breaker.scopes import Scope
from admitd.core.history import History
from admitd.core.job.lifecycle import FINAL
from admitd.core.job.model import Job, Outcome
from admitd.ledger import schema, summaries
from admitd.ledger.reserve import Reserve
from admitd.ledger.writer import Writer
from admitd.protocol.encoding import encode

T = TypeVar("T")


class SavedStep(NamedTuple):
    digest: str
    output: bytes | None


class Aged(NamedTuple):
    id: int
    ended: float
    keyed: bool


def key_handle(uid: int, tenant: str | None, key: str) -> str:
    return f"k{(uid, tenant, key)!a}"


def token_handle(uid: int, token: str) -> str:
    return f"t{(uid, token)!a}"


def handle_of(job: Job) -> str | None:
    """A repeated Admit that finds nothing starts nothing twice, so only a detached job's token needs the index."""
    uid, request = job.owner.uid, job.request
    if request.key:
        return key_handle(uid, request.tenant, request.key)
    return token_handle(uid, request.token) if job.detached and request.token else None


class Ledger:
    """Reads see what has been committed. They use a connection of their own, and never wait for the disk's sync."""

    def __init__(self, path: str) -> None:
        self.path = path
        reserve = Reserve(path)
        reserve.release(to_open=True)  # the first commit takes back what SQLite's files and the socket did not need
        self.writer = Writer(schema.open_ledger(path), path, reserve)
        self._reader = schema.connect(path)

    def close(self) -> None:
        self._reader.close()
        self.writer.close()

    # Executions

    def save(self, job: Job, *, lazy: bool = False, prompt: bool = True) -> None:
        def write(connection: sqlite3.Connection) -> None:
            row = job.id, job.attempt.ended if job.state in FINAL else None, handle_of(job), encode(job)
            connection.execute("REPLACE INTO executions VALUES (?, ?, ?, ?)", row)
            if job.state in FINAL:
                connection.execute(summaries.STORE, summaries.summary_of(job, job.created))
            elif job.spent > 1:  # it may have been resumed
                connection.execute("DELETE FROM summaries WHERE id = ?", [job.id])

        # An end that was lost in a restart would be worked out anew, without its cause.
        vital = job.state in FINAL and job.attempt.outcome is not Outcome.REFUSED
        self.writer.put(job.id, write, lazy=lazy, prompt=prompt, vital=vital)

    def last_id(self) -> int:
        """Retention never removes the newest execution, so no id is given twice."""
        return self._rows("SELECT max(id) FROM executions")[0][0] or 0

    def live(self) -> list[Job]:
        return self._decoded(Job, "SELECT body FROM executions WHERE ended IS NULL ORDER BY id")

    def get(self, id: int) -> Job | None:
        return next(iter(self._decoded(Job, "SELECT body FROM executions WHERE id = ?", id)), None)

    def find(self, handle: str) -> int | None:
        found: int | None = self._rows("SELECT max(id) FROM executions WHERE handle = ?", handle)[0][0]
        return found

    def ids_after(self, id: int, count: int, *, live: bool) -> list[int]:
        query = f"SELECT id FROM executions WHERE id > ? {'AND ended IS NULL' if live else ''} ORDER BY id LIMIT ?"
        return [row[0] for row in self._rows(query, id, count)]

    def ended_after(self, id: int, count: int) -> list[Aged]:
        query = (
            "SELECT id, ended, handle LIKE 'k%' FROM executions WHERE id > ? AND ended IS NOT NULL ORDER BY id LIMIT ?"
        )
        return [Aged(id, ended, bool(keyed)) for id, ended, keyed in self._rows(query, id, count)]

    def forget(self, ids: Sequence[int]) -> None:
        """Leaves an execution that has been resumed meanwhile."""

        def write(connection: sqlite3.Connection) -> None:
            for id in ids:
                if connection.execute("DELETE FROM executions WHERE id = ? AND ended IS NOT NULL", [id]).rowcount:
                    connection.execute("DELETE FROM steps WHERE execution = ?", [id])
                    connection.execute("DELETE FROM summaries WHERE id = ?", [id])

        self.writer.put(object(), write)

    # Steps

    def step(self, id: int, name: str) -> SavedStep | None:
        rows = self._rows("SELECT digest, output FROM steps WHERE execution = ? AND name = ?", id, name)
        return SavedStep(*rows[0]) if rows else None

    def step_totals(self, id: int) -> tuple[int, int]:
        """How many steps are saved, and their bytes of output."""
        count, size = self._rows("SELECT count(*), total(length(output)) FROM steps WHERE execution = ?", id)[0]
        return count, int(size)

    def save_step(self, id: int, name: str, step: SavedStep) -> None:
        self._put(("step", id, name), "REPLACE INTO steps VALUES (?, ?, ?, ?)", id, name, *step)

    # What was learned from earlier runs

    def histories(self) -> Iterator[tuple[int, History]]:
        for key, body in self._rows("SELECT key, body FROM histories ORDER BY learned"):
            yield key, self._decode(History, body)

    def histories_before(self, moment: float, count: int) -> list[int]:
        return [row[0] for row in self._rows("SELECT key FROM histories WHERE learned < ? LIMIT ?", moment, count)]

    def save_history(self, key: int, history: History | None, now: float) -> None:
        if history:
            self._put(("history", key), "REPLACE INTO histories VALUES (?, ?, ?)", key, now, encode(history), lazy=True)
        else:
            self._put(("history", key), "DELETE FROM histories WHERE key = ?", key, lazy=True)

    # Scopes, workspaces and settings

    def scopes(self) -> list[Scope]:
        return self._decoded(Scope, "SELECT body FROM scopes")

    def save_scope(self, scope: Scope) -> None:
        self._put(("scope", scope.key), "REPLACE INTO scopes VALUES (?, ?)", ascii(scope.key), encode(scope))

    def forget_scope(self, scope: Scope) -> None:
        self._put(("scope", scope.key), "DELETE FROM scopes WHERE key = ?", ascii(scope.key))

    def workspaces(self, kind: type[T]) -> list[T]:
        return self._decoded(kind, "SELECT body FROM workspaces ORDER BY id")

    def save_workspace(self, id: int, record: msgspec.Struct) -> None:
        self._put(("workspace", id), "REPLACE INTO workspaces VALUES (?, ?)", id, encode(record))

    def forget_workspace(self, id: int) -> None:
        self._put(("workspace", id), "DELETE FROM workspaces WHERE id = ?", id)

    def setting(self, name: str) -> str | None:
        rows = self._rows("SELECT value FROM meta WHERE name = ?", name)
        return rows[0][0] if rows else None

    def save_setting(self, name: str, value: str) -> None:
        self._put(("meta", name), "REPLACE INTO meta VALUES (?, ?)", name, value)

    # The file

    async def scan(self, read: Callable[[sqlite3.Connection], T]) -> T:
        """For queries that may read many rows. They run in a thread, and all of them see the same commit."""

        def work() -> T:
            try:
                with closing(schema.connect(self.path)) as connection:
                    connection.executescript("PRAGMA temp_store = MEMORY; BEGIN")  # the disk may be full
                    return read(connection)
            except sqlite3.Error as error:
                raise schema.damaged(self.path, error) from None

        return await asyncio.to_thread(work)

    def _pragma(self, name: str) -> int:
        return int(self._rows(f"PRAGMA {name}")[0][0])

    def size(self) -> int:
        return self._pragma("page_count") * self._pragma("page_size")

    def spare_bytes(self) -> int:
        return self._pragma("freelist_count") * self._pragma("page_size")

    def compact(self, pages: int) -> None:
        def write(connection: sqlite3.Connection) -> None:
            for _ in range(pages):  # Python steps this statement once, and each step frees one page
                connection.execute("PRAGMA incremental_vacuum(1)").fetchall()

        self.writer.put("compact", write)

    def _put(self, row: Hashable, statement: str, *values: object, lazy: bool = False) -> None:
        self.writer.put(row, lambda connection: connection.execute(statement, values), lazy=lazy)

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._reader.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise schema.damaged(self.path, error) from None

    def _decoded(self, kind: type[T], query: str, *values: object) -> list[T]:
        return [self._decode(kind, row[0]) for row in self._rows(query, *values)]

    def _decode(self, kind: type[T], body: bytes) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise schema.damaged(self.path, f"a record cannot be read: {error}") from None
