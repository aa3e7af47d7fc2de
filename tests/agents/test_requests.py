"""What admit-bash asks for, and what it tells an agent whose command was not started or was killed."""

import os
import platform
import re
import shlex
import subprocess

import pytest

from admitd.cli.shell import advice, settings
from tests.harness import TIMEOUT, eventually, hog
from tests.run.support import fill_pool, newest, one_in
from tests.run.test_lesser_hosts import SYSCALLS, forbid


def one_line(stderr):
    """It must not suggest an option of admit's, which the agent cannot pass."""
    (line,) = stderr.splitlines()
    assert not re.search(r" --?[a-z]", line), line
    return line


def test_the_tenant_is_the_variable_or_the_project(daemon, call):
    def tenant(folder, **env):
        folder.mkdir(parents=True, exist_ok=True)
        assert call("admit-bash", "-c", ":", cwd=folder, env=env)[0] == 0
        return newest(daemon)["tenant"]

    (daemon.folder / ".git").mkdir()  # the home folder
    assert tenant(daemon.work / "shop") == "shop"
    (daemon.work / "shop/.git").touch()
    assert tenant(daemon.work / "shop/src/cart", ADMIT_TENANT="") == "shop"
    assert tenant(daemon.work / "shop", ADMIT_TENANT="reviewer") == "reviewer"
    assert tenant(daemon.work / os.fsdecode(b"caf\xe9\n")) == "caf\\xe9\\n"


@pytest.mark.parametrize("folder", [None, b"/", b"/proc/tty/ldisc"])
def test_without_a_project_there_is_only_the_usual_wait(folder):
    assert settings.parameters({}, folder, None) == {"max_wait": 90}


def test_a_step_of_github_actions_keeps_its_name(daemon, call):
    env = {"GITHUB_REPOSITORY": "ada/shop", "GITHUB_WORKFLOW": "CI", "GITHUB_JOB": "test", "GITHUB_ACTION": "__run_2"}
    env["RUNNER_TEMP"] = str(daemon.work)
    (script := daemon.work / "0b5c7e1a.sh").write_text("false | true")
    assert call("admit-bash", "--noprofile", "--norc", "-eo", "pipefail", script, env=env)[0] == 1
    assert newest(daemon)["name"] == "ada/shop/CI/test/__run_2"
    call("admit-bash", "-c", "ls", env=env)  # from an agent that an action runs
    assert newest(daemon)["name"] is None


def test_a_bad_wait_is_named(daemon, call):
    status, stdout, stderr = call("admit-bash", "-c", "echo ran", env={"ADMIT_MAX_WAIT": "soon"})
    assert (status, stdout) == (125, "")
    assert "ADMIT_MAX_WAIT" in one_line(stderr) and "soon" in stderr and "not started" in stderr


def test_a_wait_adds_nothing_to_the_output(daemon):
    daemon.call("Drain")
    shell = daemon.popen(["admit-bash", "-c", "echo ran"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    one_in(daemon, "WAITING")
    daemon.call("Drain", undo=True)
    assert shell.communicate(timeout=TIMEOUT)[0] == b"ran\n"


def test_a_command_that_waited_too_long_is_to_be_run_again(daemon, call):
    fill_pool(daemon)
    status, _, stderr = call("admit-bash", "-c", "touch ran; $CC big.c", env={"ADMIT_MAX_WAIT": "4s"})
    assert status == 75 and not (daemon.work / "ran").exists()
    assert re.search(r"not started.* for 4s \(.*pool.*\).* run it again unchanged", one_line(stderr))


def test_a_command_that_outgrows_the_pool_is_to_be_made_smaller(site, call):
    site.start(memory={"pool": "100M"})
    status, _, stderr = call("admit-bash", "-c", shlex.join(hog(200)))
    assert status == 137
    assert re.search("killed at .* of memory.* killed again.* fewer parallel jobs", one_line(stderr))


@pytest.mark.parametrize("outcome", ["evicted", "oom-killed"])
def test_a_command_that_was_killed_on_a_full_host_is_to_be_run_again(outcome):
    line = advice.ended({"id": 7, "outcome": outcome, "memory_peak": 1 << 30, "reason": "Run it with --retry 1"})
    assert re.search("killed at 1G.* Run it again", one_line(line))


def test_a_command_that_somebody_stopped_is_not_to_be_repeated_unasked(daemon):
    shell = daemon.popen(["admit-bash", "-c", "touch up; sleep 600"], stderr=subprocess.PIPE, text=True)
    eventually((daemon.work / "up").exists)
    daemon.admit("stop", one_in(daemon, "ALLOCATED")["id"])
    assert "ask the user" in one_line(shell.communicate(timeout=TIMEOUT)[1])
    assert shell.returncode != 0


def test_a_wait_that_somebody_ended_is_not_to_be_repeated_unasked(daemon):
    daemon.call("Drain")
    shell = daemon.popen(["admit-bash", "-c", "true"], stderr=subprocess.PIPE, text=True)
    daemon.admit("stop", one_in(daemon, "WAITING")["id"])
    assert re.search("not started.* ask the user", one_line(shell.communicate(timeout=TIMEOUT)[1]))


def test_nothing_runs_without_a_daemon(site, call):
    status, stdout, stderr = call("admit-bash", "-c", "echo ran")
    assert (status, stdout) == (125, "")
    assert re.search("not started.* show them this line.* no daemon answers", one_line(stderr))


@pytest.mark.skipif(platform.machine() not in SYSCALLS, reason="system calls are numbered for x86-64 and arm64")
def test_nothing_runs_in_a_sandbox_that_forbids_the_socket(daemon, call):
    connect = SYSCALLS[platform.machine()]["connect"]
    status, stdout, stderr = call("admit-bash", "-c", "echo ran", preexec_fn=lambda: forbid(connect))
    assert (status, stdout) == (125, "")
    assert re.search("not started.* show them this line.* sandbox", one_line(stderr))
