"""tests/ledgers/ has ledgers that each released format wrote. They never change, and must always open whole."""

import asyncio
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from operator import attrgetter
from pathlib import Path

import msgspec
import pytest

from admitd.core.errors import LedgerFailed
from admitd.core.job.model import Code, Job
from admitd.daemon.storage.workspaces import Record
from admitd.ledger import format2, schema
from admitd.ledger.store import Ledger, key_handle
from tests.harness import MIB, TIMEOUT
from tests.ledgers.write import FOLDER, HOLD, LEARNED
from tests.restart.support import edited, ended

SAVED = Path(__file__).parents[1] / "ledgers"
BUSY = ["v1-busy.db", *(f"v{version}.db" for version in range(2, schema.VERSION + 1))]  # written by write.py

RENAMED = {"granted": "grant.time", "attempt": "attempt.number", "credit": "attempt.use"}
WORKED_OUT_AGAIN = {"guess", "known", "expected", "plateau", "grew", "settled", "busy", "spared_until"}
HOLDER = {"boot_id": "b", "pid": 7, "start_ticks": 8}
RARE_FIELDS = {  # with those in the files, all that format 1 has
    "group": [1, 2],
    "least": 11,
    "loans": {"3": 12},
    "paused": 13.5,
    "paused_for": 14.5,
    "pauses": 15,
    "unit": "admit-1.scope",
    "cgroup": "/admit.slice/admit-1.scope",
    "members": [HOLDER],
    "trace_step": 0.4,
    "interrupted": True,
    "input_spent": True,
    "preparing": True,
    "steps_dropped": 16,
    "evidence": {"holder_digest": "d", "outcome": "failed", "ended": 17.5},
}


def install(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(SAVED / name, folder / "ledger.db")


def rows(path, query):
    with closing(sqlite3.connect(path)) as ledger:
        return ledger.execute(query).fetchall()


def reading(path, read):
    async def run():
        with closing(Ledger(str(path))) as ledger:
            return read(ledger)

    return asyncio.run(run())


def assert_holds(value, stored):
    """Decoding skips a field that it does not know, so a renamed one would vanish without an error."""
    if isinstance(stored, dict):
        for name, field in stored.items():
            assert_holds(value[name] if isinstance(value, dict) else getattr(value, name), field)
    elif isinstance(stored, list):
        for pair in zip(value, stored, strict=True):
            assert_holds(*pair)
    else:
        assert value == stored


def assert_holds_format_1(job, stored):
    for name in stored.keys() - WORKED_OUT_AGAIN:
        if name in RENAMED:
            value = attrgetter(RENAMED[name])(job)
        else:
            (home,) = (each for each in (job, job.grant, job.attempt, job.places) if name in each.__struct_fields__)
            value = getattr(home, name)
        assert_holds(msgspec.to_builtins(value, str_keys=True) if name == "loans" else value, stored[name])


@pytest.mark.parametrize("name", ["v1.db", *BUSY])
def test_every_stored_field_is_read(name, tmp_path):
    path = install(name, tmp_path)
    is_format_1 = rows(path, "PRAGMA user_version") == [(1,)]
    jobs, scopes, workspaces = (
        [json.loads(body) for (body,) in rows(path, f"SELECT body FROM {table}")]
        for table in ("executions", "scopes", "workspaces")
    )
    unchanged = ["SELECT id, ended, handle FROM executions", "SELECT * FROM steps", "SELECT * FROM meta"]
    before = [rows(path, query) for query in unchanged]
    assert all([jobs, scopes, workspaces, *before])

    def check(ledger):
        for stored in jobs:
            job = ledger.get(stored["id"])
            if is_format_1:
                assert_holds_format_1(job, stored)
            else:
                assert_holds(json.loads(msgspec.json.encode(job)), stored)
        assert_holds(json.loads(msgspec.json.encode(ledger.scopes())), scopes)
        assert_holds(json.loads(msgspec.json.encode(ledger.workspaces(Record))), workspaces)
        assert ledger.find(key_handle(0, "web", "release-1")) == 1
        assert ledger.step(2, "fetch").output == b"fetched\n"

    reading(path, check)
    assert [rows(path, query) for query in unchanged] == before


def test_fields_that_few_jobs_have_are_migrated_too():
    stored = {"id": 1, "owner": {"uid": 0, "gid": 0}, "request": {}, "known": True, "guess": 99, **RARE_FIELDS}
    job = msgspec.json.decode(format2.job(json.dumps(stored).encode()), type=Job)
    assert_holds_format_1(job, stored)
    assert job.grant.protected == 99


def test_peaks_and_the_meaning_of_verdicts_are_migrated(tmp_path):
    path = install("v1-busy.db", tmp_path)
    peaks = {key: json.loads(peaks) for key, peaks in rows(path, "SELECT key, peaks FROM sizes")}
    histories, lapsed = reading(path, lambda ledger: (dict(ledger.histories()), ledger.get(9)))
    assert {key: [run.peak for run in history.runs] for key, history in histories.items()} == peaks
    assert lapsed.attempt.verdict.code is Code.LAPSED


def test_one_damaged_record_does_not_stop_the_migration(tmp_path):
    path = install("v1-busy.db", tmp_path)
    with closing(sqlite3.connect(path)) as ledger, ledger:
        ledger.execute("UPDATE executions SET body = x'7b22ff' WHERE id = 3")
    assert reading(path, lambda ledger: [job.id for job in ledger.live()]) == [15, 16, 17, 18, 19]
    with pytest.raises(LedgerFailed, match="a record cannot be read"):
        reading(path, lambda ledger: ledger.get(3))


MIGRATE = """
import itertools, os, resource, sys
from admitd.ledger import format2, schema
convert, count = format2.job, itertools.count()
if sys.argv[2] == "kill":
    format2.job = lambda body: os.kill(os.getpid(), 9) if next(count) == 4000 else convert(body)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
schema.open_ledger(sys.argv[1])
"""


@pytest.mark.parametrize(("trouble", "status"), [("kill", -signal.SIGKILL), ("no room", 1)])
def test_a_migration_that_is_cut_short_changes_nothing_and_is_made_again(tmp_path, trouble, status):
    path = install("v1-busy.db", tmp_path)
    with closing(sqlite3.connect(path)) as ledger, ledger:  # more than SQLite's cache holds, so that pages are written
        copy = "INSERT INTO executions SELECT ?, ended, NULL, body FROM executions WHERE id = 2"
        ledger.executemany(copy, ([id] for id in range(100, 5000)))
    before = rows(path, "SELECT * FROM executions")
    result = subprocess.run([sys.executable, "-c", MIGRATE, path, trouble], capture_output=True, timeout=TIMEOUT)
    assert result.returncode == status
    assert trouble == "kill" or b"free space" in result.stderr
    after = shutil.copytree(tmp_path, tmp_path / "copy") / "ledger.db"  # reading it would tidy its -wal file
    assert (rows(after, "PRAGMA user_version"), rows(after, "SELECT * FROM executions")) == ([(1,)], before)
    reading(path, lambda ledger: assert_holds_format_1(ledger.get(4999), json.loads(before[-1][3])))


def adopt(site, name, waiters):
    """Gives the site a saved ledger, and the files that its waiting detached jobs need."""
    with closing(sqlite3.connect(install(name, site.state))) as ledger, ledger:
        ledger.execute("DELETE FROM workspaces")  # their paths are not this test's for cleanup to look at
        ledger.execute("UPDATE executions SET ended = ? WHERE ended IS NOT NULL", [time.time()])  # against retention
        ledger.execute(f"UPDATE {'sizes' if name.startswith('v1') else 'histories'} SET learned = ?", [time.time()])
    (site.state / "jobs").mkdir()
    for id in waiters:
        with edited(site, id) as waiter:
            waiter["owner"] = {"uid": os.geteuid(), "gid": os.getegid()}
        inherit = {"environment": [], "umask": 0o22, "nice": 0, "rlimits": []}
        spec = {"command": waiter["request"]["command"], "cwd": "/", "inherit": inherit}
        (site.state / "jobs" / f"{waiter['spool']}.env").write_text(json.dumps(spec))
    return site.start(memory={"default": "32M"})


def test_daemon_goes_on_from_the_first_ledger(site):
    adopt(site, "v1.db", [4])
    assert [ended(site, id)["outcome"] for id in range(1, 5)] == ["succeeded", "stopped", "failed", "succeeded"]
    assert site.client().logs(4) == b"still here\n"
    assert site.call("Admit")["execution"]["id"] == 5


@pytest.mark.parametrize("name", BUSY)
def test_daemon_goes_on_after_a_power_cut(site, name):
    adopt(site, name, [17, 18])
    outcomes = [ended(site, id)["outcome"] for id in (1, 2, 4, 15, 16, 17, 18, 19)]
    assert outcomes == ["succeeded", "stopped", "memory-limit", "unknown", "unknown", *["succeeded"] * 2, "stopped"]
    assert (site.client().logs(17), site.client().logs(18)) == (b"still here\n", b"after\n")
    assert site.show(2)["failed_step"] == "upload"
    assert site.call("Admit")["execution"]["id"] == 20


@pytest.mark.skipif(os.geteuid() != 0, reason="the saved keys and sizes are root's")
@pytest.mark.parametrize("name", BUSY)
def test_keys_and_learned_sizes_serve_the_same_commands(site, name):
    adopt(site, name, [17, 18])
    ended(site, 18)
    folder = f"{FOLDER}/work"
    repeat = site.call("Admit", command=["true"], cwd=folder, tenant="web", key="release-1")
    assert (repeat["joined"], repeat["execution"]["id"]) == (True, 1)
    for request in [*({"command": each} for each in LEARNED), {"command": HOLD.split()[:1], "name": "nightly"}]:
        execution = site.call("Admit", cwd=folder, **request)["execution"]
        assert execution["memory_reserved"] > 96 * MIB
        assert "learned" in site.show(execution["id"])["history"][1]["detail"], request
        site.call("Cancel", id=execution["id"])
