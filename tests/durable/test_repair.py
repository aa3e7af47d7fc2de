"""Capabilities, blocked runs and their repair."""

import os
import signal

import pytest

from admitd import errors
from tests.harness import eventually

TWO_STEPS = "set -e; admit step a --needs net -- echo a; admit step b --needs gpu -- echo b"


def blocked(site, *options):
    said = site.admit("run", *options, status=125).stderr
    execution = site.json("list", "--all")[-1]
    assert execution["outcome"] == "blocked" and f"`admit repair {execution['ticket']['id']}`" in said
    return execution["ticket"]


def test_the_config_grants_by_user_group_and_tenant(site):
    me = os.geteuid()
    rules = {"mine": {"users": [me]}, "ours": {"groups": [os.getegid()]}, "theirs": {"users": [me + 1]}}
    site.start(capabilities=rules | {"ci": {"users": [me], "tenants": ["ci"]}})
    site.admit("run", "--needs", "mine,ours,ci", "--tenant", "ci", "--", "true")
    ticket = blocked(site, "--needs", "mine,theirs,ci,unheard-of", "--", "touch", "ran")
    assert ticket["shortfall"] == ["ci", "theirs", "unheard-of"]
    assert not (site.work / "ran").exists()
    assert site.wire().call("Admit", needs=["theirs"])["error"] == "io.admitd.Admission.Blocked"


def test_bad_repairs_change_nothing_and_a_good_one_is_for_that_run_only(daemon):
    ticket = blocked(daemon, "--needs", "gpu,net", "--", "echo", "ran")["id"]
    other = blocked(daemon, "--needs", "gpu,net", "--", "true")["id"]
    before = daemon.show(1), daemon.show(2)
    for arguments, complaint in [
        ([ticket, "--grant", "gpu"], "too narrow"),
        ([ticket, "--grant", "gpu,net,root"], "too wide"),
        (["1" + other[1:]], "not the current ticket"),
        (["99" + other[1:]], "no ticket of this daemon"),
        (["nonsense"], "no ticket of this daemon"),
    ]:
        assert complaint in daemon.admit("repair", *arguments, status=125).stderr
    assert "is blocked until" in daemon.admit("resume", 1, status=125).stderr
    assert (daemon.show(1), daemon.show(2)) == before
    assert "admit resume 1" in daemon.admit("repair", ticket, "--grant", "net,gpu").stdout
    repaired = daemon.restart().show(1)
    assert "already repaired" in daemon.admit("repair", ticket, status=125).stderr
    assert daemon.show(1) == repaired
    assert daemon.admit("resume", 1).stdout == "ran\n"
    blocked(daemon, "--needs", "gpu,net", "--", "echo", "ran")


def test_racing_repairs_apply_once(daemon):
    ticket, wires = blocked(daemon, "--needs", "gpu", "--", "true")["id"], [daemon.wire() for _ in range(8)]
    for wire in wires:
        wire.send("Repair", {"ticket": ticket})
    assert sorted(wire.receive().get("error", "") for wire in wires) == ["", *["io.admitd.Admission.Conflict"] * 7]
    assert [event["what"] for event in daemon.show(1)["history"]].count("repaired") == 1


def test_each_blocked_step_gets_a_new_ticket_and_the_old_one_is_stale(daemon):
    client, first = daemon.client(), blocked(daemon, "--", "sh", "-c", TWO_STEPS)
    assert (first["shortfall"], daemon.show(1)["failed_step"]) == (["net"], "a")
    client.repair(first["id"])
    assert client.wait(client.resume(1, detach=True, env=daemon.env).id).outcome == "blocked"
    with pytest.raises(errors.Conflict, match="not the current ticket"):
        client.repair(first["id"])
    client.repair(client.show(1).ticket.id, ["gpu"])
    assert daemon.admit("resume", 1).stdout == "a\nb\n"


def test_a_repeat_of_a_blocked_key_gets_the_same_ticket(daemon):
    first = blocked(daemon, "--key", "k", "--needs", "gpu", "--", "true")
    assert blocked(daemon, "--key", "k", "--needs", "gpu", "--", "true") == first


def test_a_grant_in_the_config_makes_the_repair_needless(daemon):
    blocked(daemon, "--needs", "gpu", "--", "true")
    daemon.configure(capabilities={"gpu": {"users": [os.geteuid()]}})
    daemon.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.call("Plan", needs=["gpu"])["fits"])
    daemon.admit("resume", 1)


def test_attempts_and_repairs_share_a_budget_of_eight(daemon):
    client = daemon.client()
    client.repair(blocked(daemon, "--needs", "gpu", "--", "false")["id"])
    assert [client.resume(1).returncode for _ in range(6)] == [1] * 6
    with pytest.raises(errors.LimitReached, match="8 attempts and repairs"):
        client.resume(1)


def test_a_repair_that_would_leave_no_attempt_is_refused(daemon):
    client, job = daemon.client(), "test -e late && admit step a --needs gpu -- true"
    daemon.admit("run", "--", "sh", "-c", job, status=1)
    for _ in range(5):
        client.resume(1)
    (daemon.work / "late").touch()
    ticket = client.resume(1, env=daemon.env).execution.ticket
    with pytest.raises(errors.LimitReached):
        client.repair(ticket.id)
