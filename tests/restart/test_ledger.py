"""A ledger is opened whole, migrated, or refused by name and left as it is."""

import select
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from admitd.core.errors import LedgerFailed
from admitd.ledger import schema
from admitd.ledger.reserve import Reserve
from tests.harness import MIB, PROGRAMS, TIMEOUT, eventually, is_alive
from tests.restart.support import ended, let_go, running


def contents(site):
    return {name: path.read_bytes() for name in ("ledger.db", "ledger.db-wal") if (path := site.state / name).exists()}


def refusal(site):
    before = contents(site)
    daemon = site.popen([PROGRAMS / "admitd"], stderr=subprocess.PIPE, text=True)
    said = daemon.communicate(timeout=TIMEOUT)[1]
    assert daemon.returncode == 1
    assert str(site.state / "ledger.db") in said
    assert "Traceback" not in said
    assert contents(site).items() >= before.items()
    return said


@pytest.mark.parametrize(
    ("number", "name", "blocks"),
    [(signal.SIGTERM, "ledger.db", (0, 3)), (signal.SIGKILL, "ledger.db-wal", (0, 9))],
    ids=["database", "wal"],
)
def test_zeroed_block_is_refused_and_the_job_goes_on(daemon, number, name, blocks):
    job = running(daemon, "job", "exit 7")
    for _ in range(10):
        daemon.call("Admit", memory=MIB)
    daemon.kill(number)
    path = daemon.state / name
    whole = path.read_bytes()
    try:
        for block in blocks:
            path.write_bytes(whole[: block * 4096] + bytes(4096) + whole[(block + 1) * 4096 :])
            assert "is damaged" in refusal(daemon)
    finally:
        path.write_bytes(whole)
    assert all(map(is_alive, job["holders"]))
    let_go(daemon.start(), "job")
    assert ended(daemon, job["id"])["exit_code"] == 7


SLOW_DISK = """
import os, sys, time
from admitd.daemon.rpc import dispatch
from admitd.daemon import main
from admitd.ledger.writer import Writer
commit, (gate, patience) = Writer._commit, sys.argv[1:3]
def held(writer):
    while os.path.exists(gate):
        time.sleep(0.01)
    return commit(writer)
Writer._commit, dispatch.LOOK_PATIENCE = held, float(patience)
del sys.argv[1:]
sys.exit(main.main())
"""


@pytest.mark.parametrize(("patience", "answered"), [(600, False), (0.05, True)], ids=["slow", "hung"])
def test_a_look_waits_for_the_commit_of_what_it_shows_but_not_for_ever(site, patience, answered):
    gate = site.folder / "gate"
    site.start([sys.executable, "-c", SLOW_DISK, gate, patience]).call("Admit", memory=MIB)
    canceller, looker = site.wire(), site.wire()
    gate.touch()
    try:
        canceller.send("Cancel", {"id": 1})
        eventually(lambda: site.call("Plan", memory=1024 * MIB)["fits"])
        looker.send("Show", {"id": 1})
        assert bool(select.select([looker.socket], [], [], TIMEOUT if answered else 0.3)[0]) == answered
    finally:
        gate.unlink()
    assert looker.receive()["parameters"]["execution"]["state"] == "CANCELLED"


def test_torn_last_commit_is_no_damage(daemon):
    for _ in range(3):
        daemon.call("Admit", memory=MIB)
    daemon.kill()
    path = daemon.state / "ledger.db-wal"
    whole = path.read_bytes()
    path.write_bytes(whole[:-4096] + bytes(4096))
    assert daemon.start().show(2)["state"] == "RESERVED"


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["empty", "text"])
def test_other_file_is_not_taken_for_a_new_ledger(tmp_path, content):
    (path := tmp_path / "ledger.db").write_bytes(content)
    with pytest.raises(LedgerFailed, match="is damaged"):
        schema.open_ledger(str(path))
    assert path.read_bytes() == content


def test_newer_version_is_refused(site):
    site.state.mkdir(parents=True)
    with closing(schema.open_ledger(str(site.state / "ledger.db"))) as ledger:
        ledger.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
    assert "upgrade admitd" in refusal(site)


def test_migration_is_applied_once_and_whole_or_not_at_all(tmp_path, monkeypatch):
    def opened(*later):
        monkeypatch.setattr(schema, "MIGRATIONS", [*released, *later])
        monkeypatch.setattr(schema, "VERSION", len(schema.MIGRATIONS))
        return closing(schema.open_ledger(path))

    path, released = str(tmp_path / "odd ?#%.db"), schema.MIGRATIONS
    with opened() as ledger:
        tag = ledger.execute("SELECT value FROM meta").fetchall()
    step = "CREATE TABLE copies AS SELECT value FROM meta"
    with pytest.raises(LedgerFailed):
        opened(f"{step}; SELECT * FROM missing")
    with opened() as ledger, pytest.raises(sqlite3.OperationalError):
        ledger.execute("SELECT * FROM copies")
    for _ in range(2):
        with opened(step) as ledger:
            assert ledger.execute("SELECT * FROM copies").fetchall() == tag
            assert ledger.execute("PRAGMA user_version").fetchone() == (len(released) + 1,)


def test_state_folder_need_not_be_utf8(site):
    site.env["XDG_STATE_HOME"] = str(site.folder / "caf\udce9")
    assert site.start().status()["ledger"]["path"].endswith("/admitd/ledger.db")
    assert site.admit("run", "--", "echo", "hello").stdout == "hello\n"


def test_the_reserve_does_not_make_anew_a_state_folder_that_was_moved(tmp_path):
    (state := tmp_path / "state").mkdir()
    reserve = Reserve(f"{state}/ledger")
    moved = state.rename(tmp_path / "moved")
    reserve.refill()
    assert not state.exists()
    moved.rename(state)
    reserve.refill()
    assert reserve.release()
