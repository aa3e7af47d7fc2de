"""A new daemon takes over where the last one was."""

import signal

import pytest

from tests.harness import MIB, TIMEOUT, eventually, is_alive
from tests.restart.support import (
    assert_nothing_held,
    await_gone,
    edited,
    ended,
    gated,
    kill_all,
    let_go,
    ran,
    running,
    submit,
)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_running_queued_and_ended_jobs_are_taken_over(daemon, number):
    stays, ends = running(daemon, "stays", memory="900M"), running(daemon, "ends", "echo bye; exit 7")
    queued = [submit(daemon, gated(name), "1G", priority=rank) for name, rank in [("b", 0), ("c", 0), ("a", 1)]]
    places = [daemon.show(id)["position"] for id in queued]
    daemon.kill(number)
    let_go(daemon, "ends", "a", "b", "c")
    await_gone(ends["holders"])
    daemon.start()
    daemon.admit("wait", ends["id"], status=7)
    assert daemon.client().logs(ends["id"]) == b"bye\n"
    assert [daemon.show(stays["id"])[field] for field in ("state", "holders")] == ["ALLOCATED", stays["holders"]]
    assert [daemon.show(id)["position"] for id in queued] == places == [2, 3, 1]
    let_go(daemon, "stays")
    daemon.admit("wait", stays["id"], *queued)
    assert ran(daemon) == ["stays", "ends", "a", "b", "c"]
    assert_nothing_held(daemon)


def test_foreground_jobs_keep_their_status_and_their_place(daemon):
    first = daemon.spawn("run", "-m", "1G", "--", *gated("first", "exit 3"))
    eventually(lambda: ran(daemon))
    command = daemon.show(1)["holders"][-1]
    second = daemon.spawn("run", "-m", "1G", "--", *gated("second"))
    daemon.reaches(2, "WAITING")
    third = submit(daemon, gated("third"), "1G")
    daemon.kill()
    let_go(daemon, "first", "second", "third")
    await_gone([command])
    daemon.start()
    assert (first.wait(TIMEOUT), second.wait(TIMEOUT), ended(daemon, third)["exit_code"]) == (3, 0, 0)
    assert ran(daemon) == ["first", "second", "third"]
    assert [each.exit_code for each in daemon.client().list(all=True)] == [3, 0, 0]


def test_callers_that_died_meanwhile_leave_nothing(daemon):
    first = daemon.spawn("run", "-m", "1G", "--", *gated("first"))
    eventually(lambda: ran(daemon))
    second = daemon.spawn("run", "-m", "1G", "--", "true")
    daemon.reaches(2, "WAITING")
    submit(daemon, ["true"])  # its answer means that the others are on disk too
    daemon.kill()
    kill_all([first.pid, second.pid])
    daemon.start()
    assert [ended(daemon, id)["outcome"] for id in (1, 2, 3)] == ["stopped", "stopped", "succeeded"]
    assert_nothing_held(daemon)


def test_dependency_that_ended_just_before_the_crash_is_not_waited_for(daemon):
    first, second = running(daemon, "first")["id"], running(daemon, "second")["id"]
    last = submit(daemon, ["true"], after=[first, second])
    let_go(daemon, "first")
    ended(daemon, first)
    let_go(daemon.restart(), "second")
    assert ended(daemon, last)["outcome"] == "succeeded"


def test_nested_loan_is_neither_lost_nor_repaid_twice(daemon):
    inner = f"admit run -m 600M -- sh -c '{gated('inner')[2]}'"
    outer = submit(daemon, ["sh", "-c", f"{inner}; {gated('outer')[2]}"], "1G")
    eventually(lambda: ran(daemon))
    daemon.restart()
    assert sum(each.memory_reserved for each in daemon.client().list()) == 1024 * MIB
    let_go(daemon, "inner")
    eventually(lambda: "outer" in ran(daemon))
    assert daemon.show(outer)["memory_reserved"] == 1024 * MIB


def test_stop_that_was_under_way_is_finished(site):
    site.start(launch={"grace": "1h"})
    id = submit(site, ["sh", "-c", f"trap '' TERM; {gated('stubborn')[2]}"])
    eventually(lambda: ran(site))
    follower = site.wire()
    follower.send("Events", more=True)
    follower.receive()
    site.wire().send("Stop", {"id": id})
    assert follower.receive()["parameters"]["events"][0]["what"] == "stopping"
    site.kill()
    end = ended(site.start(launch={"grace": "0.1s"}), id)
    assert (end["outcome"], end["signal"]) == ("stopped", signal.SIGKILL)


def test_bound_process_and_unbound_reservation_are_taken_over(daemon):
    bound, unbound = (daemon.call("Admit", memory=512 * MIB)["execution"]["id"] for _ in range(2))
    holder = daemon.popen(["sleep", "600"])
    daemon.call("Bind", id=bound, pid=holder.pid)
    daemon.restart()
    assert not daemon.call("Plan", memory=64 * MIB)["fits"]
    holder.kill()
    assert ended(daemon, bound)["outcome"] == "unknown"
    assert daemon.call("Bind", id=unbound, pid=daemon.popen(["sleep", "600"]).pid)["execution"]["state"] == "ALLOCATED"


def test_reused_pid_is_dead_and_its_new_process_is_left_alone(daemon):
    id = daemon.call("Admit", memory=64 * MIB)["execution"]["id"]
    holder, stranger = daemon.popen(["sleep", "600"]), daemon.popen(["sleep", "600"])
    daemon.call("Bind", id=id, pid=holder.pid)
    daemon.kill()
    kill_all([holder.pid])
    with edited(daemon, id) as job:
        holder = job["attempt"]["holders"][0]
        holder |= {"pid": stranger.pid, "start_ticks": holder["start_ticks"] - 1}
        job["attempt"]["verdict"] = {"outcome": "stopped", "reason": "stopped by its owner"}
    assert ended(daemon.start(), id)["state"] == "RELEASED"
    assert is_alive(stranger.pid)


def test_after_a_reboot_running_is_unknown_and_detached_waiters_go_on(daemon):
    old = running(daemon, "old", memory="900M")
    unbound = daemon.call("Admit", memory=64 * MIB)["execution"]["id"]
    waiter = submit(daemon, ["true"], "1G")
    daemon.kill()
    for id in (old["id"], unbound, waiter):
        with edited(daemon, id) as job:
            for each in (job, *job["attempt"].get("holders", ())):
                each["boot_id"] = "an-earlier-boot"
    try:
        daemon.start()
        assert [ended(daemon, id)["outcome"] for id in (old["id"], unbound, waiter)] == [
            "unknown",
            "stopped",
            "succeeded",
        ]
        assert all(map(is_alive, old["holders"]))  # these pids are now someone else's
        assert "nothing recorded how" in daemon.admit("wait", old["id"], status=125).stderr
        assert ran(daemon) == ["old"]
    finally:
        let_go(daemon, "old")
        await_gone(old["holders"])


def test_emptied_log_is_no_reason_to_run_a_job_again(daemon):
    job = running(daemon, "once")
    (daemon.state / "jobs" / f"{job['id']}.out").write_bytes(b"")
    kill_all(job["holders"][:1])
    assert ended(daemon, job["id"])["outcome"] == "unknown"
    assert ran(daemon) == ["once"]
