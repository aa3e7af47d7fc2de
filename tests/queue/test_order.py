"""The queue, as callers of a real daemon meet it."""

import os
import shlex

import pytest

from tests.harness import MIB, eventually, until_exists


def test_priority_and_tenants_decide_the_order(site):
    site.start(queue={"max_running": 1})
    site.submit("--", *until_exists("go"))
    for name, options in [("a1", "--tenant a"), ("a2", "--tenant a"), ("b1", "--tenant b"), ("urgent", "--priority 5")]:
        site.submit(*options.split(), "--", "sh", "-c", f"echo {name} >>order")
    (site.work / "go").touch()
    site.admit("wait", 2, 3, 4, 5)
    assert (site.work / "order").read_text().split() == ["urgent", "a1", "b1", "a2"]


def test_a_large_request_is_not_starved_by_a_stream_of_small_ones(site):
    site.start(queue={"passing": "0.3s"})

    def small():
        return site.call("Admit", memory=200 * MIB, wait=False)["execution"]

    held = [small()["id"], small()["id"]]
    large = site.call("Admit", memory=920 * MIB, wait=False)["execution"]["id"]

    def stream_is_held_back():
        """Never a moment without a small one, as long as they are let in."""
        next_one = small()
        site.call("Clear", id=held.pop(0))
        held.append(next_one["id"])
        return next_one["state"] == "WAITING" and next_one

    assert f"execution {large}" in eventually(stream_is_held_back)["blockers"][0]["message"]
    site.call("Clear", id=held[0])
    assert site.show(large)["state"] == "RESERVED"


def test_four_levels_of_nesting_complete_with_one_slot_and_the_whole_pool_held(site):
    site.start(queue={"max_running": 1})
    command = "echo innermost"
    for _ in range(4):
        command = f"admit run -- sh -c {shlex.quote(command)}"
    assert site.admit("run", "-m", "1G", "--", "sh", "-c", command).stdout == "innermost\n"
    executions = site.call("List", all=True)["executions"]
    assert [(each["parent"], each["outcome"]) for each in executions] == [(id or None, "succeeded") for id in range(5)]


def test_a_nested_job_borrows_from_its_parent_and_keeps_that_room_after_it(daemon):
    script = "admit submit -m 600M -- sleep 600; until [ -e go ]; do sleep 0.02; done"
    parent = daemon.spawn("run", "-m", "1G", "--", "sh", "-c", script)
    daemon.reaches(2, "ALLOCATED")
    assert daemon.show(1)["memory_reserved"] == 424 * MIB
    (daemon.work / "go").touch()
    assert parent.wait() == 0
    assert (daemon.show(2)["state"], daemon.show(2)["parent"]) == ("ALLOCATED", None)
    assert [daemon.call("Plan", memory=size * MIB)["fits"] for size in (424, 425)] == [True, False]


def test_a_detached_job_that_its_parent_waits_for_and_can_never_spare_is_refused(daemon):
    result = daemon.admit("run", "-m", "1G", "--", "sh", "-c", "admit wait $(admit submit -m 1G true)", status=125)
    assert "every job that holds what it needs waits for a nested one" in result.stderr


def test_a_nested_request_that_its_family_can_never_spare_is_refused(daemon):
    result = daemon.admit("run", "-m", "1G", "--", "admit", "run", "-m", "1G", "--", "true", status=125)
    assert "every job that holds what it needs waits for a nested one" in result.stderr


def test_why_gives_the_reason_and_what_would_end_the_wait(daemon):
    daemon.call("Admit", memory=800 * MIB)
    id = daemon.submit("-m", "500M", "--", "true")
    (blocker,) = daemon.json("why", id)["blockers"]
    assert (blocker["kind"], blocker["needed"], blocker["available"]) == ("pool", 500 * MIB, 224 * MIB)
    assert "276M" in blocker["remedy"]
    assert blocker["remedy"] in daemon.admit("why").stdout


@pytest.mark.skipif(not os.path.exists("/proc/pressure/cpu"), reason="this kernel has no PSI")
def test_a_small_job_runs_while_something_else_saturates_the_cpus(site):
    site.start(pressure={"enabled": True})
    # PSI is a mean over the busy cores, so each must stall. Niceness spares the other tests, within one session only.
    spin = ["nice", "-n", "19", "sh", "-c", "while :; do :; done"]
    cores = 2 * [*os.sched_getaffinity(0)]
    spinners = [site.popen(["taskset", "-c", core, *spin], start_new_session=False) for core in cores]
    eventually(lambda: "cpu" in site.status()["pressure"]["closed"] or not site.status()["pressure"]["levels"])
    assert site.admit("run", "-m", "8M", "--max-wait", "20s", "--", "echo", "ran").stdout == "ran\n"
    assert all(each.poll() is None for each in spinners)
