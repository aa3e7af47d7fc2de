"""Nothing inside a job can tell that the job was paused, and no pause outlasts the daemon."""

import shlex
import shutil

import psutil
import pytest

from tests.harness import TIMEOUT, eventually, is_alive, python, until_exists

GROWS = python("""
import os, time
held = []
while not os.path.exists("room"):
    held.append(b"x" * (1 << 20))
    time.sleep(0.005)
""")


def paused(site, command):
    """The client of a job that has been paused, because a fixed one holds most of the pool."""
    site.start(memory={"pool": "1000M", "default": "20M"})
    site.reaches(site.submit("-m", "880M", "--", *until_exists(site.work / "room")), "ALLOCATED")
    client = site.spawn("run", "--", *command)
    site.reaches(2, "ALLOCATED")
    eventually(lambda: is_still(site.show(2)))
    return client


def is_still(execution):
    command = psutil.Process(execution["holders"][-1])
    is_stopped = all("stop" in each.status() for each in (command, *command.children(recursive=True)))
    return execution["paused"] and (execution["cgroup"] or is_stopped)


def finish(site, client):
    (site.work / "room").touch()
    return client.communicate(timeout=TIMEOUT)[0]


def test_a_job_control_shell_does_not_see_a_pause(site):
    client = paused(site, ["bash", "-c", f"set -m; {shlex.join(GROWS)}; echo step $?"])
    assert finish(site, client) == "step 0\n"


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_a_debugger_does_not_see_a_pause(site):
    output = finish(site, paused(site, ["gdb", "-nx", "--readnever", "-batch", "-ex", "run", "--args", *GROWS]))
    assert "exited normally" in output
    assert "SIG" not in output


def test_a_paused_job_goes_on_when_the_daemon_is_killed_for_good(site):
    paused(site, GROWS)
    command = site.show(2)["holders"][-1]
    site.kill()
    (site.work / "room").touch()
    eventually(lambda: not is_alive(command))
