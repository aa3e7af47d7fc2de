"""A time limit that is noticed late. It ends only a command that still runs, whatever the daemon hears of first."""

import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.harness import TIMEOUT, eventually, is_alive
from tests.run.support import AMPLE, pid_in, stopped

COMMAND = "sh", "-c", "echo $$ >pid; until [ -e go ]; do sleep 0.02; done"


@contextmanager
def killed(site):
    site.kill()
    yield
    site.start()


def end_in_time(site, pid):
    """Let the command end, and then its limit pass."""
    (site.work / "go").touch()
    eventually(lambda: not is_alive(pid))
    time.sleep(AMPLE + 0.5)


@pytest.mark.parametrize(
    ("away", "limit"), [(lambda site: stopped(site.daemon), "--timeout"), (killed, "--deadline")], ids=["held", "gone"]
)
def test_commands_that_ended_in_time_while_the_daemon_was_away_keep_their_results(daemon, away, limit):
    caller = daemon.spawn("run", limit, f"{AMPLE}s", *COMMAND)
    pid = pid_in(daemon.work / "pid")
    (daemon.work / "pid").unlink()
    daemon.submit(limit, f"{AMPLE}s", *COMMAND)
    pid_in(daemon.work / "pid")
    with away(daemon):
        end_in_time(daemon, pid)
    assert caller.wait(TIMEOUT) == 0
    assert [daemon.reaches(id, "RELEASED")["outcome"] for id in (1, 2)] == ["succeeded", "succeeded"]


def test_so_does_one_whose_caller_is_slow_to_report(daemon):
    caller = daemon.spawn("run", "--timeout", f"{AMPLE}s", *COMMAND)
    pid = pid_in(daemon.work / "pid")
    with stopped(caller):
        end_in_time(daemon, pid)
    assert caller.wait(TIMEOUT) == 0
    assert daemon.show(1)["outcome"] == "succeeded"


def test_so_does_a_bound_process(daemon):
    reservation = daemon.client().reserve(memory="50M", timeout=AMPLE)
    child = daemon.popen(COMMAND, stdin=subprocess.DEVNULL)
    reservation.bind(pid := pid_in(daemon.work / "pid"))
    with killed(daemon):
        end_in_time(daemon, pid)
        child.wait(TIMEOUT)
    assert daemon.client().clear(reservation.id, 0).outcome == "succeeded"


def test_a_command_that_still_runs_is_stopped_by_the_next_daemon(daemon):
    id = daemon.submit("--timeout", f"{AMPLE}s", *COMMAND)
    pid_in(daemon.work / "pid")
    with killed(daemon):
        time.sleep(AMPLE + 0.5)
    assert daemon.reaches(id, "RELEASED")["outcome"] == "deadline-exceeded"
