"""A step's command starts and ends as the bare command would."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.harness import TIMEOUT, eventually, is_alive

CLEANS_UP = """
trap 'sleep 0.1; echo cleaning; echo once >>cleaned; exit $1' INT TERM HUP
trap 'sleep 0.1; echo once >>cleaned; exit $1' PIPE
echo started
for _ in $(seq 600); do sleep 0.05; [ -z "$2" ] || echo more; done
"""


def start(site, *arguments):
    (site.work / "job").write_text(CLEANS_UP)
    process = site.spawn("run", "--", "admit", "step", "one", "--", "sh", "job", *arguments)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_command_handles_a_signal_once_and_to_its_end(daemon, send, number):
    process = start(daemon, 9)
    send(process.pid, number)
    assert (process.communicate(timeout=TIMEOUT)[0], process.returncode) == ("cleaning\n", 9)
    assert (daemon.work / "cleaned").read_text() == "once\n"


def test_a_stopped_step_is_not_finished_even_if_it_exits_with_0(site):
    site.start(launch={"grace": "20s"})
    process = start(site, 0)
    site.admit("stop", 1)
    assert process.communicate(timeout=TIMEOUT)[0] == "cleaning\n"
    (site.work / "job").write_text("echo again")
    assert site.admit("resume", 1).stdout == "again\n"


def test_the_command_gets_the_broken_pipe_when_the_reader_leaves(daemon):
    process = start(daemon, 9, "writes")
    process.stdout.close()
    assert process.wait(TIMEOUT) == 9
    assert (daemon.work / "cleaned").read_text() == "once\n"


def test_a_signal_ends_a_step_whose_reader_takes_nothing(daemon):
    process = daemon.spawn("run", "--", "admit", "step", "one", "--", "yes")
    process.stdout.readline()
    eventually(lambda: all(each.status() == "sleeping" for each in psutil.Process(process.pid).children(True)))
    process.terminate()
    assert process.wait(TIMEOUT) == -signal.SIGTERM


def test_output_that_cannot_be_written_fails_the_step(daemon):
    result = daemon.admit("run", "--", "sh", "-c", "admit step one -- echo lost >/dev/full", status=125)
    assert "No space left" in result.stderr
    assert daemon.show(1)["failed_step"] == "one"


def test_only_what_the_command_started_is_left_running(daemon):
    step = "admit step one -- sh -c 'sleep 600 >&- 2>&- & echo $!'"
    keeper, left = map(int, daemon.admit("run", "--", "sh", "-c", f"echo $PPID; {step}").stdout.split())
    assert is_alive(left)
    assert "keeper" not in [each.name() for each in psutil.Process(keeper).children(recursive=True)]


def test_a_script_needs_no_first_line_and_gets_no_locale_from_python(daemon):
    (daemon.work / "plain").write_text('echo "[$LC_CTYPE]"')
    (daemon.work / "plain").chmod(0o755)
    environment = {name: value for name, value in daemon.env.items() if not name.startswith(("LC_", "LANG"))}
    assert daemon.admit("run", "--", "admit", "step", "one", "--", "./plain", env=environment).stdout == "[]\n"


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_step_runs_and_is_replayed_with_closed_streams(daemon, closed):
    step = "admit step one -- sh -c 'echo out; echo run >>runs'"
    daemon.admit("run", "--", "sh", "-c", f"{step} {closed} && test -e ready", status=1)
    (daemon.work / "ready").touch()
    daemon.admit("resume", 1, stdout=subprocess.DEVNULL)
    assert (daemon.work / "runs").read_text() == "run\n"
