"""A command's end that is heard of late. Its result is its own, whatever the daemon or a client hears of first."""

import asyncio
import os
import shlex
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest

import admitd
from admitd.client import aio
from admitd.daemon.jobs.watch import REPORT_WAIT
from admitd.protocol import ops
from admitd.protocol.link import Link
from tests.harness import MIB, TIMEOUT, eventually, hog, is_alive
from tests.run.support import AMPLE, pid_in, stopped

UNTIL_GO = "echo $$ >pid; until [ -e go ]; do sleep 0.02; done"
COMMAND = "sh", "-c", UNTIL_GO


@contextmanager
def killed(site):
    site.kill()
    yield
    site.start()


def end(site, pid):
    (site.work / "go").touch()
    eventually(lambda: not is_alive(pid))


def end_in_time(site, pid):
    """Let the command end, and then its limit pass."""
    end(site, pid)
    time.sleep(AMPLE + 0.5)


@pytest.mark.parametrize(
    ("away", "limit"), [(lambda site: stopped(site.daemon), "--timeout"), (killed, "--deadline")], ids=["held", "gone"]
)
def test_commands_that_ended_in_time_while_the_daemon_was_away_keep_their_results(daemon, away, limit):
    caller = daemon.spawn("run", limit, f"{AMPLE}s", *COMMAND)
    daemon.spawn("submit", limit, f"{AMPLE}s", "sh", "-c", UNTIL_GO.replace(">pid", ">detached"))
    pid, _ = pid_in(daemon.work / "pid"), pid_in(daemon.work / "detached")
    with away(daemon):
        end_in_time(daemon, pid)
    assert caller.wait(TIMEOUT) == 0
    assert [daemon.reaches(id, "RELEASED")["outcome"] for id in (1, 2)] == ["succeeded", "succeeded"]


def test_so_does_one_whose_caller_is_slow_to_report(daemon):
    caller = daemon.spawn("run", "--timeout", f"{AMPLE}s", *COMMAND)
    pid = pid_in(daemon.work / "pid")
    with stopped(caller):
        end_in_time(daemon, pid)
    assert caller.wait(TIMEOUT) == 0
    assert daemon.show(1)["outcome"] == "succeeded"


def test_so_does_a_bound_process(daemon):
    reservation = daemon.client().reserve(memory="50M", timeout=AMPLE)
    child = daemon.popen(COMMAND, stdin=subprocess.DEVNULL)
    reservation.bind(pid := pid_in(daemon.work / "pid"))
    with killed(daemon):
        end_in_time(daemon, pid)
        child.wait(TIMEOUT)
    assert daemon.client().clear(reservation.id, 0).outcome == "succeeded"


def test_a_command_that_still_runs_is_stopped_by_the_next_daemon(daemon):
    id = daemon.submit("--timeout", f"{AMPLE}s", *COMMAND)
    pid_in(daemon.work / "pid")
    with killed(daemon):
        time.sleep(AMPLE + 0.5)
    assert daemon.reaches(id, "RELEASED")["outcome"] == "deadline-exceeded"


def test_leftovers_that_may_not_stay_are_stopped_at_the_limit_without_a_report(daemon):
    script = f"sleep 600 & echo $! >left; {UNTIL_GO}"
    caller = daemon.spawn("run", "--no-keep-background", "--timeout", f"{AMPLE}s", "sh", "-c", script)
    pid, left = pid_in(daemon.work / "pid"), pid_in(daemon.work / "left")
    with stopped(caller):
        end(daemon, pid)
        eventually(lambda: not is_alive(left))
    assert caller.wait(TIMEOUT) == 0


def test_a_limit_that_passes_after_the_caller_was_killed_does_not_settle_the_key(daemon):
    caller = daemon.spawn("run", "--key", "k", "--timeout", f"{AMPLE}s", *COMMAND)
    pid = pid_in(daemon.work / "pid")
    with stopped(daemon.daemon):
        caller.kill()
        end_in_time(daemon, pid)
    assert daemon.reaches(1, "RELEASED")["resumable"]


@pytest.mark.parametrize("drive", [ops.drive, lambda op: asyncio.run(aio.drive(op))], ids=["blocking", "asyncio"])
def test_an_answer_that_is_there_counts_although_the_time_is_up(drive):
    ours, theirs = socket.socketpair()

    def receive():
        yield ops.Wait([ours.fileno()])
        return ours.recv(10)

    with ours, theirs:
        theirs.send(b"answer")
        assert drive(ops.within(0, receive())) == b"answer"
        with pytest.raises(TimeoutError):
            drive(ops.within(0, receive()))


def test_a_repeat_that_reads_its_answer_late_gets_the_result(daemon, monkeypatch):
    daemon.submit("--key", "k", *COMMAND)
    pid, waits, call = pid_in(daemon.work / "pid"), asyncio.Event(), Link.call

    def noting_a_wait(link, method, *arguments):
        if method == "Wait":
            waits.set()
        return (yield from call(link, method, *arguments))

    monkeypatch.setattr(Link, "call", noting_a_wait)

    async def repeat():
        async with admitd.AsyncClient(daemon.socket) as client:
            task = asyncio.create_task(client.run(COMMAND, cwd=daemon.work, key="k", deadline=AMPLE))
            await asyncio.wait_for(waits.wait(), TIMEOUT)
            end_in_time(daemon, pid)  # which blocks the loop
            return await asyncio.wait_for(task, TIMEOUT)

    assert asyncio.run(repeat()).returncode == 0


def test_so_does_a_capture_whose_pipe_was_closed_in_time(daemon):
    script = "(until [ -e go ]; do sleep 0.02; done; echo late) & echo $! >pid"

    async def capture():
        async with admitd.AsyncClient(daemon.socket) as client:
            options = {"shell": True, "cwd": daemon.work, "capture_output": True, "timeout": AMPLE}
            task = asyncio.create_task(client.run(script, **options))
            pid = await asyncio.to_thread(pid_in, daemon.work / "pid")
            await client.wait(1, TIMEOUT)
            await client.show(1)  # by its answer, the run has had that of its own report
            end_in_time(daemon, pid)
            return await asyncio.wait_for(task, TIMEOUT)

    assert asyncio.run(capture()).stdout == b"late\n"


def with_a_child_that_grows(site):
    """The caller, and the pids of the command and of a child that passes the job's limit when `grow` is there."""
    if site.status()["enforcement"] == "kernel":
        pytest.skip("the kernel keeps the limit until the daemon lifts it")
    grow = f"trap '' TERM; echo $$ >left; until [ -e grow ]; do sleep 0.02; done; exec {shlex.join(hog(90))}"
    caller = site.spawn("run", "-m", "50M", "sh", "-c", f"sh -c {shlex.quote(grow)} >&- 2>&- & {UNTIL_GO}")
    return caller, pid_in(site.work / "pid"), pid_in(site.work / "left")


def test_what_outlives_a_stopped_command_is_still_counted(site):
    _, pid, left = with_a_child_that_grows(site.start(launch={"grace": f"{TIMEOUT}s"}))
    site.spawn("stop", 1)
    eventually(lambda: not is_alive(pid))
    with stopped(site.daemon):
        (site.work / "grow").touch()
        eventually(lambda: psutil.Process(left).memory_info().rss > 90 * MIB)
    eventually(lambda: site.status()["memory"]["used"] > 90 * MIB, REPORT_WAIT - 1)
    os.kill(left, signal.SIGKILL)


def test_a_leftover_that_grows_before_the_report_is_not_held_to_the_limit(daemon):
    caller, pid, left = with_a_child_that_grows(daemon)
    with stopped(caller):
        with stopped(daemon.daemon):
            end(daemon, pid)
            (daemon.work / "grow").touch()
            eventually(lambda: psutil.Process(left).memory_info().rss > 90 * MIB)
        daemon.status()  # which takes a sample
    assert (caller.wait(TIMEOUT), is_alive(left)) == (0, True)


def test_those_who_wait_for_a_job_get_the_result_that_its_caller_reports_late(daemon):
    caller = daemon.spawn("run", *COMMAND)
    pid = pid_in(daemon.work / "pid")
    after, waiter = daemon.submit("--after", "1", "true"), daemon.spawn("wait", "1")
    with stopped(caller):
        end(daemon, pid)
        time.sleep(REPORT_WAIT + 1)
    assert (waiter.wait(TIMEOUT), daemon.client().wait(after, TIMEOUT).outcome) == (0, "succeeded")


@pytest.mark.parametrize("verb", ["show", "clear"])
def test_a_report_that_nobody_waits_for_does_not_keep_the_budget_for_long(daemon, verb):
    caller = daemon.spawn("run", *COMMAND)
    pid = pid_in(daemon.work / "pid")
    with stopped(caller):
        end(daemon, pid)
        daemon.admit(verb, 1)
        assert daemon.reaches(1, "RELEASED")["outcome"] == "unknown"
    assert (caller.wait(TIMEOUT), daemon.show(1)["outcome"]) == (0, "succeeded")
