"""Sampling finds a job's memory in the places that a resident size does not show."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from admitd.host import processes
from admitd.launch.meter import Meter
from tests.harness import MIB, eventually, python, until_exists

PRELUDE = """
import ctypes, mmap, os, sys, threading, time
libc = ctypes.CDLL(None)
def fill(fd, mebibytes):
    for _ in range(mebibytes):
        os.write(fd, bytes(1 << 20))
def hold(mebibytes):
    held = b'x' * (mebibytes << 20)
    time.sleep(600)
def create(name):
    return os.open(f'{sys.argv[1]}/{name}', os.O_RDWR | os.O_CREAT | os.O_APPEND)
"""
HIDING_PLACES = {
    "thread": "threading.Thread(target=lambda: time.sleep(0.3) or hold(150)).start(); libc.pthread_exit(None)",
    "memfd": "fill(libc.memfd_create(b'held', 0), 150)",
    "open file": "fill(create('open'), 150)",
    "unlinked file": "fd = create('gone'); os.unlink(f'{sys.argv[1]}/gone'); fill(fd, 150)",
}


@pytest.fixture
def shm():
    folder = Path(tempfile.mkdtemp(prefix="admit-test-", dir="/dev/shm"))
    yield folder
    shutil.rmtree(folder)


def program(code, *arguments):
    return [*python(f"{PRELUDE}{code}\ntime.sleep(600)"), *arguments]


@pytest.mark.parametrize("code", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_memory_outside_the_first_threads_resident_size_counts(daemon, shm, code):
    daemon.admit("run", "-m", "100M", "--", *program(code, shm), status=137)
    assert daemon.show(1)["outcome"] == "memory-limit"


@pytest.fixture
def unprivileged(site):
    """A site whose daemon, like any user's, may not trace a process that is not dumpable."""
    drop = ["setpriv", "--inh-caps=-all", "--bounding-set=-sys_ptrace,-perfmon,-sys_admin", "--"]
    return site.start(prefix=drop if os.geteuid() == 0 else ())


def test_children_that_are_not_dumpable_count(unprivileged):
    code = "libc.prctl(4, 0, 0, 0, 0)\nfor _ in range(3): os.fork() or hold(50)"
    unprivileged.admit("run", "-m", "100M", "--", *program(code), status=137)


@pytest.mark.parametrize("dumpable", [0, 1])
def test_what_children_share_counts_once_even_after_their_parent_has_ended(request, dumpable):
    site = request.getfixturevalue("daemon" if dumpable else "unprivileged")
    code = f"""
libc.prctl(4, {dumpable}, 0, 0, 0)
held = b'x' * (60 << 20)
if os.fork():
    time.sleep(2)
elif os.fork() and os.fork() and os.fork():
    time.sleep(0.5)
else:
    time.sleep(1.5)
os._exit(0)
"""
    site.admit("run", "-m", "100M", "--", *program(code))
    assert 60 * MIB < site.show(1)["memory_peak"] < 100 * MIB


@pytest.mark.parametrize(
    ("code", "added"),
    [
        ("fill(fd := create('new'), 40); mapped = mmap.mmap(fd, 0); mapped.find(b'x')", 40),
        ("fd = os.open(f'{sys.argv[1]}/old', os.O_RDONLY)", 0),
        ("fd = create('old')", 0),
    ],
    ids=["open and mapped", "only read", "there before"],
)
def test_a_file_counts_once_and_only_for_the_job_that_wrote_it(site, shm, code, added):
    (shm / "old").write_bytes(bytes(40 * MIB))
    born = (shm / "old").stat().st_mtime
    eventually(lambda: (shm / "clock").write_text("x") and (shm / "clock").stat().st_mtime > born + 0.1)
    process = site.popen(program(f"{code}; create('ready')", shm))
    eventually((shm / "ready").exists)
    assert added * MIB < Meter().read({process.pid: processes.stat(process.pid)}) < (added + 20) * MIB


def test_what_an_ended_job_left_is_counted_and_shown_until_it_is_removed(site, shm):
    site.start(memory={"pool": "200M"})
    script = 'exec 3>"$0"; head -c 120M /dev/zero >&3; exec "$@"'
    job = site.spawn("run", "--", "sh", "-c", script, shm / "left", *until_exists("go"))
    eventually(lambda: site.status()["memory"]["used"] >= 120 * MIB)
    (site.work / "go").touch()
    assert job.wait() == 0
    site.kill(15)
    status = site.start().status()
    assert [(each["execution"], each["size"]) for each in status["left_behind"]] == [(1, 120 * MIB)]
    assert status["memory"]["free"] == 80 * MIB
    for verb in ("status", "doctor"):
        assert "120M by execution 1" in " ".join(site.admit(verb, status=None).stdout.split())
    waiter = site.submit("-m", "100M", "--", "true")
    assert "ended jobs left 120M" in site.show(waiter)["blockers"][0]["message"]
    site.admit("run", "--", "rm", shm / "left")
    site.admit("wait", str(waiter))
    assert site.status()["left_behind"] == []


def test_a_file_that_two_jobs_have_added_to_is_left_behind_once(daemon, shm):
    script = 'exec 3>>"$0"; until [ -e "$1" ]; do head -c 1M /dev/zero >&3; sleep 0.05; done'
    for gate in ("first", "second"):
        job = daemon.spawn("run", "--", "sh", "-c", script, shm / "log", gate)
        eventually(lambda: daemon.status()["memory"]["used"] >= 10 * MIB)
        (daemon.work / gate).touch()
        assert job.wait() == 0
    eventually(lambda: daemon.status()["memory"]["left_behind"] == (shm / "log").stat().st_size)


def test_a_detached_job_is_no_likelier_a_victim_than_its_caller(daemon):
    script = "echo 300 >/proc/self/oom_score_adj; admit logs --follow $(admit submit -- cat /proc/self/oom_score_adj)"
    assert daemon.popen(["sh", "-c", script], stdout=-1).communicate()[0] == b"300\n"
