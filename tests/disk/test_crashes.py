"""The daemon is killed at each step of making and of removing a workspace."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.disk.folders import make_repository, settled, sh
from tests.harness import MIB, TIMEOUT, eventually

MAKING = [(moment, step) for step in ("prepare", "CreateFolder", "CreateWorktree") for moment in ("before", "after")]
REMOVING = [(moment, step) for step in ("RemoveTree", "RemoveWorktree") for moment in ("before", "after")]


def start(site, moment, step):
    make_repository(site.work)
    site.start(prefix=[sys.executable, "-P", Path(__file__).with_name("crashing.py"), moment, step])


def submit(site, script):
    """Without waiting for the reply, which may never come."""
    request = {"command": ["/bin/sh", "-ec", script], "cwd": str(site.work), "scratch": True, "worktree": "HEAD"}
    site.wire().send("Submit", request | {"inherit": {"environment": [f"PATH={os.environ['PATH']}"]}})


def recover(site):
    assert site.daemon.wait(TIMEOUT) == -signal.SIGKILL
    site.start()


@pytest.mark.parametrize(("moment", "step"), MAKING + REMOVING)
def test_the_job_runs_once_in_whole_workspaces_and_nothing_is_left(site, moment, step):
    start(site, moment, step)
    submit(site, f'test -d "$TMPDIR"; git diff --quiet HEAD; tail -1 src/data >> {site.folder}/runs')
    recover(site)
    assert site.reaches(1, "RELEASED")["outcome"] == "succeeded"
    assert (site.folder / "runs").read_text() == "20000\n"
    settled(site)


@pytest.mark.parametrize(("moment", "step"), [("after", "CreateFolder"), ("before", "CreateWorktree"), MAKING[-1]])
def test_what_was_made_for_a_caller_who_has_gone_is_undone(site, moment, step):
    start(site, moment, step)
    caller = site.spawn("run", "--worktree", "--", "touch", site.folder / "ran")
    site.daemon.wait(TIMEOUT)
    caller.kill()
    caller.wait(TIMEOUT)
    recover(site)
    site.reaches(1, "CANCELLED")
    settled(site)
    assert not (site.folder / "ran").exists()


def test_a_checkout_that_was_cut_short_is_made_afresh(repo):
    gate, began = repo.folder / "gate", repo.folder / "began"
    slow = f"touch {began}; until [ -e {gate} ]; do sleep 0.05; done; cat"
    sh(repo.work, f"echo 'data filter=slow' > .git/info/attributes; git config filter.slow.smudge '{slow}'")
    submit(repo, 'test "$(tail -1 src/data)" = 20000')
    eventually(began.exists)
    repo.kill()
    gate.touch()
    assert repo.start().reaches(1, "RELEASED")["outcome"] == "succeeded"
    settled(repo)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_work_outlives_a_crash_during_the_look_for_it(site, moment):
    start(site, moment, "RemoveWorktree")
    execution = site.call("Admit", memory=MIB, worktree="HEAD", cwd=str(site.work))["execution"]
    Path(execution["workspace"], "notes").write_text("work")
    site.wire().send("Cancel", {"id": 1})
    recover(site)
    assert Path(settled(site, 1)[0]["path"], "notes").read_text() == "work"
    site.kill()
    site.start(prefix=[sys.executable, "-P", Path(__file__).with_name("crashing.py"), moment, "RemoveWorktree"])
    site.wire().send("DiscardWorkspace", {"id": 1})
    recover(site)
    settled(site)
