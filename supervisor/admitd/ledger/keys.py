"""A search of the executions by the beginning of their key."""

import sqlite3

from admitd.ledger.store import key_handle


def search(
    db: sqlite3.Connection, uid: int, tenant: str | None, prefix: str, after: str | None, count: int
) -> list[int]:
    """The latest execution of each of the first `count` keys past `after`, among those that are `prefix` and digits."""
    stem = key_handle(uid, tenant, prefix)[:-2]  # without the closing quote and bracket
    first = stem + "/" if after is None else key_handle(uid, tenant, after)  # "/" and ":" enclose the digits
    query = "SELECT max(id) FROM executions WHERE handle > ? AND handle < ? GROUP BY handle ORDER BY handle LIMIT ?"
    return [row[0] for row in db.execute(query, (first, stem + ":", count))]
