"""A job that was stopped never ends with status 0, and one that has time left is not killed."""

import signal
import subprocess

import pytest

from tests.harness import TIMEOUT, eventually, until_exists
from tests.run.support import AMPLE

TIDY = "trap 'exit 0' TERM; touch up; while :; do sleep 0.02; done"


def test_a_stopped_command_that_exits_with_0(daemon):
    caller = daemon.spawn("run", "--key", "k", "--", "sh", "-c", TIDY)
    eventually((daemon.work / "up").exists)
    ended = daemon.json("stop", 1)
    assert (ended["outcome"], ended["exit_status"] != 0) == ("stopped", True)
    assert caller.wait(TIMEOUT) != 0
    assert daemon.admit("wait", 1, status=None).returncode != 0
    assert daemon.admit("run", "--key", "k", "--", "sh", "-c", TIDY, status=None).returncode != 0


def test_a_caller_does_not_count_a_pause_toward_the_timeout_while_the_daemon_is_away(daemon):
    caller = daemon.spawn("run", "--timeout", f"{AMPLE}s", "--", *until_exists("go"))
    daemon.reaches(1, "ALLOCATED")
    daemon.call("Pause", id=1)
    daemon.daemon.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(subprocess.TimeoutExpired):
            caller.wait(AMPLE + 4)  # a caller gives up on a stopped daemon 3 s after its time is up
    finally:
        daemon.daemon.send_signal(signal.SIGCONT)
    (daemon.work / "go").touch()
    daemon.call("Pause", id=1, undo=True)
    assert caller.wait(TIMEOUT) == 0
