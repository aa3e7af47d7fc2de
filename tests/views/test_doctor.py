import json
import os

import pytest

from admitd.cli import daemons
from admitd.cli.checks import access, host, state
from tests.harness import TIMEOUT
from tests.views.samples import status


def doctor(site, exit_status):
    report = json.loads(site.admit("doctor", "--json", status=exit_status).stdout)
    assert report["ok"] == (exit_status == 0)
    assert all(bool(each["fix"]) == (each["level"] in ("warning", "fault")) for each in report["findings"])
    return {each["check"]: each for each in report["findings"]}


def paste(site, command):
    assert site.popen(["sh", "-c", command]).wait(TIMEOUT) == 0


def test_draining_is_no_fault_and_its_fix_works(daemon):
    daemon.call("Drain")
    found = doctor(daemon, 0)
    assert {"daemon", "config", "ledger", "backend", "enforcement", "controllers", "pressure"} <= found.keys()
    paste(daemon, found["draining"]["fix"])
    assert not daemon.status()["draining"]


def test_a_bad_config_is_named_when_no_daemon_can_start(site):
    found = doctor(site.self_starting(memory={"poool": "1G"}), 1)
    assert (found["daemon"]["level"], found["config"]["level"]) == ("fault", "fault")
    assert "did you mean pool?" in found["config"]["message"]
    assert {"backend", "pressure"} <= found.keys()


def test_a_damaged_ledger_is_left_alone_and_its_fix_keeps_it(daemon):
    daemon.call("Shutdown")
    daemon.daemon.wait(TIMEOUT)
    ledger = daemon.state / "ledger.db"
    damaged = ledger.read_bytes()[:8192] + bytes(8192) + ledger.read_bytes()[16384:]
    ledger.write_bytes(damaged)
    found = doctor(daemon, 1)["ledger"]
    assert found["level"] == "fault"
    assert sorted(daemon.state.glob("ledger*")) == [ledger, daemon.state / "ledger.db-reserve"]
    paste(daemon, found["fix"])
    assert [each.read_bytes() for each in daemon.state.glob("damaged.*/*") if each.is_file()] == [damaged]
    assert daemon.start().status()["ledger"]["error"] is None


def test_a_daemon_is_found_by_its_process_and_by_its_lock(daemon):
    assert daemons.Running(daemon.daemon.pid, os.geteuid(), system=False) in daemons.running()
    assert daemons.lock_holder(daemon.state) == daemon.daemon.pid
    daemon.kill()
    assert daemons.lock_holder(daemon.state) is None


@pytest.mark.parametrize(
    "command", ["man admitd", "python3 /bin/admitd --check-config", "python3 /bin/admit run admitd"]
)
def test_what_only_mentions_the_daemon_is_none(command):
    assert not daemons.is_daemon(command.split())


def test_a_shared_host_is_told_to_use_the_system_daemon():
    running = [daemons.Running(7, 0, system=True), daemons.Running(8, 4_000_000, system=False)]
    (found,) = access.competitors("usable", status(system=True), running)
    assert "usermod -aG admit 4000000" in found.fix
    (found,) = access.competitors("absent", status(), running[1:])
    assert "build-deb" in found.fix


def test_a_controller_that_is_not_delegated_differs_from_one_that_the_host_lacks():
    _, withheld, absent = host.enforcement(status(controllers=["memory", "pids"]), {"io", "memory", "pids"})
    assert "not delegated io," in withheld.message
    assert "Delegate=" in withheld.fix
    assert "lacks cpu," in absent.message


def test_a_host_without_psi_is_told_that_the_gate_is_off():
    (found,) = host.pressure(status(pressure={"enabled": True, "levels": {}, "closed": []}))
    assert "no PSI, so the pressure gate is off" in found.message


def test_a_ledger_that_takes_no_commits_is_a_fault(tmp_path):
    failing = status(ledger={"error": "the disk is full"})
    assert state.ledger(f"{tmp_path}/ledger.db", failing, system=False)[1:3] == ("fault", "the disk is full")
