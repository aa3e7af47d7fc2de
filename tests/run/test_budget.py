"""The pool is never promised twice, and a job is credited with what its whole tree holds."""

import mmap
import os
import select
import tempfile

import pytest

from admitd.host import footprint, processes
from tests.harness import MIB, TIMEOUT, Wire, eventually, hog, python
from tests.run.support import line, live, newest, one_in


def most_at_once(executions):
    """The largest sum of reservations that their histories show."""
    changes = []
    for each in executions:
        granted = next(event["time"] for event in each["history"] if event["state"] == "RESERVED")
        changes += [(granted, each["memory_reserved"]), (each["ended"], -each["memory_reserved"])]
    held = most = 0
    for _, change in sorted(changes):
        held += change
        most = max(most, held)
    return most


def test_jobs_that_allocate_late_go_two_at_a_time(shared):
    script = 'until [ -e go ]; do sleep 0.05; done; exec "$@"'
    jobs = [shared.spawn("run", "-q", "-m", "400M", "sh", "-c", script, "sh", *hog(40, 0)) for _ in range(6)]
    eventually(lambda: sorted(each["state"] for each in live(shared)) == ["ALLOCATED"] * 2 + ["WAITING"] * 4)
    ids = [each["id"] for each in live(shared)]
    (shared.work / "go").touch()
    assert [job.wait(TIMEOUT) for job in jobs] == [0] * 6
    assert most_at_once(map(shared.show, ids)) == 800 * MIB


def test_racing_requests_never_hold_more_than_the_pool(shared):
    wires = [Wire(shared.socket) for _ in range(200)]
    try:
        poll, waiting, held, ids = select.poll(), {wire.socket.fileno(): wire for wire in wires}, [], []
        for index, wire in enumerate(wires):
            wire.send("Admit", {"memory": (10 + index * 37 % 300) * MIB})
            poll.register(wire.socket, select.POLLIN)
        while waiting or held:
            for fd, _ in poll.poll(0 if held else TIMEOUT * 1000):
                poll.unregister(fd)
                held.append(waiting.pop(fd).receive()["parameters"]["execution"])
            assert 0 < sum(each["memory_reserved"] for each in held) <= 1024 * MIB
            ids.append(held.pop(0)["id"])
            shared.call("Clear", id=ids[-1])
    finally:
        for wire in wires:
            wire.close()
    assert len(set(ids)) == 200
    assert 512 * MIB < most_at_once(map(shared.show, ids)) <= 1024 * MIB


def test_a_childs_memory_is_credited_and_no_longer_promised(shared):
    shared.spawn("run", "-m", "200M", "sh", "-c", '"$@"; true', "sh", *hog(100))
    id = one_in(shared, "ALLOCATED")["id"]
    eventually(lambda: 100 * MIB <= shared.show(id)["memory_credit"] < 120 * MIB)
    memory = shared.status()["memory"]
    assert memory["used"] + memory["promised"] == 200 * MIB and memory["promised"] <= 100 * MIB


def test_pages_that_forks_share_count_once(shared):
    code = "import os, time; held = b'x' * (60 << 20); os.fork(); os.fork(); os.write(1, b'up\\n'); time.sleep(600)"
    process = shared.spawn("run", "-m", "100M", *python(code))
    assert [line(process.stdout) for _ in range(4)] == ["up"] * 4
    id = one_in(shared, "ALLOCATED")["id"]
    eventually(lambda: 60 * MIB <= shared.show(id)["memory_credit"] < 90 * MIB)
    assert shared.json("stop", id)["outcome"] == "stopped"
    assert shared.show(id)["memory_peak"] < 90 * MIB


def is_memory(file):
    """The filesystem's type does not tell, because an overlay may lie on tmpfs."""
    before = footprint.of_process(processes.stat(os.getpid())).shared
    with mmap.mmap(file.fileno(), 8 * MIB, prot=mmap.PROT_READ) as mapped:
        return not any(mapped[::4096]) and footprint.of_process(processes.stat(os.getpid())).shared - before > 4 * MIB


@pytest.fixture
def large_file():
    for folder in filter(lambda each: os.access(each, os.W_OK), ("/var/tmp", "/srv")):
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            file.truncate(200 * MIB)
            if not is_memory(file):
                yield file.name
                return
    pytest.skip("there is no folder on a disk, and a file in tmpfs is memory")


def test_a_streamed_file_is_no_credit_and_teaches_no_size(shared, large_file):
    (shared.work / "large").symlink_to(large_file)
    code = """
import mmap, time
with open("large", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
    while file.read(1 << 20):
        pass
    assert not any(mapped[::4096])
    time.sleep(0.2)
"""
    shared.admit("run", "-m", "60M", *python(code))
    assert newest(shared)["memory_peak"] < 30 * MIB
    shared.admit("run", "--name", "streamer", *python(code))
    assert shared.json("plan", "--name", "streamer")["memory"] < 60 * MIB
