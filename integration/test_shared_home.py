"""Two hosts with one home folder, as the workers of a cluster have."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from integration.conftest import booted
from integration.hosts import Container, HostError
from integration.hosts.enclosure import require
from integration.hosts.project import CHECKOUT
from integration.service import Service
from tests.harness import TIMEOUT, Site

HOLD_THE_LOCK = """
import os, sys, time
lock = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
os.lockf(lock, os.F_LOCK, 0)
open("/run/locked", "w")
time.sleep(600)
"""


@pytest.fixture(scope="module")
def shared():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        with booted(Container(shares=[folder])) as first, booted(Container(shares=[folder])) as second:
            yield folder, first, second


@pytest.fixture
def home(shared):
    home = Path(tempfile.mkdtemp(dir=shared[0]))
    (home / ".config/admitd").mkdir(parents=True)
    (home / ".config/admitd/config.toml").write_text("[pressure]\nenabled = false\n")
    return home


@pytest.fixture
def hosts(shared, home):
    hosts = [Service(host, env={"HOME": str(home), "XDG_RUNTIME_DIR": None}) for host in shared[1:]]
    yield hosts
    for host in hosts:
        host.admit("shutdown", "--cancel")


def ledger_of(host):
    return host.json("status")["ledger"]["path"]


def names(host):
    return [each["name"] for each in host.json("list", "--all")]


def with_released_ledger(home):
    """Only its ended executions are left in it: the others name files and folders that are not here."""
    state = home / ".local/state/admitd"
    state.mkdir(parents=True)
    with closing(sqlite3.connect(shutil.copy(CHECKOUT / "tests/ledgers/v1.db", state / "ledger.db"))) as ledger, ledger:
        ledger.executescript(
            "DELETE FROM workspaces; DELETE FROM executions WHERE ended IS NULL;"
            "UPDATE executions SET ended = strftime('%s', 'now')"
        )
    return state


def test_hosts_that_start_together_each_keep_a_daemon_and_a_ledger(hosts):
    jobs = [host.start("run", "--name", f"on-{index}", "--", "true") for index, host in enumerate(hosts)]
    assert [job.wait().returncode for job in jobs] == [0, 0]
    ledgers = [ledger_of(host) for host in hosts]
    assert len(set(ledgers)) == 2
    for host in hosts:
        host.admit("shutdown")
    for index in (1, 0):
        hosts[index].admit("wait", hosts[index].submit("--name", "later", "--scratch", "--", "true"))
        assert (ledger_of(hosts[index]), sorted(names(hosts[index]))) == (ledgers[index], ["later", f"on-{index}"])


def test_a_folder_without_an_owner_goes_whole_to_the_first_host_and_survives_its_renaming(hosts, home):
    state, (first, second) = with_released_ledger(home), hosts
    assert first.submit("--", "true") == 4
    assert second.submit("--", "true") == 1
    first.sh("admit shutdown; hostname renamed")
    assert first.submit("--", "true") == 5
    assert (ledger_of(first), len(names(first))) == (f"{state}/ledger.db", 5)


def test_a_folder_without_an_owner_stays_with_the_host_whose_daemon_holds_it(hosts, home):
    state, (first, second) = with_released_ledger(home), hosts
    holder = first.host.start([first.host.python, "-c", HOLD_THE_LOCK, f"{state}/lock"])
    first.host.wait_until("test -e /run/locked")
    assert second.submit("--", "true") == 1
    holder.kill()
    holder.wait()
    second.admit("shutdown")
    assert second.submit("--", "true") == 2
    assert first.submit("--", "true") == 4


def test_on_a_network_filesystem_hosts_with_one_machine_id_differ_by_name(tmp_path):
    """FUSE stands in for the network. Each visit has a pid namespace of its own, so nothing outlives it."""
    try:
        require("bindfs")
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except (HostError, OSError) as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    site = Site(tmp_path).self_starting()
    site.state.parent.mkdir()
    script = """
        hostname "$0"; bindfs "$XDG_STATE_HOME" "$XDG_STATE_HOME"
        admit run --name "$0" -- true; admit list --all --json; admit shutdown >&2
    """

    def visit(name):
        command = ["unshare", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script, name]
        listed = subprocess.run(command, env=site.env, stdout=subprocess.PIPE, timeout=TIMEOUT, check=True).stdout
        return [each["name"] for each in json.loads(listed)]

    assert [visit(name) for name in ("one", "two", "one")] == [["one"], ["two"], ["one", "one"]]
