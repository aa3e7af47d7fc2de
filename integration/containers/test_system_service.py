"""The system units: activation, status, the watchdog, the journal, restart and reload."""

import re

import pytest

from admitd.daemon.storage.journal import MESSAGE_IDS
from integration.service import CONFIG, MIB, Gate


def unit_property(service, name, unit="admitd.service"):
    return service.sh(["systemctl", "show", "--value", "--property", name, unit])


def test_the_units_are_valid(service):
    for manager in ("system", "user"):
        verify = f"systemd-analyze --{manager} --man=no verify /etc/systemd/{manager}/admit* 2>&1"
        assert service.sh(f"XDG_RUNTIME_DIR=$(mktemp -d) {verify}") == ""


def test_the_first_connection_activates_the_service(service, ada):
    service.sh("systemctl stop admitd.service")
    assert unit_property(service, "ActiveState") == "inactive"
    assert ada.admit("run", "--", "echo", "ran").stdout == "ran\n"
    status = service.json("status")
    assert (status["backend"], status["system"], status["problems"]) == ("systemd", True, [])
    assert str(status["pid"]) == unit_property(service, "MainPID")


def test_systemctl_status_shows_a_job_its_limits_and_the_live_line(service):
    gate = Gate(service.host)
    job = service.start("run", "-m", "60%", "--name", "shown", "--", *gate.then())
    execution = service.running("shown")
    waiter = service.submit("-m", "60%", "--", "true")
    shown = service.sh(["systemctl", "status", "--full", execution["unit"]])
    assert "active (running)" in shown and f"admit execution {execution['id']}" in shown and gate.path in shown
    assert f"/admit.slice/{execution['unit']}" in shown
    assert int(unit_property(service, "MemoryMax", execution["unit"])) == execution["memory_reserved"]
    service.host.wait_until("systemctl status admitd | grep 'Status: .1 running, 1 waiting; .* pool claimed'")
    gate.open()
    job.wait(check=True)
    service.admit("wait", waiter)
    service.host.wait_until("systemctl status admitd | grep 'Status: .0 running, 0 waiting'")


def test_without_the_controllers_no_limit_is_claimed_that_is_not_in_force(service):
    controllers = service.sh("cat /sys/fs/cgroup/cgroup.controllers").split()
    holding = "import time; held = b'x' * (200 << 20); time.sleep(600)"
    assert "limit of 50M" in service.admit("run", "-m", "50M", "--", "python3", "-c", holding, status=137).stderr
    execution = service.last()
    assert execution["enforcement"] == ("kernel" if "memory" in controllers else "sampled")
    assert execution["memory_peak"] >= 50 * MIB
    result = service.admit("run", "--io-write", "2M", "--", "true", status=0 if "io" in controllers else 125)
    assert "io" in controllers or "--io-write cannot be enforced" in result.stderr


def test_the_watchdog_is_fed_and_replaces_a_daemon_that_hangs(service):
    gate, drop_in = Gate(service.host), "/run/systemd/system/admitd.service.d/watchdog.conf"
    id = service.submit("--", *gate.then())
    service.host.write(drop_in, "[Service]\nWatchdogSec=6\nWatchdogSignal=SIGKILL\n")
    service.sh("systemctl daemon-reload; systemctl restart admitd")
    try:
        pid, fed = unit_property(service, "MainPID"), unit_property(service, "WatchdogTimestampMonotonic")
        service.eventually(lambda: unit_property(service, "WatchdogTimestampMonotonic") != fed)
        assert unit_property(service, "MainPID") == pid
        service.sh(["kill", "-STOP", pid])
        service.eventually(lambda: unit_property(service, "MainPID") not in (pid, "0"))
    finally:
        service.sh(f"rm {drop_in}; systemctl daemon-reload; systemctl restart admitd")
    gate.open()
    service.admit("wait", id)


def test_each_transition_is_one_journal_entry(service):
    service.admit("run", "-m", "64M", "--name", "é\n\x1b[31m", "--", "sh", "-c", "exit 7", status=7)
    execution = service.show(service.last()["id"])
    story = service.story(execution["id"])
    assert [entry["ADMIT_STATE"] for entry in story] == ["WAITING", "RESERVED", "ALLOCATED", "RELEASED"]
    assert [entry["MESSAGE_ID"] for entry in story] == [MESSAGE_IDS[event["what"]] for event in execution["history"]]
    assert len({entry["MESSAGE_ID"] for entry in story}) == 4
    assert story[0]["ADMIT_TITLE"].isprintable()
    assert int(story[1]["ADMIT_MEMORY_RESERVED"]) == 64 * MIB < int(story[1]["ADMIT_MEMORY_AVAILABLE"])
    end = story[-1]
    assert (end["ADMIT_OUTCOME"], end["ADMIT_EXIT_CODE"], end["ADMIT_UNIT"]) == ("failed", "7", execution["unit"])
    service.wait_for_no_units()


def test_a_detached_jobs_output_is_in_the_journal(service, ada):
    id = ada.submit("--", "sh", "-c", "echo '<3>out'; echo err >&2; sleep 0.2")
    ada.admit("wait", id)
    unit = f"--unit={ada.show(id)['unit']}"
    service.eventually(lambda: len(service.journal(unit, "SYSLOG_IDENTIFIER=admit")) >= 2)
    lines = service.journal(unit, "SYSLOG_IDENTIFIER=admit")[:2]
    assert [(entry["MESSAGE"], entry["ADMIT_ID"]) for entry in lines] == [("<3>out", str(id)), ("err", str(id))]


def test_restart_and_reload_harm_no_job(service, ada):
    gate = Gate(service.host)
    foreground = ada.start("run", "-m", "60%", "--name", "front", "--", *gate.then("sh", "-c", "exit 3"))
    ada.running("front")
    detached = ada.submit("-m", "32M", "--", *gate.then("sh", "-c", "exit 4"))
    ada.reaches(detached, "ALLOCATED")
    bound, process = ada.bound(gate.then(), "-m", "32M")
    waiting = ada.start("run", "-m", "60%", "--", "echo", "waited")
    ada.eventually(lambda: len(ada.json("list")) == 4)

    def live():
        return [(each["id"], each["state"], each["holders"]) for each in ada.json("list")]

    before, pid = live(), unit_property(service, "MainPID")
    with service.configured("[queue]\nmax_running = 77\n"):
        service.eventually(lambda: service.json("status")["max_running"] == 77)
    assert (live(), unit_property(service, "MainPID")) == (before, pid)
    since = service.cursor()
    service.sh("systemctl restart admitd")
    assert live() == before and unit_property(service, "MainPID") != pid
    gate.open()
    assert (foreground.wait().returncode, process.wait().returncode, waiting.wait().stdout) == (3, 0, "waited\n")
    ada.admit("wait", detached, status=4)
    ada.reaches(bound, "RELEASED")
    assert not re.search("left-over|remains running", service.log_after(since))


def test_a_job_that_the_manager_stops_is_released(service, ada):
    id = ada.submit("--", "sleep", "600")
    service.host.wait_until("pgrep --uid ada --exact sleep")
    service.sh(["systemctl", "stop", ada.reaches(id, "ALLOCATED")["unit"]])
    assert ada.reaches(id, "RELEASED")["outcome"] == "stopped"
    service.wait_for_no_units()


def test_arguments_reach_both_kinds_of_unit_unchanged(ada):
    words = ["$$", "${HOME}", "%n", "", "two\nlines", "\\x41", ";", "\udcff"]
    command, expected = ["printf", "[%s]", *words], "".join(f"[{word}]" for word in words)
    assert ada.admit("run", "--", *command).stdout == expected
    assert ada.admit("logs", "--follow", ada.submit("--", *command)).stdout == expected


def test_a_reload_of_the_manager_leaves_every_unit_valid(service, ada):
    gate = Gate(service.host)
    detached = ada.submit("-m", "64M", "--", *gate.then("id", "-un"))
    foreground = ada.start("run", "-m", "64M", "--name", "reloaded", "--", *gate.then())
    units = ada.reaches(detached, "ALLOCATED")["unit"], ada.running("reloaded")["unit"]
    service.sh("systemctl daemon-reload")
    for unit in units:
        assert (unit_property(service, "LoadState", unit), unit_property(service, "MemoryMax", unit)) == (
            "loaded",
            str(64 * MIB),
        )
    gate.open()
    foreground.wait(check=True)
    ada.admit("wait", detached)
    assert ada.admit("logs", detached).stdout == "ada\n"
    service.wait_for_no_units()


def test_queued_jobs_outlast_a_manager_that_is_stopping_the_slice(service):
    gate = Gate(service.host)
    large = service.submit("-m", "60%", "--", "sleep", "600")
    linger = f"trap '' TERM; {gate.script}"  # the signal comes from both the manager and the keeper
    slow = service.submit("-m", "64M", "--", "sh", "-c", f'trap "{linger}" TERM; echo up; sleep 600 & wait')
    queued = service.submit("-m", "60%", "--", "echo", "ran")
    service.reaches(large, "ALLOCATED")
    service.eventually(lambda: service.admit("logs", slow).stdout)
    service.sh("systemctl stop --no-block admit.slice")
    service.eventually(lambda: "tried again" in str(service.show(queued)["notes"]))
    gate.open()
    assert (service.admit("wait", queued).stderr, service.admit("logs", queued).stdout) == ("", "ran\n")


def test_stopping_the_callers_service_signals_its_job(service):
    job = "trap 'echo >>/run/trapped; exit 0' TERM; echo up >/run/up; sleep 600 & wait"
    for _ in range(5):  # whether the keeper or the client hears of it first is a race
        service.sh(["systemd-run", "--unit=caller", "--collect", "admit", "run", "--", "sh", "-c", job])
        service.host.wait_until("rm /run/up")
        service.sh("systemctl stop caller")
    assert service.sh("wc -l </run/trapped") == "5"
    service.wait_for_no_units()


def test_stopping_the_callers_service_ends_what_its_job_left_running(service):
    caller = "admit run -- sh -c 'setsid sleep 600 &'; echo up >/run/left; exec sleep 600"
    service.sh(["systemd-run", "--unit=caller", "--collect", "sh", "-c", caller])
    service.host.wait_until("rm /run/left")
    assert [each["leftover"] for each in service.json("list")] == [True]
    service.sh("systemctl stop caller")
    service.wait_for_no_units()


def test_a_frozen_job_can_be_stopped(service):
    id = service.submit("--", "sh", "-c", "echo up; exec sleep 600")
    service.eventually(lambda: service.admit("logs", id).stdout)
    service.sh(["systemctl", "freeze", service.show(id)["unit"]])
    service.admit("stop", id)
    service.wait_for_no_units()


def test_callers_hear_why_the_daemon_is_not_there(service, ada):
    good = service.sh(["cat", CONFIG])
    gate = Gate(service.host)
    running = ada.start("run", "--name", "through", "--", *gate.then("sh", "-c", "exit 3"))
    ada.running("through")
    try:
        service.host.write(CONFIG, "[memory]\npool = 4\n")
        service.sh("systemctl stop admitd.service")
        assert "did you mean 4G" in ada.admit("run", "--", "true", status=125).stderr
        service.sh("systemctl stop admitd.socket admitd.service")
        assert "has been stopped" in ada.admit("run", "--", "true", status=125).stderr
    finally:
        service.host.write(CONFIG, good + "\n")
        service.sh("systemctl reset-failed; systemctl restart admitd.socket")
    gate.open()
    assert running.wait().returncode == 3


@pytest.mark.parametrize("retries", ["0", "1"], ids=["during the wait", "after the grant"])
def test_a_joined_submit_outlives_a_caller_that_dies_while_its_scope_is_made(service, retries):
    request = "--key", f"dies-in-start-{retries}", "--retry", retries, "--", "echo", "ran"
    service.admit("drain")
    bus = unit_property(service, "MainPID", "dbus.service")
    service.sh(["kill", "-STOP", bus])
    try:
        caller = service.start("run", *request)
        service.eventually(lambda: service.json("list"))
        id = service.submit(*request)
        service.admit("drain", "--undo")
        service.host.wait_until(f"pgrep --parent {caller.pid} --exact keeper && sleep 0.3")
        service.sh(["kill", "-KILL", str(caller.pid)])
        service.eventually(lambda: service.show(id)["detached"])
    finally:
        service.sh(["kill", "-CONT", bus])
    service.admit("wait", id)
    assert service.admit("logs", id).stdout == "ran\n"
    service.wait_for_no_units()


def test_a_caller_outlasts_a_socket_that_does_not_have_its_group_yet(service, ada):
    """systemd binds the socket before it sets the owner."""
    caller = ada.start(
        "run", "--name", "early", "--", "sh", "-c", "until rm /tmp/early 2>/dev/null; do sleep 0.05; done"
    )
    execution = ada.running("early")
    service.sh("chgrp root /run/admitd/socket")
    try:
        service.sh("systemctl restart admitd.service")
        ada.sh("touch /tmp/early")
        service.host.wait_until("test ! -e /tmp/early")
        service.admit("run", "--", "sleep", "1")  # time for the caller to be refused
    finally:
        service.sh("chgrp admit /run/admitd/socket")
    ended = caller.wait()
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ada.reaches(execution["id"], "RELEASED")["outcome"] == "succeeded"
