"""A signal that a caller outlives during its wait is not kept for the command."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.harness import TIMEOUT, eventually, python
from tests.run.support import fill_pool, line, live, one_in

PROGRAM = """
import admitd, signal, sys
signal.signal(int(sys.argv[1]), lambda *_: print("handled", flush=True))
client = admitd.Client()
client.run(["true"])  # from its second request on, a client holds a child while it waits
print("ready", flush=True)
input()
print(client.run(["echo", "ran"], memory="64M").returncode)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_one_that_a_python_program_handles_does_not_kill_its_command_later(daemon, number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = daemon.env | {"not.for.a.shell": "1"}  # so that a keeper holds the child on either backend
    program = daemon.popen([sys.executable, "-c", PROGRAM, int(number)], env=environment, **pipes)
    assert line(program.stdout) == "ready"
    blocker = fill_pool(daemon)
    print(file=program.stdin, flush=True)
    one_in(daemon, "WAITING")
    (server,) = psutil.Process(program.pid).children()
    os.killpg(program.pid, number)
    assert line(program.stdout) == "handled"
    eventually(lambda: not server.children())
    daemon.call("Clear", id=blocker)
    assert program.communicate(timeout=TIMEOUT)[0] == "ran\n0\n"


def test_one_that_was_ignored_does_not_swallow_a_later_one(daemon):
    blocker = fill_pool(daemon)
    script = (
        "import signal, time; signal.signal(signal.SIGHUP, signal.SIG_DFL); print('up', flush=True); time.sleep(600)"
    )
    command = ["nohup", "admit", "run", "-q", "-m", "64M", "--", *python(script)]
    client = daemon.popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    one_in(daemon, "WAITING")
    os.killpg(client.pid, signal.SIGHUP)
    daemon.call("Clear", id=blocker)
    assert line(client.stdout) == "up"
    client.send_signal(signal.SIGHUP)
    assert client.wait(TIMEOUT) == -signal.SIGHUP


def test_a_stopped_caller_that_takes_over_a_key_is_not_started(daemon):
    blocker, arguments = fill_pool(daemon), ("run", "-m", "64M", "--key", "k", "--", "echo", "ran")
    first = daemon.spawn(*arguments)
    id = one_in(daemon, "WAITING")["id"]
    first.send_signal(signal.SIGSTOP)
    second = daemon.spawn(*arguments)
    assert "wait" in line(second.stderr)
    second.send_signal(signal.SIGSTOP)
    daemon.call("Clear", id=blocker)
    daemon.reaches(id, "RESERVED")
    first.kill()
    (taken_over,) = eventually(lambda: [each for each in live(daemon) if each["id"] != id])
    daemon.call("Admit", memory=1 << 20)  # by its reply, a start would have been made
    assert daemon.show(taken_over["id"])["state"] == "RESERVED"
    second.send_signal(signal.SIGCONT)
    assert (second.communicate(timeout=TIMEOUT)[0], second.returncode) == ("ran\n", 0)


def test_nor_is_one_inside_a_paused_job(daemon):
    blocker = daemon.call("Admit", memory=800 << 20)["execution"]["id"]
    client = daemon.spawn("run", "-q", "-m", "64M", "--", "admit", "run", "-q", "-m", "600M", "--", "echo", "ran")
    inner = one_in(daemon, "WAITING")
    daemon.admit("pause", str(inner["parent"]))
    daemon.call("Clear", id=blocker)
    daemon.call("Admit", memory=1 << 20)
    assert daemon.show(inner["id"])["state"] == "RESERVED"
    daemon.admit("pause", "--undo", str(inner["parent"]))
    assert (client.communicate(timeout=TIMEOUT)[0], client.returncode) == ("ran\n", 0)
