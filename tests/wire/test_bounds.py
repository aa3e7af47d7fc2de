"""Past each bound comes a typed refusal that names its setting, and nothing is stored."""

import signal
from contextlib import suppress

import psutil

from admitd.daemon.config import Limits
from tests.harness import MIB, eventually
from tests.restart.support import error_of, running, submit


def assert_refused(reply, setting):
    assert error_of(reply) == "LimitReached"
    assert f"[limits] {setting}" in reply["parameters"]["message"]


def test_defaults():
    limits = Limits()
    assert (limits.message, limits.live, limits.calls, limits.log) == (4 * MIB, 100_000, 1024, 64 * MIB)


def test_live_executions(site):
    site.start(limits={"live": 2})
    site.call("Admit", memory=1024 * MIB)
    submit(site, ["true"])
    assert_refused(site.wire().call("Submit", command=["true"]), "live")
    assert "[limits] live" in site.admit("run", "--", "true", status=125).stderr
    assert len(list(site.state.glob("jobs/*.env"))) == 1
    site.call("Cancel", id=2)
    assert submit(site, ["true"]) == 3


def test_size_of_live_requests(site):
    site.start(limits={"requests": "100K"})
    site.call("Admit", command=["x" * 60_000])
    assert_refused(site.wire().call("Admit", command=["x" * 60_000]), "requests")
    site.call("Clear", id=1)
    assert site.call("Admit", command=["x" * 60_000])["execution"]["id"] == 2


def test_size_of_calls_that_only_join_a_request(site):
    site.start(limits={"requests": "100K"})
    site.call("Admit", memory=1024 * MIB)
    request = {"command": ["x" * 40_000], "key": "same"}
    site.call("Admit", **request, wait=False)
    for wire in (site.wire(), site.wire()):
        wire.send("Admit", request)
    assert_refused(eventually(lambda: error_of(reply := site.wire().call("Plan", **request)) and reply), "requests")
    assert site.show(2)["state"] == "WAITING"


def test_unfinished_calls_but_not_waits(site):
    site.start(limits={"calls": 2})
    id = running(site, "job")["id"]
    for _ in range(5):
        site.wire().send("Wait", {"id": id})
    wires = [site.wire() for _ in range(6)]
    for wire in wires:
        assert not error_of(wire.call("GetStatus"))
    site.daemon.send_signal(signal.SIGSTOP)  # so that they all arrive before one commit
    try:
        eventually(lambda: psutil.Process(site.daemon.pid).status() == psutil.STATUS_STOPPED)
        for wire in wires:
            wire.send("Admit", {"memory": MIB})
    finally:
        site.daemon.send_signal(signal.SIGCONT)
    refused = [reply for wire in wires if error_of(reply := wire.receive())]
    assert len(refused) == 4
    assert_refused(refused[0], "calls")
    assert len(site.call("List")["executions"]) == 3


def test_connections(site):
    site.start(limits={"connections": 3})

    def served():
        with suppress(ConnectionError):
            return not error_of((wire := site.wire()).call("List")) and wire

    wires = [eventually(served) for _ in range(3)]
    assert_refused(site.wire().receive(), "connections")
    assert "[limits] connections" in site.admit("status", status=125).stderr
    for wire in wires:
        wire.close()
    eventually(lambda: site.admit("list", status=None).returncode == 0)
