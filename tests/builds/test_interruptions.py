"""Whatever happens to a build, nothing that was held is left behind."""

import os
import re
import signal
import time

import psutil
import pytest

from tests.builds.steps import DRIVER, build, holding, processes
from tests.harness import TIMEOUT, eventually


def test_show_why_and_status_count_the_branches(daemon):
    holding(daemon)
    for verb in (["show", "1"], ["why"], ["status"]):
        eventually(lambda: re.search(r"\d+ running, [1-9]\d* held", daemon.admit(*verb).stdout))  # noqa: B023


def test_ctrl_c_ends_what_is_held(daemon):
    client, targets = holding(daemon)
    steps = {each for each in processes(daemon) if each.info["name"] not in ("admit", DRIVER)}
    os.killpg(client.pid, signal.SIGINT)
    eventually(lambda: steps.isdisjoint(processes(daemon)))
    # make blocks the signal while it starts a step. If it came just then, make starts that step and waits for it.
    (daemon.work / "gate").touch()
    assert client.wait(TIMEOUT) == -signal.SIGINT
    eventually(lambda: not processes(daemon))
    assert steps
    assert sum(target.exists() for target in targets) <= 1


def test_ctrl_z_suspends_all_and_fg_goes_on(daemon):
    client, targets = holding(daemon, start_new_session=False, process_group=0)
    os.killpg(client.pid, signal.SIGTSTP)
    eventually(lambda: psutil.Process(client.pid).status() == psutil.STATUS_STOPPED)
    (daemon.work / "gate").touch()
    time.sleep(1)
    assert not any(target.exists() for target in targets)
    os.killpg(client.pid, signal.SIGCONT)
    assert client.wait(TIMEOUT) == 0
    assert all(target.exists() for target in targets)


@pytest.mark.parametrize("how", ["stop", "killed client"])
def test_an_ended_build_leaves_nothing(daemon, how):
    client, _ = holding(daemon)
    if how == "stop":
        daemon.admit("stop", 1)
    else:
        client.kill()
    daemon.reaches(1, "RELEASED")
    eventually(lambda: not processes(daemon))


def test_a_build_that_times_out_leaves_nothing(daemon):
    command, _ = build(daemon, 10, 50, "gate")
    for id, seconds in enumerate((1, 4, 16), 1):  # a slow host needs longer until anything is held
        daemon.admit("run", "-m", "200M", "--timeout", f"{seconds}s", "--", *command, status=124)
        eventually(lambda: not processes(daemon))
        if (daemon.show(id)["branches"] or {}).get("holds"):
            return
    pytest.fail("nothing was held")
