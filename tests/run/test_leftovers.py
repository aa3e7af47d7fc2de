"""What a command leaves running lives on, and its result is known at once."""

import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import MIB, TIMEOUT, eventually, hog, is_alive, python, until_exists
from tests.run.support import AMPLE, line, live, newest, one_in, pid_in

SERVER = "sleep 600 >/dev/null 2>&1 & echo $! >pid"
GO = shlex.join(until_exists("go"))
WAYS = ["run", "submit", "batch", "client"]


def finish(site, way, script, *options):
    """Run a line of shell until its result is known, and return its execution."""
    if way == "client":
        keep = {"--keep-background": True, "--no-keep-background": False}.get(options[0]) if options else None
        site.client().run(script, shell=True, cwd=site.work, keep_background=keep)
    elif way == "submit":
        site.admit("wait", site.submit(*options, "sh", "-c", script), status=None)
    elif way == "batch":
        site.admit("batch", *options, "-", input=script, status=None)
    else:
        site.admit("run", *options, "sh", "-c", script, status=None)
    return newest(site)


@pytest.mark.parametrize("way", WAYS)
def test_a_server_lives_on_until_it_is_stopped_and_the_result_stands(shared, way):
    execution = finish(shared, way, f"{SERVER}; exit 3")
    pid, result = pid_in(shared.work / "pid"), ("failed", 3, None)
    assert (execution["state"], execution["leftover"]) == ("ALLOCATED", True) and is_alive(pid)
    assert (execution["outcome"], execution["exit_status"], execution["reason"]) == result
    stopped = shared.json("stop", execution["id"])
    assert (stopped["state"], stopped["leftover"]) == ("RELEASED", False) and not is_alive(pid)
    assert (stopped["outcome"], stopped["exit_status"], stopped["reason"]) == result
    assert "left running was ended: stopped by its owner" in shared.admit("wait", execution["id"], status=3).stderr


@pytest.mark.parametrize("way", WAYS)
def test_no_keep_background_stops_them_and_says_so(shared, way):
    execution = finish(shared, way, SERVER, "--no-keep-background")
    pid = pid_in(shared.work / "pid")
    assert (execution["state"], execution["outcome"]) == ("RELEASED", "succeeded") and not is_alive(pid)
    assert f"(pid {pid})" in execution["notes"][-1]


def test_the_hosts_default_and_the_options_that_override_it(site):
    site.start(launch={"keep_background": False})
    assert finish(site, "run", SERVER)["state"] == "RELEASED"
    assert finish(site, "run", SERVER, "--keep-background")["leftover"]
    assert "contradict" in site.admit("run", "--keep-background", "--no-keep-background", "true", status=125).stderr


def test_they_are_counted_at_their_use_and_shown(shared):
    server = f"({GO}; exec {shlex.join(hog(100))}) >/dev/null 2>&1 &"
    id = finish(shared, "run", server, "-m", "50M")["id"]
    assert shared.show(id)["memory_reserved"] < 10 * MIB
    (shared.work / "go").touch()
    eventually(lambda: shared.show(id)["memory_reserved"] > 100 * MIB)
    shared.admit("run", "-m", "850M", "true")
    assert "held by leftover" in shared.admit("run", "-m", "950M", "--max-wait", "0", "true", status=75).stderr
    for view in ("list", "status", "top"):
        assert [row for row in shared.admit(view).stdout.splitlines() if row.split()[:2] == [str(id), "leftover"]]
    assert (shared.status()["counts"]["leftover"], shared.status()["counts"]["running"]) == (1, 0)


def test_after_and_keys_see_the_commands_result(shared):
    job = ("--key", shared.work.name, "sh", "-c", f"{GO}; {SERVER}; echo >>ran")
    first = shared.submit(*job)
    early = shared.submit("--after", first, "true")
    (shared.work / "go").touch()
    shared.admit("wait", first, early)
    shared.admit("run", "--after", first, "true")
    shared.admit("run", *job)
    assert (shared.work / "ran").read_text() == "\n" and shared.show(first)["leftover"]


@pytest.mark.parametrize("ending", ["stop", "timeout", "kill", "terminate"])
def test_an_ending_while_the_command_runs_takes_the_whole_tree(shared, ending):
    limit = ["--timeout", AMPLE] * (ending == "timeout")
    process = shared.spawn("run", *limit, "sh", "-c", f"setsid {SERVER}; echo up; exec sleep 600")
    line(process.stdout)
    if ending == "stop":
        shared.admit("stop", one_in(shared, "ALLOCATED")["id"])
    elif ending != "timeout":
        getattr(process, ending)()
    eventually(lambda: not live(shared))
    assert not is_alive(pid_in(shared.work / "pid"))


def test_they_hold_up_no_drain_or_shutdown_and_the_next_daemon_counts_them(daemon):
    ids = [finish(daemon, way, SERVER.replace(">pid", f">{way}"), "-m", "400M")["id"] for way in ("run", "submit")]
    daemon.admit("drain")
    daemon.admit("shutdown")
    daemon.daemon.wait(TIMEOUT)
    daemon.start()
    pids = [pid_in(daemon.work / way) for way in ("run", "submit")]
    assert all(map(is_alive, pids)) and all(daemon.show(id)["leftover"] for id in ids)
    daemon.admit("run", "-m", "900M", "true")
    daemon.admit("shutdown", "--cancel")
    assert not any(map(is_alive, pids))


def test_they_live_on_though_no_daemon_heard_of_the_commands_end(daemon):
    process = daemon.spawn("run", "sh", "-c", f"{SERVER}; echo $$; {GO}")
    command = int(line(process.stdout))
    daemon.kill()
    (daemon.work / "go").touch()
    eventually(lambda: not is_alive(command))
    eventually(lambda: has_left_its_keeper(process))
    process.kill()  # in place of the minute after which it gives up on the daemon
    process.wait(TIMEOUT)
    execution = daemon.start().show(1)
    assert (execution["leftover"], execution["outcome"]) == (True, "unknown") and is_alive(pid_in(daemon.work / "pid"))


def has_left_its_keeper(caller):
    """`admit run` catches SIGTSTP only while its command runs, and is next asleep when it waits for the daemon."""
    status = dict(row.split(":\t", 1) for row in Path(f"/proc/{caller.pid}/status").read_text().splitlines())
    return not int(status["SigCgt"], 16) >> (signal.SIGTSTP - 1) & 1 and status["State"].startswith("S")


def test_a_workspace_stays_until_they_are_gone(shared):
    execution = finish(shared, "run", f'({GO}; touch "$TMPDIR/late" && touch wrote) >/dev/null 2>&1 &', "--scratch")
    shared.admit("gc")
    (shared.work / "go").touch()
    eventually(lambda: not Path(execution["scratch"]).exists())
    assert (shared.work / "wrote").exists()


def test_what_they_ask_for_is_top_level(shared):
    id = finish(shared, "run", f"({GO}; admit run true) >/dev/null 2>&1 &")["id"]
    (shared.work / "go").touch()
    shared.reaches(id, "RELEASED")
    assert (shared.show(id + 1)["outcome"], shared.show(id + 1)["parent"]) == ("succeeded", None)


def test_a_nested_job_in_the_background_lives_on(shared):
    nested = shlex.join(["admit", "run", "sh", "-c", f"touch up; {GO}"])
    finish(shared, "run", f"{nested} >/dev/null 2>&1 & {shlex.join(until_exists('up'))}")
    id = newest(shared)["id"]
    assert shared.show(id - 1)["leftover"]
    (shared.work / "go").touch()
    shared.admit("wait", id)


@pytest.mark.parametrize(("option", "lives"), [("--keep-background", True), ("--no-keep-background", False)])
def test_a_nested_jobs_leftovers_share_the_fate_of_its_parents(shared, option, lives):
    finish(shared, "run", shlex.join(["admit", "run", "sh", "-c", SERVER]), option)
    assert is_alive(pid_in(shared.work / "pid")) == lives


@pytest.mark.parametrize("options", [[], ["--no-keep-background"], ["-m", "1G"]])
def test_a_detached_job_outlives_the_job_that_submitted_it(shared, options):
    id = int(shared.admit("run", *options, "sh", "-c", f"admit submit -m 1G {GO}").stdout)
    assert shared.show(id - 1)["state"] == "RELEASED"
    shared.reaches(id, "ALLOCATED")
    (shared.work / "go").touch()
    shared.admit("wait", id)


COMPILE_SERVER = """
import os, socket, subprocess
server = socket.socket(socket.AF_UNIX)
server.bind("server")
server.listen()
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    client = server.accept()[0]
    client.send(b"%d" % subprocess.call(client.recv(999), shell=True))
"""
COMPILE = f"""
import socket
client = socket.socket(socket.AF_UNIX)
client.connect("server")
client.send({f"touch compiling; {GO}".encode()!r})
raise SystemExit(int(client.recv(9)))
"""


def test_a_job_that_compiles_through_an_ended_jobs_server_is_unharmed(shared):
    """As with sccache, whose first client starts the server that runs everybody's compilers."""
    starts = f"{shlex.join(python(COMPILE_SERVER))}; echo up; {shlex.join(until_exists('compiling'))}"
    first = shared.spawn("run", "sh", "-c", starts)
    line(first.stdout)
    second = shared.spawn("run", *python(COMPILE))
    assert first.wait(TIMEOUT) == 0
    (shared.work / "go").touch()
    assert second.wait(TIMEOUT) == 0


def test_gits_automatic_gc_finishes(shared):
    commit = "git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m"
    setup = f"git init -q . && for n in 1 2; do {commit} $n && git repack -q; done && git config gc.autoPackLimit 1"
    subprocess.run(setup, shell=True, cwd=shared.work, check=True, timeout=TIMEOUT)
    (programs := shared.work / "programs").mkdir()  # git runs its own parts from here, and this one holds the gc up
    (programs / "git").write_text(f'#!/bin/sh\n[ "$1" != repack ] || {GO}\nexec {shutil.which("git")} "$@"\n')
    (programs / "git").chmod(0o755)
    assert finish(shared, "run", f"GIT_EXEC_PATH={programs} {commit} 3")["leftover"]
    (shared.work / "go").touch()
    eventually(lambda: not live(shared))
    assert len(list(shared.work.glob(".git/objects/pack/*.pack"))) == 1 and not newest(shared)["notes"]
