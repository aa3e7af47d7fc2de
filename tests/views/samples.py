"""Answers of the daemon for the pure renderers. They are built from the protocol's types, so they cannot drift."""

import json

import msgspec

from admitd.protocol import types
from tests.harness import MIB

NOW = 1_900_000_000.0
HOSTILE = "[bold red]x[/] \x1b[2J\n日本語\u202e"


def _json(value):
    return json.loads(msgspec.json.encode(value))


def execution(id=1, **fields):
    base = {
        "state": "ALLOCATED",
        "owner": 0,
        "command": ("make", "all"),
        "elastic": False,
        "memory_limit": 400 * MIB,
        "memory_reserved": 400 * MIB,
        "memory_credit": 100 * MIB,
        "memory_peak": 120 * MIB,
        "paused": False,
        "limits": types.Limits(),
        "backend": "process",
        "created": NOW - 70,
        "started": NOW - 60,
        "ended": None,
    } | dict.fromkeys(("disk_reserved", "disk_credit", "inodes_reserved", "inodes_credit"), 0)
    return _json(types.Execution(id=id, **base | fields))


def waiter(id, **fields):
    blocker = {"kind": "pool", "message": f"reason-{id} is a lack of memory", "remedy": "a job ends"}
    return execution(id, **{"state": "WAITING", "started": None, "position": id, "blockers": [blocker]} | fields)


def status(running=(), waiting=(), **fields):
    base = {
        "version": "0.1.0",
        "pid": 7,
        "uid": 0,
        "system": False,
        "started": NOW - 600,
        "socket": "/socket",
        "config": "/config.toml",
        "backend": "systemd",
        "enforcement": "kernel",
        "controllers": ["cpu", "io", "memory", "pids"],
        "problems": [],
        "draining": False,
        "max_running": 8,
        "memory": types.Memory(*(size * MIB for size in (2048, 1500, 100, 900, 64, 200, 300, 400))),
        "pressure": types.Pressure(True, {"cpu": 1, "memory": 0, "io": 0}, []),
        "counts": types.Counts(len(waiting), 0, len(running), 0, 0),
        "open_scopes": 0,
        "happenings": {},
        "outcomes": {},
        "ledger": types.LedgerHealth("/ledger.db", 4096, 1, None),
    }
    return _json(types.Status(running=list(running), waiting=list(waiting), **base | fields))
