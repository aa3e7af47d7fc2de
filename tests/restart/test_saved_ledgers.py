"""tests/ledgers/ has a ledger that each released format wrote. They never change, and must always open whole."""

import asyncio
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from admitd.daemon.storage.workspaces import Record
from admitd.ledger import schema
from admitd.ledger.store import Ledger, key_handle
from tests.restart.support import edited, ended

SAVED = Path(__file__).parents[1] / "ledgers"


@pytest.fixture(params=range(1, schema.VERSION + 1), ids="v{}".format)
def saved(request, site):
    site.state.mkdir(parents=True)
    return shutil.copyfile(SAVED / f"v{request.param}.db", site.state / "ledger.db")


def assert_holds(value, stored):
    """Decoding skips a field that it does not know, so a renamed one would vanish without an error."""
    if isinstance(stored, dict):
        for name, field in stored.items():
            assert_holds(value[name], field)
    elif isinstance(stored, list):
        for pair in zip(value, stored, strict=True):
            assert_holds(*pair)
    else:
        assert value == stored


def test_every_record_is_read(saved):
    async def read():
        with closing(Ledger(str(saved))) as ledger:
            assert [job.id for job in ledger.live()] == [4]
            assert ledger.find(key_handle(0, "web", "release-1")) == 1
            assert ledger.step(2, "fetch").output == b"fetched\n"
            assert [peaks for _, peaks in ledger.sizes()] == [(7364608,)] * 3
            jobs = [ledger.get(id) for id in range(1, 5)]
            return {"executions": jobs, "scopes": ledger.scopes(), "workspaces": ledger.workspaces(Record)}

    tables = asyncio.run(read())
    with closing(sqlite3.connect(saved)) as ledger:
        for table, records in tables.items():
            stored = [json.loads(body) for (body,) in ledger.execute(f"SELECT body FROM {table}")]
            assert stored
            assert_holds(json.loads(msgspec.json.encode(records)), stored)


def test_daemon_goes_on_from_it(site, saved):
    with edited(site, 4) as waiter:
        waiter["owner"] = {"uid": os.geteuid(), "gid": os.getegid()}
    with closing(sqlite3.connect(saved)) as ledger, ledger:
        ledger.execute("DELETE FROM workspaces")  # its path is not this test's for cleanup to look at
        ledger.execute("UPDATE executions SET ended = ? WHERE ended IS NOT NULL", [time.time()])  # against retention
    (site.state / "jobs").mkdir()
    inherit = {"environment": [], "umask": 0o22, "nice": 0, "rlimits": []}
    spec = {"command": waiter["request"]["command"], "cwd": "/", "inherit": inherit}
    (site.state / "jobs" / f"{waiter['spool']}.env").write_text(json.dumps(spec))
    site.start()
    assert [ended(site, id)["outcome"] for id in range(1, 5)] == ["succeeded", "stopped", "failed", "succeeded"]
    assert site.client().logs(4) == b"still here\n"
    assert site.show(2)["failed_step"] == "upload"
    assert site.call("Admit")["execution"]["id"] == 5
