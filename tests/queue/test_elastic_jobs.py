"""Real processes under the guard."""

import signal
import sys
import time

import psutil

from tests.harness import MIB, TIMEOUT, eventually, hog, hog_until_attempt, is_alive, python

# Grows to the size that its file names, a mebibyte at a time, and ends when the file is gone.
OBEDIENT = """
import sys, time
held = []
while True:
    try:
        wanted = int(open(sys.argv[1]).read() or 0)
    except FileNotFoundError:
        break
    if len(held) < wanted:
        held.append(b"x" * (1 << 20))
    time.sleep(0.002)
"""


def grower(site, name, mebibytes, *options):
    (site.work / name).write_text(str(mebibytes))
    client = site.spawn("run", *options, "--", *python(f"# {name}{OBEDIENT}"), name)
    id = eventually(
        lambda: [
            each["id"] for each in site.call("List")["executions"] if each["command"][-1] == name and each["holders"]
        ]
    )[0]
    return client, id


def one_paused(site):
    """A fixed job holds most of the pool, and two elastic ones want more than the rest.

    The second stops short of the first's size and of the line, so it is paused however late the guard looks.
    """
    site.start(memory={"pool": "600M", "default": "20M"})
    fixed, _ = grower(site, "fixed", 0, "-m", "400M")
    largest, first = grower(site, "largest", 100)
    eventually(lambda: site.show(first)["memory_credit"] > 100 * MIB)
    second, id = grower(site, "second", 90)
    eventually(lambda: site.show(id)["paused"] and is_held(site, id))
    return fixed, largest, second, id


def is_held(site, id):
    execution = site.show(id)
    if execution["cgroup"]:
        with open(f"/sys/fs/cgroup{execution['cgroup']}/cgroup.freeze") as file:
            return file.read().strip() == "1"
    return psutil.Process(execution["holders"][-1]).status() == psutil.STATUS_STOPPED


def test_a_job_grows_past_its_guess_and_the_next_run_reserves_what_it_needed(site):
    site.start(memory={"default": "20M"})
    client, id = grower(site, "size", 120, "--name", "build")
    eventually(lambda: site.show(id)["memory_credit"] > 120 * MIB)
    (site.work / "size").unlink()
    assert client.wait(TIMEOUT) == 0
    first = site.show(id)
    assert (first["outcome"], first["elastic"]) == ("succeeded", True)
    assert 120 * MIB < first["memory_peak"] < 140 * MIB
    site.kill(signal.SIGTERM)
    site.start().admit("run", "--name", "build", "--", "true")
    assert site.show(2)["memory_reserved"] == first["memory_peak"] + first["memory_peak"] // 10 + 16 * MIB


def test_refused_growth_pauses_a_job_until_room_returns(site):
    fixed, largest, second, id = one_paused(site)
    (site.work / "second").write_text("150")
    assert [each["kind"] for each in site.show(id)["blockers"]] == ["guesses"]
    (site.work / "fixed").unlink()
    eventually(lambda: site.show(id)["memory_credit"] > 150 * MIB)
    for name in ("largest", "second"):
        (site.work / name).unlink()
    assert [each.wait() for each in (fixed, largest, second)] == [0, 0, 0]


def test_a_paused_job_answers_ctrl_c(site):
    _, _, second, id = one_paused(site)
    second.send_signal(signal.SIGINT)
    assert second.wait() == -signal.SIGINT
    assert site.show(id)["state"] == "RELEASED"


def test_a_daemon_that_is_killed_leaves_no_job_paused_once_it_is_back(site):
    _, _, _, id = one_paused(site)
    (site.work / "second").write_text("150")
    site.kill()
    site.start(memory={"pool": "2G"})
    eventually(lambda: site.show(id)["memory_credit"] > 150 * MIB)
    assert not site.show(id)["paused"]
    assert not is_held(site, id)


def test_past_the_line_the_elastic_job_is_evicted_and_the_fixed_one_lives(site):
    site.start(memory={"pool": "400M", "default": "20M", "pause": "1s"})
    fixed = site.submit("-m", "300M", "--", "sleep", "600")
    site.reaches(fixed, "ALLOCATED")
    result = site.admit("run", "--", *hog(300), status=137)
    assert "evicted" in result.stderr
    assert "--retry" in result.stderr
    assert site.show(2)["outcome"] == "evicted"
    assert is_alive(site.show(fixed)["holders"][-1])


def test_retry_runs_a_job_again_with_twice_the_room(daemon):
    for verb in ("run", "submit"):
        id = len(daemon.call("List", all=True)["executions"]) + 1
        daemon.admit(verb, "-m", "50M", "--retry", "3", "--", *hog_until_attempt(3, 120))
        execution = daemon.reaches(id, "RELEASED")
        (daemon.work / "attempts").unlink()
        assert (execution["outcome"], execution["attempt"], execution["memory_reserved"]) == ("succeeded", 3, 200 * MIB)


STALLS_ONCE = """
import sys, time
from admitd.daemon.main import main
from admitd.launch.tree import Tree

def stall(tree, usage=Tree.usage, mark=sys.argv[1]):
    Tree.usage = usage
    time.sleep(2)
    open(mark, "w").close()
    return usage(tree)

Tree.usage, sys.argv[1:] = stall, []
sys.exit(main())
"""


def test_one_stalled_sample_does_not_make_the_next_ones_rare(site):
    site.start([sys.executable, "-c", STALLS_ONCE, site.work / "stalled"])
    _, id = grower(site, "size", 0)
    eventually((site.work / "stalled").exists)
    time.sleep(1.5)  # for the alert after a start to end
    (site.work / "size").write_text("20")
    eventually(lambda: site.show(id)["memory_credit"] > 20 * MIB)
