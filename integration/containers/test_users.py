"""One system daemon for several users: identity, privacy, the operator and sandboxes."""

import json
import uuid

import pytest

from integration.service import MIB, SOCKET, Gate, Service


def test_a_job_has_its_callers_uid_and_groups(ada, bob):
    for user in (ada, bob):
        identity = user.sh("id")
        assert user.admit("run", "--", "id").stdout.strip() == identity
        assert user.admit("logs", "--follow", user.submit("--", "id")).stdout.strip() == identity


CALLERS = {
    "a group dropped": ["--reuid=ada", "--regid=ada", "--groups=admit"],
    "no further groups": ["--reuid=ada", "--regid=admit", "--clear-groups"],
    "ids without names": ["--reuid=54321", "--regid=54321", "--groups=admit,54322"],
}


@pytest.mark.parametrize("caller", CALLERS)
def test_a_detached_job_has_its_callers_ids_whatever_the_user_database_says(service, caller):
    dropped = ["setpriv", *CALLERS[caller]]
    id = service.sh([*dropped, "env", "--chdir=/", "admit", "submit", "--", "id"])
    assert service.admit("logs", "--follow", id).stdout.strip() == service.sh([*dropped, "id"])


def test_a_detached_job_has_none_of_the_daemons_privileges_or_hardening(ada):
    facts = "grep -E '^(CapEff|CapPrm|CapAmb|NoNewPrivs|Seccomp):' /proc/self/status; readlink /proc/self/ns/mnt"
    assert ada.admit("logs", "--follow", ada.submit("--", "sh", "-c", facts)).stdout.strip() == ada.sh(facts)


def test_users_see_only_the_sizes_of_each_others_work(service, ada, bob):
    id = ada.submit("-m", "48M", "--name", "private-name", "--", "sh", "-c", "sleep 600 # private-word")
    unit = ada.reaches(id, "ALLOCATED")["unit"]
    for view in (["list", "--all"], ["status"], ["why"]):
        assert "private-" not in bob.admit(*view).stdout + json.dumps(bob.json(*view))
    assert "private-" not in bob.sh(["systemctl", "show", unit]) + bob.admit("metrics").stdout
    assert [each["memory_reserved"] for each in bob.json("status")["running"]] == [48 * MIB]
    assert service.show(id)["name"] == "private-name"


def test_users_cannot_act_on_each_others_work(ada, bob):
    running, reserved = ada.submit("--", "sleep", "600"), int(ada.admit("reserve", "-m", "32M").stdout)
    ada.reaches(running, "ALLOCATED")
    process = bob.host.start(["sleep", "600"], user="bob")
    attempts = [(verb, running) for verb in ("show", "logs", "wait", "stop", "clear")]
    for attempt in (*attempts, ("cancel", reserved), ("clear", reserved), ("bind", reserved, process.pid)):
        assert "another user" in bob.admit(*attempt, status=125).stderr
    assert "not yours" in ada.admit("bind", reserved, process.pid, status=125).stderr
    assert [each["state"] for each in ada.json("list")] == ["ALLOCATED", "RESERVED"]
    process.kill()


def test_only_the_operator_drains_shuts_down_and_repairs(service, ada):
    for verb in (["drain"], ["drain", "--undo"], ["shutdown"], ["repair", "0" * 16], ["breaker", "reset", "host"]):
        assert "operator" in ada.admit(*verb, status=125).stderr
    id = ada.submit("--", "sleep", "600")
    service.admit("stop", id)
    assert "stopped by the operator" in ada.show(id)["reason"]


def test_someone_outside_the_group_cannot_connect(service):
    eve = Service(service.host, "eve", {"ADMIT_SOCKET": SOCKET})
    assert "join its group, admit" in eve.admit("run", "--", "true", status=125).stderr
    readable = eve.sh("find /var/lib/admitd/{ledger.db*,ledger.db-wal,jobs} -readable 2>/dev/null", check=False)
    assert readable == ""


def test_a_secret_in_the_environment_stays_out_of_every_record(service):
    secret, gate = uuid.uuid4().hex, Gate(service.host)
    ada = Service(service.host, "ada", {"TOKEN": secret})
    id = ada.submit("--key", "with-a-secret", "--", *gate.then("sh", "-c", "echo ${#TOKEN}"))
    unit = ada.reaches(id, "ALLOCATED")["unit"]

    def files():
        return service.sh(["grep", "-rlsD", "skip", secret, "/var/lib/admitd", "/run/systemd"], check=False).split()

    (spec,) = files()
    assert service.sh(["stat", "--format=%a %U", spec]) == "600 root"
    assert secret not in service.sh(["systemctl", "show", unit]) + json.dumps(service.show(id))
    gate.open()
    assert ada.admit("logs", "--follow", id).stdout == "32\n"
    service.story(id)
    service.eventually(lambda: not files())
    assert secret not in service.sh("journalctl --all --output=export")


SANDBOXES = {
    "mnt namespace": "unshare --mount",
    "net namespace": "unshare --net",
    "pid namespace": "unshare --pid --fork --mount-proc",
    "no_new_privs": "setpriv --no-new-privs",
    "seccomp filter": "systemd-run --quiet --wait --pipe --property=SystemCallFilter=~@swap",
}


@pytest.mark.parametrize("name", SANDBOXES)
def test_submit_is_refused_from_a_sandbox_that_run_keeps(service, name):
    inside = SANDBOXES[name].split()
    refused = service.host.run([*inside, "admit", "submit", "--", "true"], check=False)
    assert refused.returncode == 125 and name in refused.stderr and "admit run" in refused.stderr
    facts = "grep -E '^(NoNewPrivs|Seccomp)' /proc/self/status; readlink /proc/self/ns/*"
    service.sh([*inside, "bash", "-c", 'bare=$(sh -c "$0") && test "$bare" = "$(admit run -- sh -c "$0")"', facts])
