"""Real processes: short commands never wait, and every pause has an end."""

import signal
import sys

from tests.harness import MIB, TIMEOUT, eventually, python

# Takes a lock if one is named, waits for a file, grows to a size a mebibyte at a time, and ends.
STAGED = """
import fcntl, os, sys, time
lock, gate, first, last = sys.argv[1:]
if lock:
    fcntl.flock(file := open(lock, "w"), fcntl.LOCK_EX)
held = [b"x" * (1 << 20) for _ in range(int(first))]
open(gate + ".ready", "w").close()
while not os.path.exists(gate):
    time.sleep(0.01)
for _ in range(int(last) - int(first)):
    held.append(b"x" * (1 << 20))
    time.sleep(0.002)
time.sleep(0.3)
"""


def staged(site, name, first, last, lock=""):
    (site.work / f"{name}.py").write_text(STAGED)
    return site.spawn("run", "--", sys.executable, "-I", "-S", f"{name}.py", lock, name, str(first), str(last))


def ready(site, name):
    eventually((site.work / f"{name}.ready").exists)


def paused(site):
    return eventually(lambda: [each for each in site.call("List")["executions"] if each["paused"]])[0]


def test_everyday_commands_run_at_once_with_the_pool_full_and_a_job_paused(site):
    site.start(memory={"pool": "300M", "default": "20M", "pause": "10m"})
    site.reaches(site.submit("-m", "200M", "--", "sleep", "600"), "ALLOCATED")
    (site.work / "grower").touch()
    staged(site, "grower", 0, 200)
    id = paused(site)["id"]
    assert "10m at most" in site.admit("why", id).stdout
    site.admit("run", "--max-wait", "0", "--", "make", "--version", status=75)
    for command in ("ls", "cat grower.py", "grep -c import grower.py", "git status || true"):
        site.admit("run", "--max-wait", "0", "--", "sh", "-c", command)
    assert site.show(id)["paused"]


def test_a_job_at_the_line_does_not_wait_for_a_small_one_that_never_ends(site):
    site.start(memory={"pool": "400M", "default": "20M", "pause": "10m"})
    small = site.submit("--", "sh", "-c", "while :; do sleep 0.1; done")
    eventually(lambda: site.show(small)["memory_credit"])
    (site.work / "large").touch()
    assert staged(site, "large", 0, 385).wait(TIMEOUT) == 0
    assert site.show(small)["state"] == "ALLOCATED"


def test_a_paused_job_that_holds_a_lock_is_resumed_at_the_bound(site):
    site.start(memory={"pool": "400M", "default": "20M", "pause": "2s"})
    holder = staged(site, "holder", 0, 205, lock="lock")
    ready(site, "holder")
    needs_lock = site.spawn("run", "-m", "200M", "--", "flock", "lock", "true")
    site.reaches(2, "ALLOCATED")
    (site.work / "holder").touch()
    assert (holder.wait(TIMEOUT), needs_lock.wait(TIMEOUT)) == (0, 0)
    assert site.show(1)["pauses"] == 1


def test_a_learned_late_peak_is_not_given_away(site):
    site.start(memory={"pool": "400M", "default": "20M"})
    (site.work / "build").touch()
    assert staged(site, "build", 40, 270).wait(TIMEOUT) == 0
    for name in ("build", "build.ready"):
        (site.work / name).unlink()
    build = staged(site, "build", 40, 270)
    ready(site, "build")
    (site.work / "other").touch()
    other = staged(site, "other", 0, 230)
    assert paused(site)["id"] == 3
    (site.work / "build").touch()
    assert (build.wait(TIMEOUT), other.wait(TIMEOUT), site.show(2)["pauses"]) == (0, 0, 0)


def test_a_failed_run_is_remembered_over_a_restart(daemon):
    failing = python("import sys, time; held = b'x' * (150 << 20); time.sleep(1); sys.exit(1)")
    daemon.admit("run", "--", *failing, status=1)
    daemon.kill(signal.SIGTERM)
    daemon.start().admit("run", "--", *failing, status=1)
    assert daemon.show(2)["memory_reserved"] > 150 * MIB and "learned" in daemon.show(2)["history"][1]["detail"]
