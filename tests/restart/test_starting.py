"""Clients start the daemon, and start it again; an idle one exits."""

import os
import signal
import socket
import time
from contextlib import closing

import pytest

from tests.harness import PROGRAMS, TIMEOUT, eventually, is_alive
from tests.restart.support import await_gone, gated, let_go, ran


def daemon_pid(site):
    return int((site.state / "lock").read_text().split("\n")[0])


def test_racing_first_calls_reach_one_daemon(site):
    site.self_starting()
    racers = [site.spawn("submit", "--", "true") for _ in range(6)]
    assert sorted(int(each.communicate(timeout=TIMEOUT)[0]) for each in racers) == [1, 2, 3, 4, 5, 6]
    site.admit("wait", *range(1, 7))
    assert site.status()["happenings"]["queued"] == 6


@pytest.mark.parametrize("client", ["run", "wait"])
def test_client_starts_the_daemon_again(site, client):
    site.self_starting()
    if client == "run":
        caller = site.spawn("run", "-m", "1G", "--", *gated("job", "exit 4"))
    else:
        caller = site.spawn("wait", site.submit("-m", "1G", "--", *gated("job", "exit 4")))
    eventually(lambda: ran(site))
    site.submit("-m", "1G", "--", "touch", "next")
    os.kill(first := daemon_pid(site), signal.SIGKILL)
    eventually(lambda: daemon_pid(site) != first)
    let_go(site, "job")
    assert caller.wait(TIMEOUT) == 4
    eventually((site.work / "next").exists)


def test_second_daemon_is_refused_and_names_the_first(daemon):
    second = daemon.popen([PROGRAMS / "admitd"], stderr=-1, text=True)
    assert f"pid {daemon.daemon.pid}" in second.communicate(timeout=TIMEOUT)[1]
    assert (second.returncode, daemon.status()["pid"]) == (1, daemon.daemon.pid)


def test_client_is_told_why_the_daemon_cannot_start(site):
    site.self_starting(memory={"pool": "plenty"})
    assert "plenty" in site.admit("submit", "--", "true", status=125).stderr
    site.configure()
    assert site.submit("--", "true") == 1


def test_idle_daemon_exits_only_when_nothing_is_live(site):
    site.self_starting(daemon={"idle_exit": "0.2s"})
    id = site.submit("--", *gated("job"))
    first = daemon_pid(site)
    site.admit("run", "--", "sleep", "0.5")
    assert is_alive(first)
    let_go(site, "job")
    await_gone([first])
    assert not site.socket.exists()
    assert site.json("show", id)["outcome"] == "succeeded"


RACE = """
import socket, sys
from admitd.daemon import app
from admitd.daemon import main

async def race(daemon, server, real=app._exit_when_idle):
    def call_first(stop=daemon.exit.set):
        late = socket.socket(socket.AF_UNIX)
        late.connect(daemon.site.sockets[0])
        late.sendall(b'{"method": "io.admitd.Admission.Submit", "parameters": {"command": ["true"]}}\\0')
        socket.send_fds(socket.socket(fileno=0), [b"x"], [late.fileno()])
        stop()
    daemon.exit.set = call_first
    await real(daemon, server)

app._exit_when_idle = race
sys.exit(main.main())
"""


def test_idle_exit_takes_no_job_that_it_would_leave_behind(site):
    """The call arrives between the decision to exit and the exit."""
    site.configure(daemon={"idle_exit": "0.05s"})
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(TIMEOUT)
        daemon = site.popen([PROGRAMS / "python", "-c", RACE, "--exit-when-idle"], stdin=theirs)
        late = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
    with closing(late), pytest.raises(ConnectionResetError):  # which makes a client ask the next daemon
        late.recv(100)
    assert daemon.wait(TIMEOUT) == 0
    assert site.start().call("List", all=True)["executions"] == []


def test_calls_around_idle_exits_all_run(site):
    site.self_starting(daemon={"idle_exit": "0.01s"})
    for number in range(1, 5):
        assert site.submit("--", "touch", number) == number
        eventually((site.work / str(number)).exists)


def test_a_daemon_waits_for_its_first_caller_however_soon_it_is_idle(site):
    site.configure(daemon={"idle_exit": "0.01s"})
    began = time.monotonic()
    assert site.popen([PROGRAMS / "admitd", "--exit-when-idle"]).wait(TIMEOUT) == 0
    assert time.monotonic() - began >= 2
