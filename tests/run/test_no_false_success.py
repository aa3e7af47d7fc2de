"""A job that was stopped never ends with status 0, and one that has time left is not killed."""

from tests.harness import TIMEOUT, eventually

TIDY = "trap 'exit 0' TERM; touch up; while :; do sleep 0.02; done"


def test_a_stopped_command_that_exits_with_0(daemon):
    caller = daemon.spawn("run", "--key", "k", "--", "sh", "-c", TIDY)
    eventually((daemon.work / "up").exists)
    ended = daemon.json("stop", 1)
    assert (ended["outcome"], ended["exit_status"] != 0) == ("stopped", True)
    assert caller.wait(TIMEOUT) != 0
    assert daemon.admit("wait", 1, status=None).returncode != 0
    assert daemon.admit("run", "--key", "k", "--", "sh", "-c", TIDY, status=None).returncode != 0
