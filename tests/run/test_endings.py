"""Each way for a foreground job to end has its own exit status, message and record."""

import json
import os
import shlex
import signal
import socket
import subprocess
import time

import pytest

from tests.harness import MIB, TIMEOUT, eventually, hog, is_alive, until_exists
from tests.run.support import AMPLE, fill_pool, line, live, newest, one_in, pid_in


@pytest.mark.parametrize(
    ("script", "status", "record"),
    [
        ("true", 0, ("succeeded", 0, None)),
        ("exit 7", 7, ("failed", 7, None)),
        ("exit 137", 137, ("failed", 137, None)),
        ("kill -TERM $$", -15, ("failed", None, 15)),
        ("kill -KILL $$", -9, ("failed", None, 9)),
        ("ulimit -c 0; kill -SEGV $$", -11, ("failed", None, 11)),
    ],
)
def test_the_commands_own_end_is_passed_on_in_silence(shared, script, status, record):
    result = shared.admit("run", "-m", "50M", "--", "sh", "-c", script, status=status)
    execution = newest(shared)
    assert (result.stdout, result.stderr, execution["state"]) == ("", "", "RELEASED")
    assert (execution["outcome"], execution["exit_code"], execution["signal"]) == record


def test_an_overrun_ends_that_job_alone(shared):
    sibling = shared.spawn("run", "-m", "50M", *until_exists(shared.work / "go"))
    one_in(shared, "ALLOCATED")
    result = shared.admit("run", "-m", "30M", *hog(90), status=137)
    execution = newest(shared)
    (message,) = result.stderr.splitlines()
    assert f"execution {execution['id']}:" in message and "limit of 30M" in message and "peak" in message
    assert "Raise it, as in -m " in message
    assert execution["outcome"] == "memory-limit" and execution["memory_peak"] >= 30 * MIB
    (shared.work / "go").touch()
    assert (sibling.communicate(timeout=TIMEOUT), sibling.returncode) == (("", ""), 0)


def test_a_retry_gets_twice_the_room_and_the_same_input(shared):
    (shared.work / "input").write_text("data\n")
    with open(shared.work / "input") as file:
        script = 'cat; if [ ! -e tried ]; then touch tried; exec "$@"; fi'
        result = shared.admit("run", "-m", "30M", "--retry", "1", "sh", "-c", script, "sh", *hog(90), stdin=file)
    assert result.stdout == "data\ndata\n"
    assert (newest(shared)["attempt"], newest(shared)["memory_reserved"]) == (2, 60 * MIB)


@pytest.mark.parametrize("pair", [os.pipe, lambda: [end.detach() for end in socket.socketpair()]])
def test_a_job_that_has_read_from_a_pipe_is_not_retried_without_that_input(shared, pair):
    def run(first, **options):
        script = f'{first}; if [ ! -e tried ]; then touch tried; exec "$@"; fi; rm tried'
        return shared.admit("run", "-m", "30M", "--retry", "1", "sh", "-c", script, "sh", *hog(90), **options)

    ends = pair()
    with open(ends[0], "rb") as pipe, open(ends[1], "wb", buffering=0) as feed:
        feed.write(b"data\n")
        run("true", stdin=pipe)
        assert newest(shared)["attempt"] == 2
        result = run("head -n 1", stdin=pipe, status=137)
    assert result.stdout == "data\n" and "give it a file instead" in result.stderr
    assert (newest(shared)["attempt"], newest(shared)["outcome"]) == (1, "memory-limit")


def test_nor_is_one_that_has_read_from_a_process_substitution(shared):
    script = 'cat "$0"; exec "$@"'
    outer = f"admit run -m 30M --retry 1 sh -c {shlex.quote(script)} <(echo data) {shlex.join(hog(90))}"
    process = shared.popen(["bash", "-c", outer], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert (process.communicate(timeout=TIMEOUT)[0], process.returncode) == (b"data\n", 137)
    assert newest(shared)["attempt"] == 1


def test_nor_one_whose_caller_tells_of_its_input_late(shared):
    script = 'head -n 1; until [ -e go ]; do sleep 0.02; done; exec "$@"'
    process = shared.spawn(
        "run", "-m", "30M", "--retry", "1", "sh", "-c", script, "sh", *hog(90), stdin=subprocess.PIPE
    )
    print("data", file=process.stdin, flush=True)
    assert line(process.stdout) == "data"
    process.send_signal(signal.SIGSTOP)
    (shared.work / "go").touch()
    eventually(lambda: newest(shared)["attempt"] == 2)
    process.send_signal(signal.SIGCONT)
    stdout, stderr = process.communicate(timeout=TIMEOUT)
    assert (process.returncode, stdout, newest(shared)["outcome"]) == (137, "", "memory-limit"), stderr
    assert [event["what"] for event in newest(shared)["history"]].count("allocated") == 1


def test_json_tells_of_a_job_that_never_started(shared):
    fill_pool(shared)
    for option, status, outcome in [
        (["--max-wait", "0"], 75, "refused"),
        (["--deadline", "0.1s"], 124, "deadline-exceeded"),
        (["--needs", "gpu"], 125, "blocked"),
    ]:
        said = shared.admit("run", "--json", "-m", "10M", *option, "true", status=status).stderr
        assert json.loads(said.splitlines()[-1])["outcome"] == outcome


def test_json_goes_to_stderr(shared):
    result = shared.admit("run", "--json", "echo", "out")
    assert (result.stdout, json.loads(result.stderr)["outcome"]) == ("out\n", "succeeded")


@pytest.mark.parametrize(
    ("program", "status", "message"),
    [
        ("no-such-program", 127, "command not found"),
        ("", 127, "command not found"),
        ("./missing", 127, "No such file"),
        ("local", 127, "write ./local"),
        ("folder", 127, "command not found"),
        ("crlf", 127, "interpreter was not found"),
        ("bin/crlf", 127, "interpreter was not found"),
        ("plain", 126, "Permission denied"),
        ("bin/folder", 126, "Permission denied"),
        ("bin/plain/x", 126, "Not a directory"),
        ("binary", 126, "Exec format error"),
    ],
)
def test_a_command_that_cannot_run(shared, program, status, message):
    (shared.work / "bin" / "folder").mkdir(parents=True)
    files = {"local": b"#!/bin/sh\n", "bin/crlf": b"#!/bin/sh\r\n", "bin/plain": b"", "bin/binary": b"\x7fELF\0\0\0"}
    for name, content in files.items():
        (shared.work / name).write_bytes(content)
        (shared.work / name).chmod(0o755 if content else 0o644)
    result = shared.admit("run", "--", program, status=status, env=shared.env | {"PATH": f"{shared.work}/bin"})
    assert result.stderr.startswith(f"admit: {program}: ") and message in result.stderr
    assert newest(shared)["exit_code"] == status


def test_a_script_without_a_first_line_runs_in_the_shell(shared):
    (shared.work / "script").write_text('echo "$0" "$1"\n')
    (shared.work / "script").chmod(0o755)
    assert shared.admit("run", "./script", "a b").stdout == "./script a b\n"


@pytest.mark.parametrize("option", ["--timeout", "--deadline"])
def test_running_out_of_time(shared, option):
    result = shared.admit("run", option, "0.3s", "sleep", "600", status=124)
    assert option in result.stderr and newest(shared)["outcome"] == "deadline-exceeded"


def test_a_timeout_outlasts_a_command_that_ignores_sigterm(shared):
    ignore = {"preexec_fn": lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN)}
    shared.admit("run", "--timeout", AMPLE, "sleep", "600", status=124, **ignore)
    assert newest(shared)["signal"] == signal.SIGKILL


@pytest.mark.parametrize(
    ("option", "limit", "status"), [("--max-wait", "0", 75), ("--max-wait", "0.2s", 75), ("--deadline", "0.2s", 124)]
)
def test_waiting_too_long(shared, option, limit, status):
    fill_pool(shared)
    result = shared.admit("run", "-m", "10M", option, limit, "touch", "ran", status=status)
    assert "not admitted" in result.stderr and "pool" in result.stderr
    assert newest(shared)["state"] == "CANCELLED" and not (shared.work / "ran").exists()


def test_a_wait_is_explained_and_does_not_count_toward_the_timeout(shared):
    blocker = fill_pool(shared)
    process = shared.spawn("run", "-m", "10M", "--timeout", AMPLE, "echo", "ran")
    assert "waits, number 1 in the queue" in line(process.stderr)
    time.sleep(AMPLE)
    shared.call("Clear", id=blocker)
    assert (process.communicate(timeout=TIMEOUT)[0], process.returncode) == ("ran\n", 0)


def test_more_than_the_host_has_is_refused_with_the_figures(shared):
    result = shared.admit("run", "-m", "100T", "true", status=125)
    assert "100T of memory can never fit: the pool is 1G" in result.stderr
    assert not live(shared)


STRAY = """( setsid sh -c 'trap "" TERM; echo $$ >stray; exec sleep 600' & )
until [ -s stray ] && grep -qx sleep "/proc/$(cat stray)/comm"; do sleep 0.01; done"""


def test_a_stubborn_stray_is_gone_before_the_release(shared):
    process = shared.spawn("run", "--no-keep-background", "sh", "-c", STRAY)
    stray = pid_in(shared.work / "stray")
    eventually(lambda: not live(shared))
    assert not is_alive(stray)
    stderr = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 0 and f"sleep (pid {stray})" in stderr and len(stderr.splitlines()) == 1


def test_stop_ends_a_foreground_job(shared):
    process = shared.spawn("run", "sh", "-c", "echo up; exec sleep 600")
    line(process.stdout)
    stopped = shared.json("stop", one_in(shared, "ALLOCATED")["id"])
    assert (stopped["state"], stopped["outcome"], stopped["signal"]) == ("RELEASED", "stopped", 15)
    assert "stopped by its owner" in process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == -15
