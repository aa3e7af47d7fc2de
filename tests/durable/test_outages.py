"""The breaker in a running daemon. Its rules are in tests/core/test_breaker.py."""

import pytest

from tests.harness import BACKEND, TIMEOUT, eventually, is_alive, until_exists

QUOTA = "quota:api"
TRIPPED = ("open", "probing")  # a short cooldown can be over before the reply


def trip(site, scope=QUOTA):
    client = site.client()
    for _ in range(3):
        state = client.report_scope(client.run(["false"], uses=scope).execution.id, scope).state
    assert state in TRIPPED


def states(site):
    return {scope["name"]: scope["state"] for scope in site.call("ListScopes")["scopes"]}


def test_a_hundred_jobs_wait_out_an_outage(site):
    probe = f"echo probe >>{site.work}/probes; until [ -e {site.work}/up ]; do sleep 0.02; done"
    site.start(breaker={"cooldown": "0.1s", "probes": {QUOTA: probe}}, queue={"max_running": 1})
    with site.client().reserve():
        ids = [site.call("Admit", uses=[QUOTA], wait=False)["execution"]["id"] for _ in range(103)]
    for id, expected in zip(ids, (["closed"], ["closed"], TRIPPED), strict=False):
        site.reaches(id, "RESERVED")
        assert site.json("breaker", "report", id, QUOTA)[0]["state"] in expected
        site.call("Clear", id=id)
    canary, *rest = ids[3:]
    assert "breaker for quota:api" in site.admit("why", rest[-1]).stdout
    site.admit("run", "--", "true")
    assert site.status()["counts"]["waiting"] == 100
    (site.work / "up").touch()
    site.reaches(canary, "RESERVED")
    site.configure(queue={"max_running": 200}, memory={"default": "1M"})
    assert states(site.restart()) == {QUOTA: "half-open"}
    assert site.status()["counts"]["waiting"] == 99
    work = site.popen(until_exists(site.work / "done"))
    site.call("Bind", id=canary, pid=work.pid)
    (site.work / "done").touch()
    site.call("Clear", id=canary, exit_code=work.wait(TIMEOUT))
    eventually(lambda: site.status()["counts"]["reserved"] == 99)
    assert states(site) == {QUOTA: "closed"}
    assert (site.work / "probes").read_text() == "probe\n"
    if BACKEND == "process" and (site.state / "admitd.log").exists():
        eventually(lambda: f"quota:api is closed: its canary, execution {canary}, succeeded" in site.complaints)


def test_an_open_scope_survives_a_restart_until_it_is_reset(daemon):
    trip(daemon)
    id = daemon.submit("--uses", QUOTA, "--", "true")
    assert "quota:api: open for another" in daemon.restart().admit("breaker", "list").stdout
    assert "breaker" in daemon.admit("run", "--uses", QUOTA, "--max-wait", "0", "--", "true", status=75).stderr
    assert "has not run" in daemon.admit("breaker", "report", id, QUOTA, status=125).stderr
    assert "no scope" in daemon.admit("breaker", "reset", "quota:typo", status=125).stderr
    assert daemon.admit("breaker", "reset", QUOTA).stdout == "quota:api: closed\n"
    daemon.admit("wait", id)


def test_scopes_are_checked_again_at_the_launch(daemon):
    early = daemon.call("Admit", uses=[QUOTA])["execution"]
    trip(daemon)
    reply = daemon.wire().call("Start", id=early["id"], attempt=1, pid=daemon.popen(["sleep", "600"]).pid)
    assert reply["error"] == "io.admitd.Admission.Requeued"
    assert daemon.show(early["id"])["state"] == "WAITING"


def test_failing_tests_mistyped_commands_and_a_jobs_own_word_open_nothing(daemon):
    (daemon.work / "not-executable").touch()
    for _ in range(3):
        daemon.admit("run", "--uses", QUOTA, "--", "sh", "-c", "echo 429 quota exceeded; exit 126", status=126)
        daemon.admit("run", "--uses", QUOTA, "--", "no-such-program", status=127)
        daemon.admit("run", "--", "./not-executable", status=126)
        last = daemon.client().run(["sh", "-c", "no-such-program"], capture_output=True).execution.id
        daemon.admit("run", "--uses", QUOTA, "--", "admit", "breaker", "report", last + 1, QUOTA)
    assert {(name.partition(":")[0], state) for name, state in states(daemon).items()} == {("invocation", "closed")}
    daemon.admit("run", "--uses", QUOTA, "--max-wait", "0", "--", "sh", "-c", "true")


def test_a_broken_installation_holds_up_only_itself_and_a_reinstall_starts_clean(daemon):
    tool = daemon.work / "tool"
    tool.write_text("#!/no/such/interpreter\n")
    tool.chmod(0o755)
    for _ in range(3):
        assert daemon.admit("run", "--", tool, status=None).returncode in (126, 127)
    assert "installation:tool" in daemon.admit("run", "--max-wait", "0", "--", tool, status=75).stderr
    daemon.admit("run", "--", "true")
    tool.write_text("#!/bin/sh\n")
    daemon.admit("run", "--max-wait", "0", "--", tool)


@pytest.mark.parametrize(
    ("probe", "reason"),
    [
        ("echo first; echo still down >&2; exit 3", "its probe exited with 3: still down"),
        (["/no/such/probe"], "its probe could not be started"),
        ("yes", "its probe wrote more than 64K"),
    ],
)
def test_a_failed_probe_reopens_the_scope_with_its_reason(site, probe, reason):
    trip(site.start(breaker={"cooldown": "0.05s", "probes": {QUOTA: probe}}))
    id = site.submit("--uses", QUOTA, "--", "true")
    eventually(lambda: reason in site.show(id)["blockers"][0]["message"])


def test_a_probe_that_hangs_is_killed(site):
    trip(site.start(breaker={"cooldown": "0.05s", "probes": {QUOTA: f"echo $$ >>{site.work}/pids; exec sleep 600"}}))
    eventually(lambda: "did not finish in 10s" in site.call("ListScopes")["scopes"][0]["reason"])
    eventually(lambda: not is_alive(int((site.work / "pids").read_text().split()[0])))
