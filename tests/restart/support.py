import json
import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.harness import BACKEND, eventually, is_alive

process_backend_only = pytest.mark.skipif(BACKEND != "process", reason="a cgroup proves the end without a keeper")


def gated(name, then="exit 0"):
    """A command that adds its name to `ran`, waits for the file of that name, and goes on with `then`."""
    return ["sh", "-c", f"echo {name} >>ran; until [ -e {name} ]; do sleep 0.03; done; {then}"]


def ran(site):
    path = site.work / "ran"
    return path.read_text().split() if path.exists() else []


def submit(site, command, memory="64M", **options):
    return site.client().submit(command, cwd=site.work, env=site.env, memory=memory, **options).id


def running(site, name, then="exit 0", **options):
    """The execution of a gated detached job, once its command runs."""
    id = submit(site, gated(name, then), **options)
    eventually(lambda: name in ran(site))
    return site.show(id)


def let_go(site, *names):
    for name in names:
        (site.work / name).touch()


def ended(site, id):
    return site.call("Wait", id=id)["execution"]


def await_gone(pids):
    eventually(lambda: not any(map(is_alive, pids)))


def kill_all(pids):
    """The keeper is first, so that it cannot report the others."""
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        await_gone([pid])


def assert_nothing_held(site):
    status = site.status()
    assert not any(status["counts"].values()), status
    assert (status["memory"]["used"], status["memory"]["promised"]) == (0, 0)
    assert not list(site.state.glob("jobs/*.env"))


@contextmanager
def edited(site, id):
    """An execution's record in the ledger of a daemon that is down."""
    with closing(sqlite3.connect(site.state / "ledger.db")) as ledger, ledger:
        job = json.loads(ledger.execute("SELECT body FROM executions WHERE id = ?", [id]).fetchone()[0])
        yield job
        ledger.execute("UPDATE executions SET body = ? WHERE id = ?", [json.dumps(job).encode(), id])


def error_of(reply):
    return reply.get("error", "").rpartition(".")[2]
