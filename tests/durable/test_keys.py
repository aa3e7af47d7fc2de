"""A request with a key happens at most once."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from admitd import errors
from tests.harness import TIMEOUT, eventually, is_alive, until_exists
from tests.restart.support import edited

COUNTED = ["sh", "-c", "echo run >>runs; exit 7"]
GATED = ["sh", "-c", "echo run >>runs; until [ -e go ]; do sleep 0.05; done; exit 7"]


def runs(site):
    return (site.work / "runs").read_text().count("run") if (site.work / "runs").exists() else 0


def is_connected(caller):
    """Asleep too, or it may have a socket that it has yet to connect."""
    process = psutil.Process(caller.pid)
    return bool(process.net_connections("unix")) and process.status() == psutil.STATUS_SLEEPING


@pytest.mark.parametrize("kill", ["while they ask", "while it runs"])
def test_fifty_racing_callers_run_it_once_and_all_get_its_status(daemon, kill):
    if kill == "while they ask":
        blocker = daemon.call("Admit", memory=1 << 30)["execution"]
    callers = [daemon.spawn("run", "-m", "20M", "--key", "k", "--", *GATED) for _ in range(50)]
    if kill == "while they ask":
        assert all("waits" in caller.stderr.readline() for caller in callers)
        daemon.restart().call("Clear", id=blocker["id"])
    eventually(lambda: runs(daemon))
    if kill == "while it runs":
        eventually(lambda: all(is_connected(caller) for caller in callers))
        daemon.restart()
    (daemon.work / "go").touch()
    said = [caller.communicate(timeout=TIMEOUT)[1] for caller in callers]
    assert [caller.returncode for caller in callers] == [7] * 50, said
    assert runs(daemon) == 1
    assert sum("was not run again" in each for each in said) == 49


def test_the_result_is_replayed_through_every_interface_after_a_restart(daemon):
    daemon.admit("run", "--key", "k", "--", *COUNTED, status=7)
    daemon.restart()
    assert "execution 1 has this key" in daemon.admit("run", "--key", "k", "--", *COUNTED, status=7).stderr
    assert daemon.submit("--key", "k", "--", *COUNTED) == 1
    done = daemon.client().run(COUNTED, key="k", cwd=daemon.work)
    assert (done.joined, done.returncode, done.execution.id) == (True, 7, 1)
    reply = daemon.call("Admit", key="k", command=COUNTED, cwd=str(daemon.work))
    assert (reply["joined"], reply["execution"]["exit_code"]) == (True, 7)
    plan = daemon.call("Plan", key="k", command=COUNTED, cwd=str(daemon.work))
    assert [blocker["kind"] for blocker in plan["blockers"]] == ["key"]
    assert "would not run again" in daemon.admit("plan", "--key", "k", "--", *COUNTED, status=125).stdout
    assert "settles it" in daemon.admit("resume", 1, status=125).stderr
    assert runs(daemon) == 1


def test_another_command_or_folder_is_a_conflict_and_another_tenant_is_not(daemon):
    daemon.admit("run", "--key", "k", "--", *COUNTED, status=7)
    for said in (
        daemon.admit("run", "--key", "k", "--", "true", status=125).stderr,
        daemon.admit("submit", "--key", "k", "--", *COUNTED, cwd=daemon.folder, status=125).stderr,
    ):
        assert len(set(re.findall(r"\b[0-9a-f]{64}\b", said))) == 2
    with pytest.raises(errors.Conflict):
        daemon.client().run(["true"], key="k", cwd=daemon.work)
    assert daemon.wire().call("Admit", key="k")["error"] == "io.admitd.Admission.Conflict"
    daemon.admit("run", "--key", "k", "--tenant", "other", "--", *COUNTED, status=7)
    assert runs(daemon) == 2


def test_a_stop_leaves_the_key_to_resume_in_the_callers_environment(daemon):
    command = ["sh", "-c", 'echo run >>runs; [ -n "$GO" ] || exec sleep 600; echo "$GO in $(pwd)"']
    id = daemon.submit("--key", "k", "--", *command)
    eventually(lambda: runs(daemon))
    assert "is still ALLOCATED" in daemon.admit("resume", id, status=125).stderr
    daemon.admit("stop", id)
    repeat = daemon.admit("run", "--key", "k", "--", *command, status=None)
    assert repeat.returncode != 0 and f"`admit resume {id}`" in repeat.stderr
    assert "another command" in daemon.admit("resume", id, "--", "true", status=125).stderr
    assert "another tenant" in daemon.admit("resume", id, "--tenant", "other", status=125).stderr
    assert daemon.admit("resume", id, env=daemon.env | {"GO": "new"}, cwd="/").stdout == f"new in {daemon.work}\n"
    daemon.admit("run", "--key", "k", "--", *command)
    assert runs(daemon) == 2
    assert "resumed by its owner" in [event["detail"] for event in daemon.show(id)["history"]]


def test_racing_resumes_run_it_once(daemon):
    id = daemon.submit("--key", "k", "--", *GATED)
    eventually(lambda: runs(daemon))
    daemon.admit("stop", id)
    racers = [daemon.spawn("resume", "--detach", id) for _ in range(4)]
    assert sorted(racer.wait(TIMEOUT) for racer in racers) == [0, 125, 125, 125]
    (daemon.work / "go").touch()
    daemon.admit("wait", id, status=7)
    assert runs(daemon) == 2


def test_a_refusal_does_not_use_up_the_key_and_a_timeout_does(daemon):
    with daemon.client().reserve(memory="1G"):
        daemon.admit("run", "-m", "20M", "--max-wait", "0", "--key", "k", "--", *COUNTED, status=75)
    daemon.admit("run", "--key", "k", "--", *COUNTED, status=7)
    slow = until_exists(daemon.work / "never")
    id = daemon.submit("--key", "slow", "--timeout", "0.1", "--", *slow)
    daemon.admit("wait", id, status=124)
    assert not daemon.show(id)["resumable"]


def test_when_the_first_caller_dies_waiting_the_next_takes_over(daemon):
    with daemon.client().reserve(memory="1G"):
        first = daemon.spawn("run", "-m", "20M", "--key", "k", "--", *COUNTED)
        daemon.reaches(2, "WAITING")
        second = daemon.spawn("run", "-m", "20M", "--key", "k", "--", *COUNTED)
        assert "execution 2 waits" in second.stderr.readline()
        first.kill()
        daemon.reaches(3, "WAITING")
    assert (second.wait(TIMEOUT), runs(daemon)) == (7, 1)


def test_a_reboot_leaves_the_key_to_resume(daemon):
    caller = daemon.spawn("run", "--key", "k", "--", *GATED)
    eventually(lambda: runs(daemon))
    holders = daemon.show(1)["holders"]
    daemon.kill()
    caller.kill()
    (daemon.work / "go").touch()
    eventually(lambda: not any(map(is_alive, holders)))
    with edited(daemon, 1) as job:
        for each in (job, job["caller"], *job["attempt"]["holders"]):
            each["boot_id"] = "an-earlier-boot"
    assert daemon.start().reaches(1, "RELEASED")["resumable"]
    assert "`admit resume 1`" in daemon.admit("run", "--key", "k", "--", *GATED, status=125).stderr
    daemon.admit("resume", 1, status=7)
    assert runs(daemon) == 2


def test_another_commit_is_a_conflict(daemon):
    def git(*arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *identity, *arguments], cwd=daemon.work, check=True, capture_output=True)

    git("init")
    for status in (0, 125):
        git("commit", "--allow-empty", "-m", "Next")
        said = daemon.admit("run", "--key", "k", "--worktree", "--", "true", status=status).stderr
    assert "another command, folder or commit" in said


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_caller_leaves_the_key_to_resume(daemon, send, number):
    caller = daemon.spawn("run", "--key", "k", "--", *GATED)
    eventually(lambda: runs(daemon))
    send(caller.pid, number)
    assert "`admit resume 1`" in caller.communicate(timeout=TIMEOUT)[1] and caller.returncode == -number
    assert daemon.show(1)["outcome"] == "stopped"
    (daemon.work / "go").touch()
    daemon.admit("resume", 1, status=7)
    assert (daemon.show(1)["outcome"], runs(daemon)) == ("failed", 2)


@pytest.mark.parametrize("moment", ["waiting", "granted", "with no daemon"])
def test_a_submit_that_joined_a_foreground_request_outlives_its_caller(daemon, moment):
    blocker = daemon.call("Admit", memory=1 << 30)["execution"]["id"]
    caller = daemon.spawn("run", "-m", "20M", "--key", "k", "--", *COUNTED)
    daemon.reaches(2, "WAITING")
    assert daemon.submit("-m", "20M", "--key", "k", "--", *COUNTED) == 2
    if moment == "granted":
        caller.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(caller.pid).status() == psutil.STATUS_STOPPED)
        daemon.call("Clear", id=blocker)
        daemon.reaches(2, "RESERVED")
    elif moment == "with no daemon":
        daemon.kill()
    caller.kill()
    caller.wait(TIMEOUT)
    if moment == "with no daemon":
        daemon.start()
    eventually(lambda: daemon.show(2)["detached"])
    daemon.call("Clear", id=blocker)
    daemon.admit("wait", 2, status=7)
    assert runs(daemon) == 1
    eventually(lambda: not list(daemon.state.glob("jobs/*.env")))


def test_a_foreground_request_that_a_submit_joined_keeps_its_output(daemon):
    with daemon.client().reserve(memory="1G"):
        caller = daemon.spawn("run", "-q", "-m", "20M", "--key", "k", "--", "echo", "mine")
        daemon.reaches(2, "WAITING")
        assert daemon.submit("--key", "k", "--", "echo", "mine") == 2
    assert caller.communicate(timeout=TIMEOUT) == ("mine\n", "")
    eventually(lambda: not list(daemon.state.glob("jobs/*.env")))


def test_a_repeat_gives_up_at_its_own_deadline_and_the_job_goes_on(daemon):
    repeat = "run", "--key", "k", "--deadline", "0.2s", "--", *GATED
    with daemon.client().reserve(memory="1G"):
        id = daemon.submit("-m", "20M", "--key", "k", "--", *GATED)
        assert "is still waiting" in daemon.admit(*repeat, status=124).stderr
    eventually(lambda: runs(daemon))
    assert "has not ended by the deadline" in daemon.admit(*repeat, status=124).stderr
    (daemon.work / "go").touch()
    daemon.admit("wait", id, status=7)
    daemon.admit(*repeat, status=7)


def test_a_signal_that_the_caller_ignores_is_no_stop(daemon):
    caller = daemon.spawn("run", "--key", "k", "--", *GATED, preexec_fn=lambda: signal.signal(1, signal.SIG_IGN))
    eventually(lambda: runs(daemon))
    os.killpg(caller.pid, signal.SIGHUP)
    (daemon.work / "go").touch()
    assert (caller.wait(TIMEOUT), daemon.show(1)["outcome"]) == (7, "failed")


def test_a_submit_that_joined_outlives_ctrl_c_of_a_python_caller(daemon):
    with daemon.client().reserve(memory="1G"):
        code = f"import admitd; admitd.Client().run({COUNTED}, key='k', memory='20M')"
        caller = daemon.popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL)
        daemon.reaches(2, "WAITING")
        assert daemon.submit("--key", "k", "--", *COUNTED) == 2
        caller.send_signal(signal.SIGINT)
        caller.wait(TIMEOUT)
    daemon.admit("wait", 2, status=7)


def test_a_submit_that_joined_is_left_to_the_next_daemon(daemon):
    daemon.admit("drain")
    caller = daemon.spawn("run", "--key", "k", "--", *COUNTED)
    daemon.reaches(1, "WAITING")
    assert daemon.submit("--key", "k", "--", *COUNTED) == 1
    daemon.admit("shutdown")
    assert "the next one runs execution 1" in caller.communicate(timeout=TIMEOUT)[1] and caller.returncode == 125
    daemon.start().admit("wait", 1, status=7)
    assert runs(daemon) == 1


def test_a_repeats_deadline_holds_while_the_first_caller_sits_on_its_grant(daemon):
    daemon.call("Admit", key="k", command=COUNTED, cwd=str(daemon.work))
    daemon.admit("run", "--key", "k", "--deadline", "0.2s", "--", *COUNTED, status=124)
    assert (daemon.show(1)["state"], runs(daemon)) == ("RESERVED", 0)


def test_a_repeat_that_takes_over_has_only_what_is_left_of_its_deadline(daemon):
    with daemon.client().reserve(memory="1G"):
        first = daemon.spawn("run", "-m", "20M", "--key", "k", "--", *COUNTED)
        daemon.reaches(2, "WAITING")
        second = daemon.spawn("run", "-m", "20M", "--key", "k", "--deadline", "600s", "--", *COUNTED)
        assert "execution 2 waits" in second.stderr.readline()  # which it says after a second
        first.kill()
        assert daemon.reaches(3, "WAITING")["limits"]["deadline"] < 599.5
