"""A signal reaches the command once, whether it is sent to `admit run` or to its process group."""

import os
import signal

import psutil
import pytest

from tests.harness import TIMEOUT, eventually, is_alive, python
from tests.run.support import fill_pool, line, live, newest, one_in

REPORTER = python("""
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while True:
    print(signal.sigwaitinfo(signal.valid_signals()).si_signo, flush=True)
""")
NAMES = "HUP INT QUIT ABRT TERM USR1 USR2 ALRM WINCH CONT XCPU PWR URG RTMIN"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(shared, send):
    process = shared.spawn("run", *REPORTER)
    line(process.stdout)
    for number in (signal.Signals[f"SIG{name}"] for name in NAMES.split()):
        send(process.pid, number)
        assert line(process.stdout) == str(number.value)
        os.kill(process.pid, signal.SIGRTMAX)  # it takes the same way as a duplicate would, and comes after it
        assert line(process.stdout) == str(signal.SIGRTMAX.value)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_none_of_a_burst_is_lost(shared, send):
    process = shared.spawn("run", *REPORTER)
    line(process.stdout)
    for _ in range(1000):
        send(process.pid, signal.SIGRTMIN)
    assert {line(process.stdout) for _ in range(1000)} == {str(signal.SIGRTMIN.value)}
    os.kill(process.pid, signal.SIGRTMAX)
    assert line(process.stdout) == str(signal.SIGRTMAX.value)


def test_a_command_that_left_the_group_still_gets_its_signals(shared):
    process = shared.spawn("run", "setsid", *REPORTER)
    line(process.stdout)
    os.killpg(process.pid, signal.SIGTERM)
    assert line(process.stdout) == "15"


def test_a_signal_that_the_caller_blocked_is_passed_on(shared):
    process = shared.spawn("run", *REPORTER, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [15]))
    line(process.stdout)
    process.terminate()
    assert line(process.stdout) == "15"


def test_the_command_decides_what_a_signal_means(shared):
    process = shared.spawn("run", "sh", "-c", "trap 'echo tidied; exit 3' TERM; echo up; while :; do sleep 0.02; done")
    line(process.stdout)
    process.terminate()
    assert process.communicate(timeout=TIMEOUT) == ("tidied\n", "")
    assert process.returncode == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_wait(shared, number):
    fill_pool(shared)
    process = shared.spawn("run", "-q", "-m", "10M", "touch", "ran")
    waiting = one_in(shared, "WAITING")
    process.send_signal(number)
    assert (process.communicate(timeout=TIMEOUT), process.returncode) == (("", ""), -number)
    shared.reaches(waiting["id"], "CANCELLED")
    assert not (shared.work / "ran").exists()


def test_a_stop_that_is_already_over_does_not_stop_the_client(shared):
    # In a group of its own, because the kernel drops SIGTSTP for an orphaned one.
    code = "import os, sys; print(os.getpid(), flush=True); sys.stdin.read()"
    process = shared.spawn("run", *python(code), stdin=-1, start_new_session=False, process_group=0)
    command, client = psutil.Process(int(line(process.stdout))), psutil.Process(process.pid)
    client.suspend()
    eventually(lambda: client.status() == "stopped")
    switches = command.parent().num_ctx_switches().voluntary
    command.send_signal(signal.SIGTSTP)
    eventually(lambda: command.status() == "stopped" and command.parent().num_ctx_switches().voluntary > switches)
    os.killpg(process.pid, signal.SIGCONT)
    assert (process.communicate("", TIMEOUT), process.returncode) == (("", ""), 0)


def test_a_killed_keeper_ends_the_job_as_unknown(shared):
    process = shared.spawn("run", "sh", "-c", "echo $$ $PPID; exec sleep 600")
    command, keeper = map(int, line(process.stdout).split())
    os.kill(keeper, signal.SIGKILL)
    stderr = process.communicate(timeout=TIMEOUT)[1]
    assert (process.returncode, newest(shared)["outcome"]) == (125, "unknown"), stderr
    assert "nothing recorded how" in stderr
    assert not is_alive(command) and not live(shared)
