"""Real drivers, whose branches together would not fit."""

import json
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from admitd.host import processes
from admitd.launch.branches import Branches
from admitd.launch.tree import descend
from tests.builds.steps import build, holding, step
from tests.harness import MIB, TIMEOUT, eventually


@pytest.mark.parametrize(("verb", "options"), [("run", ["-m", "300M"]), ("submit", [])])
def test_a_build_with_unlimited_jobs_finishes_inside_the_line(site, verb, options):
    site.start(memory={"pool": "300M"})
    command, targets = build(site, 12, 80)
    site.admit(verb, *options, "--", *command)
    execution = site.reaches(1, "RELEASED")
    assert (execution["outcome"], execution["pauses"]) == ("succeeded", 0)
    assert all(target.exists() for target in targets)
    assert execution["memory_peak"] <= 300 * MIB
    assert execution["branches"]["holds"]


@pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")
def test_ninja_below_a_job_control_shell_is_governed_unseen(daemon):
    rules = f"rule step\n  command = {step(daemon, 'TARGET', 300).replace('TARGET', '$out')}\n"
    (daemon.work / "build.ninja").write_text(rules + "".join(f"build {name}: step\n" for name in "abcdef"))
    result = daemon.admit("run", "--", "bash", "-c", "set -m; ninja -j6 >/dev/null; echo $?")
    assert result.stdout == "0\n"
    assert daemon.show(1)["memory_peak"] <= 1024 * MIB


def test_first_steps_that_each_need_nearly_all_of_the_limit_finish(daemon):
    command, targets = build(daemon, 3, 270)
    daemon.admit("run", "-m", "300M", "--", *command)
    assert all(target.exists() for target in targets)


def test_with_room_to_spare_nothing_is_held(daemon):
    command, _ = build(daemon, 4, 20)
    daemon.admit("run", "--", *command)
    assert daemon.show(1)["branches"]["holds"] == 0


def test_three_builds_share_a_pool(site):
    site.start(memory={"pool": "400M"})
    builds = [build(site, 6, 70, name=name) for name in "abc"]
    clients = [site.spawn("run", "--", *command) for command, _ in builds]
    assert [client.wait(TIMEOUT) for client in clients] == [0, 0, 0]
    assert all(target.exists() for _, targets in builds for target in targets)


def test_a_branch_that_cannot_fit_alone_is_named(daemon):
    script = "echo 300M | xargs -I SIZE sh -c 'dd if=/dev/zero bs=SIZE count=1 | sleep 600'"
    assert "dd alone reached" in daemon.admit("run", "-m", "200M", "--", "sh", "-c", script, status=137).stderr


def test_branches_that_wait_for_each_other_finish(daemon):
    """The first cannot end before the last, and there is room for all only at the size that they turn out to have."""
    script = f"{{ seq -f '%g 10 last' 7; echo last 10; }} | xargs -P 0 -L 1 {step(daemon)}"
    daemon.admit("run", "-m", "220M", "--", "sh", "-c", script)
    assert daemon.show(1)["branches"]["holds"]


def test_the_config_adds_drivers(site):
    site.start(builds={"drivers": ["bash"]})
    script = f"for n in 1 2 3 4 5; do {step(site, 'out', 80)} & done; wait"
    site.admit("run", "-m", "250M", "--", "bash", "-c", script)


def test_a_build_leaves_the_peak_of_each_command_in_the_ledger_and_no_descriptor_in_the_daemon(daemon):
    def watched_processes():
        folder = Path(f"/proc/{daemon.daemon.pid}/fd")
        return sum("pidfd" in os.path.realpath(link) for link in folder.iterdir())

    before, (client, targets) = watched_processes(), holding(daemon)
    held = eventually(lambda: daemon.show(1)["branches"]["held"])
    (daemon.work / "gate").touch()
    assert client.wait(TIMEOUT) == 0
    eventually(lambda: watched_processes() <= before)
    daemon.kill(signal.SIGTERM)
    with closing(sqlite3.connect(daemon.state / "ledger.db")) as ledger:
        histories = [json.loads(body) for (body,) in ledger.execute("SELECT body FROM histories")]
    assert held < max(len(history["commands"]) for history in histories) <= len(targets)  # a quick step can go unseen


def test_the_end_of_a_branch_is_awaited_when_only_its_first_thread_sleeps(site, request):
    """As that of rustc does. Otherwise a core stands idle from the branch's end until the next sample."""
    (site.work / "threaded.py").write_text(
        "import threading\ndef work():\n    open('began', 'w')\n    while True: pass\n"
        "threading.Thread(target=work).start()"
    )
    (site.work / "steps").write_text(f"sleep 600\n{sys.executable} threaded.py\n")
    driver = site.popen(["xargs", "-a", "steps", "-P2", "-L1", "env"])
    request.addfinalizer(lambda: os.killpg(driver.pid, signal.SIGKILL))

    def at_rest():
        has_begun, tree = (site.work / "began").exists(), descend([processes.stat(driver.pid)], {}, 0)
        return has_begun and all(stat.state == "S" for stat in tree.values()) and tree

    tree, branches = eventually(at_rest), Branches(SimpleNamespace(request=SimpleNamespace(launcher=False)))
    branches.find_drivers(tree, frozenset({"xargs"}))
    assert len(branches.read(tree, {}, 0).branches) == 2
    assert [tree[first.pid].threads for first in branches.working(frozenset())] == [2]
