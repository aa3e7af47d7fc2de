"""A command that exits with 0 because the manager has stopped its unit has not succeeded."""

import pytest

TIDY = "trap 'exit 0' TERM; touch /tmp/tidy; sleep 600 & wait"


def started(user, verb, *options, script=TIDY):
    caller = user.start(verb, "--name", "tidy", *options, "--", "sh", "-c", script)
    user.host.wait_until("rm /tmp/tidy")
    return caller, user.running("tidy")


def stopped_with_0(user, id):
    ended = user.eventually(lambda: (each := user.show(id))["outcome"] == "stopped" and each)
    return ended["exit_code"] == 0 and ended["exit_status"] == 125 and "service manager" in ended["reason"]


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_it_reads_stopped_and_what_was_to_follow_it_is_refused(service, ada, verb):
    caller, execution = started(ada, verb)
    follower = ada.submit("--after", execution["id"], "--", "true")
    service.sh(["systemctl", "stop", execution["unit"]])
    assert caller.wait().returncode == (125 if verb == "run" else 0)
    assert ada.reaches(follower, "CANCELLED")["outcome"] == "refused"
    assert stopped_with_0(ada, execution["id"])


def test_the_record_is_corrected_if_the_managers_word_comes_late(service, ada):
    caller, execution = started(ada, "run")
    helper = service.sh(["pgrep", "--parent", str(service.json("status")["pid"]), "--full", "admitd.launch.helper"])
    service.sh(["kill", "-STOP", helper])
    try:
        service.sh(["systemctl", "stop", execution["unit"]])
        caller.wait()
    finally:
        service.sh(["kill", "-CONT", helper])
    assert stopped_with_0(ada, execution["id"])


def test_stopping_only_its_leftovers_changes_no_result(service, ada):
    ada.admit("run", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 &")
    execution = ada.last()
    service.sh(["systemctl", "stop", execution["unit"]])
    ada.reaches(execution["id"], "RELEASED")
    ada.admit("run", "--", "false", status=1)  # by its end, the manager's earlier signals have been heard
    assert ada.show(execution["id"])["outcome"] == "succeeded"


@pytest.mark.parametrize("script", [TIDY, "touch /tmp/tidy; exec sleep 600"])
def test_a_stop_while_no_daemon_runs_does_not_settle_a_key(service, ada, script):
    script = f"[ -e /tmp/resumed ] && exec rm /tmp/resumed; {script}"
    caller, execution = started(ada, "run", "--key", f"away-{len(script)}", script=script)
    bystander = ada.start("run", "--name", "bystander", "--", "sh", "-c", "until rm /tmp/go; do sleep 0.05; done")
    ada.running("bystander")
    service.sh("systemctl stop admitd.socket admitd.service")
    try:
        service.sh(f"systemctl stop {execution['unit']}; journalctl --sync")
    finally:
        service.sh("systemctl start admitd.socket admitd.service")
    assert caller.wait().returncode != 0
    ended = ada.reaches(execution["id"], "RELEASED")
    assert ended["outcome"] == "stopped" and "service manager" in ended["reason"]
    ada.sh("touch /tmp/resumed /tmp/go")
    ada.admit("resume", execution["id"])
    assert bystander.wait().returncode == 0


def test_nor_does_one_while_no_private_daemon_runs(service, solo):
    caller, execution = started(solo, "run", "--key", "away")
    pid = solo.json("status")["pid"]
    solo.sh(f"kill -STOP {caller.pid}; kill -KILL {pid}")  # a caller that runs would start the next daemon at once
    try:
        solo.sh(["systemctl", "--user", "stop", execution["unit"]])
        service.sh("journalctl --sync")
    finally:
        solo.sh(f"kill -CONT {caller.pid}")
    assert caller.wait().returncode == 125
    assert stopped_with_0(solo, execution["id"])
