"""Whatever one client does, the others are served and the daemon's memory stays bounded."""

import resource
import socket
from contextlib import suppress

import psutil
import pytest

from tests.harness import MIB, eventually
from tests.restart.support import error_of

ADMIT = b'{"method": "io.admitd.Admission.Admit", "parameters": '
GARBAGE = [
    b"",
    b"null",
    b"[]",
    b"{}",
    b'{"method": 1}',
    b"GET / HTTP/1.1\r\n\r\n",
    ADMIT,
    ADMIT + b"[]}",
    ADMIT + b"{}} trailing",
    ADMIT + b'{"name": "\xff\xfe"}}',
    ADMIT + b'{"\xff": 1}}',
    ADMIT + b'{"name": "\\ud800"}}',
    ADMIT + b'{"timeout": 1e999}}',
    ADMIT + b'{"timeout": NaN}}',
    ADMIT + b'{"memory": ' + b"9" * 100_000 + b"}}",
    ADMIT + b'{"wait": null, "x": ' + b"9" * 100_000 + b"}}",
    ADMIT + b'{"wait": null, "x": ' + b"[" * 900 + b"]" * 900 + b"}}",
    ADMIT + b"[" * MIB,
    ADMIT + b'{"a":' * 100_000 + b"1" + b"}" * 100_001,
    b'{"method": "\xc3"}',
]


def resident(site):
    return psutil.Process(site.daemon.pid).memory_info().rss


def send(wire, data):
    with suppress(ConnectionError):
        wire.socket.sendall(data)


def test_garbage_is_refused_and_the_connection_goes_on(daemon):
    wire = daemon.wire()
    for message in GARBAGE:
        wire.socket.sendall(message + b"\0")
        assert error_of(wire.receive()) == "InvalidParameter", message[:100]
    assert wire.call("List", all=True)["parameters"]["executions"] == []


@pytest.mark.parametrize("end", [b"", b'"}}\0'], ids=["never finished", "finished"])
def test_oversized_message_is_refused(daemon, end):
    wire = daemon.wire()
    send(wire, ADMIT + b'{"name": "' + b"x" * 5 * MIB + end)
    reply = wire.receive()
    assert error_of(reply) == "LimitReached"
    assert "[limits] message" in reply["parameters"]["message"]
    assert wire.receive() is None
    assert daemon.call("List", all=True)["executions"] == []


def test_truncated_message_does_nothing(daemon):
    wire = daemon.wire()
    wire.socket.sendall(ADMIT + b"{}}")
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.receive() is None
    assert daemon.call("List", all=True)["executions"] == []


def test_client_that_closed_its_own_direction_gets_large_replies_whole(daemon):
    command = ["x" * 100_000] * 10
    daemon.call("Admit", command=command)
    wire = daemon.wire()
    for _ in range(2):
        wire.send("Show", {"id": 1})
    wire.socket.shutdown(socket.SHUT_WR)
    assert [reply["parameters"]["execution"]["command"] for reply in iter(wire.receive, None)] == [command] * 2


def test_many_unfinished_messages_share_one_bound(site):
    site.start(limits={"buffered": "8M"})
    before = resident(site)
    for _ in range(40):
        send(site.wire(), b" " * 3 * MIB)
    assert site.call("Admit")["execution"]["state"] == "RESERVED"
    assert resident(site) - before < 40 * MIB


def test_client_that_never_reads_is_not_read_either(daemon):
    daemon.call("Admit", command=["x" * 100_000])
    before, wire = resident(daemon), daemon.wire()
    wire.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        wire.socket.sendall(b'{"method": "io.admitd.Admission.Show", "parameters": {"id": 1}}\0' * 500_000)
    assert daemon.call("Admit")["execution"]["state"] == "RESERVED"
    assert resident(daemon) - before < 20 * MIB


def test_follower_that_never_reads_is_dropped_and_a_slow_one_misses_nothing(site):
    site.start(limits={"buffered": "256K"}, queue={"max_running": 5000})
    deaf, slow = site.wire(), site.wire()
    for wire in (deaf, slow):
        wire.send("Events", more=True)
        wire.receive()
    for _ in range(6):
        ids = [each["id"] for each in site.call("AdmitGroup", requests=[{"memory": MIB}] * 150)["executions"]]
        heard = [slow.receive()["parameters"]["events"][0]["id"] for _ in range(300)]
        assert heard == ids * 2
    assert sum(1 for _ in iter(deaf.receive, None)) < 1800


def test_two_thousand_idle_connections(daemon):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2200:
        pytest.skip("the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    process, before = psutil.Process(daemon.daemon.pid), resident(daemon)
    wires = [daemon.wire() for _ in range(2000)]
    try:
        assert daemon.admit("run", "--", "echo", "served").stdout == "served\n"
        assert not error_of(wires[0].call("GetStatus"))
        assert resident(daemon) - before < 20 * MIB
    finally:
        for wire in wires:
            wire.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    eventually(lambda: process.num_fds() < 100)
