"""A leftover process that holds its command's stdout loses no output, and gets no SIGPIPE."""

import shlex
import subprocess

import pytest

from tests.harness import TIMEOUT, eventually, is_alive, until_exists
from tests.run.support import AMPLE, line, live, newest, pid_in

LATE = f"echo early; ({shlex.join(until_exists('go'))}; seq 100000; echo late >&2) &"
NUMBERS = "".join(f"{number}\n" for number in range(1, 100001))


@pytest.mark.parametrize("verb", ["run", "batch", "step"])
def test_the_caller_ends_first_and_its_streams_still_get_everything(shared, verb):
    (shared.work / "lines").write_text(LATE)
    arguments = {"run": ["run", "sh", "lines"], "batch": ["batch", "-q", "lines"]}
    process = shared.spawn(*arguments.get(verb, ["run", "admit", "step", "one", "sh", "lines"]))
    assert process.wait(TIMEOUT) == 0
    (shared.work / "go").touch()
    assert process.communicate(timeout=TIMEOUT) == (f"early\n{NUMBERS}", "late\n")


def test_a_detached_jobs_log_gets_everything(shared):
    shared.admit("wait", id := shared.submit("sh", "-c", LATE))
    (shared.work / "go").touch()
    assert shared.admit("logs", "--follow", id).stdout == f"early\n{NUMBERS}late\n"


def test_a_capture_is_read_to_its_end(shared):
    script = f"({LATE}); (until admit list | grep -q ' leftover '; do sleep 0.1; done; touch go) >/dev/null 2>&1 &"
    result = shared.client().run(script, shell=True, cwd=shared.work, env=shared.env, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"early\n{NUMBERS}", "late\n")


def test_a_timeout_ends_the_wait_for_a_capture_as_in_subprocess(shared):
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        shared.client().run("sleep 600 & echo $!", shell=True, capture_output=True, timeout=AMPLE)
    assert is_alive(int(raised.value.stdout)) and newest(shared)["outcome"] == "succeeded"


@pytest.mark.parametrize("verb", ["run", "batch"])
def test_nothing_of_admits_keeps_the_callers_pipes_open(shared, verb):
    (shared.work / "lines").write_text("sleep 600 >/dev/null 2>&1 & echo $! >pid")
    shared.admit(verb, *["sh"] * (verb == "run"), "lines")  # which reads both pipes to their ends
    assert is_alive(pid_in(shared.work / "pid"))


def test_a_reader_that_goes_away_is_noticed_as_it_would_be_bare(shared):
    (shared.work / "lines").write_text("yes &")
    process = shared.spawn("batch", "-q", "lines")
    assert line(process.stdout) == "y"
    process.stdout.close()
    eventually(lambda: not live(shared))
