"""What callers see when an operator stops a job's scope, or the system daemon's process."""

import pytest


@pytest.mark.parametrize("whose", ["ada", "solo"])
def test_a_job_whose_scope_is_stopped_reads_stopped(service, whose, request):
    user = request.getfixturevalue(whose)
    job = user.start("run", "--name", "stopped-scope", "--", "sleep", "600")
    execution = user.running("stopped-scope")
    if whose == "ada":
        service.sh(["systemctl", "stop", execution["unit"]])
    else:
        user.sh(["systemctl", "--user", "stop", execution["unit"]])
    job.wait()
    ended = user.reaches(execution["id"], "RELEASED")
    assert (ended["outcome"], ended["signal"]) == ("stopped", 15)
    assert "service manager" in ended["reason"]
    user.admit("run", "--", "sh", "-c", "kill $$", status=None)
    assert user.last()["outcome"] == "failed"


def test_a_stopped_daemon_is_seen_behind_its_socket_unit(service, ada):
    pid = service.json("status")["pid"]
    service.sh(f"kill -STOP {pid}")
    try:
        assert f"kill -CONT {pid}" in ada.admit("run", "--max-wait", "0", "--", "true", status=75).stderr
    finally:
        service.sh(f"kill -CONT {pid}")
