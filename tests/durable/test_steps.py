"""Finished steps are replayed by a retry or a resume."""

import shlex
import subprocess
import sys

import pytest

from admitd.core.job.durable import MAX_TRAIL
from tests.harness import eventually, hog_until_attempt


def script(site, text):
    (site.work / "job").write_text(f"set -e\n{text}\n")
    return ["sh", "job"]


def trail(execution):
    return [f"{step['attempt']} {step['name']} {step['status']}" for step in execution["steps"]]


def test_a_job_killed_for_memory_in_step_three_is_retried_without_the_first_two(daemon):
    job = script(
        daemon,
        f"""
        value=$(admit step one -- sh -c 'echo one >>runs; echo $$')
        echo "$value" >>values
        admit step two -- sh -c 'echo two >>runs'
        admit step three -- {shlex.join(hog_until_attempt(2, 130))}
        """,
    )
    daemon.admit("run", "-m", "100M", "--retry", "1", "--", *job)
    execution = daemon.show(1)
    assert (execution["attempt"], execution["memory_limit"]) == (2, 200 << 20)
    assert (daemon.work / "runs").read_text() == "one\ntwo\n"
    first, second = (daemon.work / "values").read_text().split()
    assert first == second
    assert trail(execution)[-4:] == ["2 one replayed", "2 two replayed", "2 three started", "2 three succeeded"]


def test_resume_goes_on_in_the_same_workspace_after_a_restart(daemon):
    job = script(
        daemon,
        r"""
        admit step make -- sh -c 'echo kept >"$TMPDIR/file"; printf "\377\0bytes"'
        admit step check -- test -e ready
        cat "$TMPDIR/file"
        """,
    )
    failed = daemon.admit("run", "--scratch", "--", *job, status=1, text=False)
    assert b"in step check; `admit resume 1`" in failed.stderr
    assert daemon.restart().show(1)["failed_step"] == "check"
    (daemon.work / "ready").touch()
    done = daemon.client().resume(1, env=daemon.env, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"\xff\0byteskept\n"), done.stderr
    assert b"make has succeeded before" in done.stderr
    assert done.execution.failed_step is None


def test_resume_without_the_workspace_is_refused(daemon):
    daemon.admit("run", "--scratch", "--", *script(daemon, "admit step one -- true; exit 3"), status=3)
    (workspace,) = daemon.client().workspaces()
    assert daemon.show(1)["resumable"]
    daemon.admit("workspace", "discard", workspace.id)
    assert not daemon.show(1)["resumable"]
    assert "has been removed" in daemon.admit("resume", 1, status=125).stderr


def test_a_changed_step_is_refused(daemon):
    daemon.admit("run", "--", *script(daemon, "admit step one -- echo old; exit 3"), status=3)
    script(daemon, "admit step one -- echo new")
    refused = daemon.admit("resume", 1, status=125)
    assert "succeeded with another command" in refused.stderr and refused.stdout == ""


LARGE = "sh -c 'echo $0 >>runs; head -c 2000000 /dev/zero'"


@pytest.mark.parametrize("detach", [[], ["--detach"]])
@pytest.mark.parametrize("use", ["| cat >out", "2>&1 | cat >out", ">out 2>&1"])
def test_output_too_large_to_keep_is_never_replayed_as_if_whole(daemon, use, detach):
    job = script(daemon, f"admit step data -- {LARGE} data {use}\ntest -e ready")
    daemon.admit("run", "--", *job, status=1)
    (daemon.work / "ready").touch()
    daemon.admit("resume", *detach, 1)
    daemon.admit("wait", 1)
    assert (daemon.work / "out").read_bytes().count(0) == 2000000
    assert (daemon.work / "runs").read_text().split() == ["data", "data"]


def test_such_a_step_is_skipped_if_its_output_is_a_log_that_still_has_it(daemon):
    uses = {"own": "", "appended": ">>log 2>&1", "unread": ">/dev/null 2>&1"}
    steps = "\n".join(f"admit step {name} -- {LARGE} {name} {use}" for name, use in uses.items())
    daemon.admit("wait", daemon.submit("--", *script(daemon, f"{steps}\ntest -e ready")), status=1)
    (daemon.work / "ready").touch()
    daemon.admit("resume", "--detach", 1)
    daemon.admit("wait", 1)
    assert (daemon.work / "runs").read_text().split() == list(uses)
    for log in (daemon.admit("logs", 1).stdout, (daemon.work / "log").read_text()):
        assert log.count("\0") == 2000000 and "too large to keep, so it is left out" in log


def test_a_step_exits_as_its_command_does(daemon):
    (daemon.work / "plain").write_text("")
    (daemon.work / "garbage").write_bytes(b"\x7fELF\0")
    (daemon.work / "garbage").chmod(0o755)
    commands = ["sh -c 'exit 7'", "sh -c 'kill $$'", "./missing", "./plain", "./garbage"]
    job = script(daemon, "\n".join(f"admit step s -- {command} || echo $?" for command in commands))
    assert daemon.admit("run", "--", *job).stdout.split() == ["7", "143", "127", "126", "126"]
    assert trail(daemon.show(1)) == ["1 s started", "1 s failed"] * 5
    assert "belongs to a job" in daemon.admit("step", "s", "--", "true", status=125).stderr


def test_python_steps_and_the_bounded_trail(daemon):
    code = """if True:
        import admitd, sys
        with admitd.Client() as client:
            print(len({client.step(f"s{n}", "echo $$", shell=True).stdout for n in [*range(40), *range(40)]}))
    """
    assert daemon.admit("run", "--", sys.executable, "-c", code).stdout == "40\n"
    execution = daemon.show(1)
    assert (len(execution["steps"]), execution["steps_dropped"]) == (MAX_TRAIL, 120 - MAX_TRAIL)


def test_a_step_that_ends_while_the_daemon_is_down_is_recorded(daemon):
    step = "admit step one -- sh -c 'echo one >>runs; until [ -e go ]; do sleep 0.02; done; touch over'"
    run = daemon.spawn("run", "--", *script(daemon, f"{step}\ntest -e ready"), stderr=subprocess.DEVNULL)
    eventually((daemon.work / "runs").exists)
    daemon.kill()
    (daemon.work / "go").touch()
    eventually((daemon.work / "over").exists)
    daemon.start().reaches(1, "RELEASED")
    assert run.wait() == 1
    (daemon.work / "ready").touch()
    daemon.admit("resume", 1)
    assert (daemon.work / "runs").read_text() == "one\n"


def test_the_same_step_in_another_folder_is_refused(daemon):
    job = script(daemon, "mkdir a b; for each in a b; do (cd $each; admit step build -- pwd); done")
    refused = daemon.admit("run", "--", *job, status=125)
    assert "in another folder" in refused.stderr and refused.stdout == f"{daemon.work}/a\n"
