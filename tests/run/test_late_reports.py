"""A command's end that is heard of late. Its result is its own, whatever the daemon or a client hears of first."""

import asyncio
import shlex
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest

import admitd
from admitd.daemon.jobs.watch import REPORT_WAIT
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
    pid = pid_in(daemon.work / "pid")
    (daemon.work / "pid").unlink()
    daemon.submit(limit, f"{AMPLE}s", *COMMAND)
    pid_in(daemon.work / "pid")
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


def test_a_repeat_that_reads_its_answer_late_gets_the_result(daemon):
    daemon.submit("--key", "k", *COMMAND)
    pid = pid_in(daemon.work / "pid")

    async def repeat():
        async with admitd.AsyncClient(daemon.socket) as client:
            task = asyncio.create_task(client.run(COMMAND, cwd=daemon.work, key="k", deadline=AMPLE))
            await asyncio.sleep(AMPLE / 2)
            end_in_time(daemon, pid)  # which blocks the loop
            return await asyncio.wait_for(task, TIMEOUT)

    assert asyncio.run(repeat()).returncode == 0


def test_so_does_a_capture_whose_pipe_was_closed_in_time(daemon):
    script = "(until [ -e go ]; do sleep 0.02; done; echo late) & echo $! >pid"

    async def capture():
        async with admitd.AsyncClient(daemon.socket) as client:
            options = {"shell": True, "cwd": daemon.work, "capture_output": True, "timeout": AMPLE}
            task = asyncio.create_task(client.run(script, **options))
            await asyncio.sleep(AMPLE / 2)
            await asyncio.to_thread(daemon.admit, "wait", 1)
            end_in_time(daemon, pid_in(daemon.work / "pid"))
            return await asyncio.wait_for(task, TIMEOUT)

    assert asyncio.run(capture()).stdout == b"late\n"


def test_a_leftover_that_grows_before_the_report_is_not_held_to_the_limit(daemon):
    if daemon.status()["enforcement"] == "kernel":
        pytest.skip("the kernel keeps the limit until the daemon lifts it")
    grow = f"until [ -e grow ]; do sleep 0.02; done; exec {shlex.join(hog(90))}"
    caller = daemon.spawn("run", "-m", "50M", "sh", "-c", f"({grow}) >&- 2>&- & echo $! >left; {UNTIL_GO}")
    pid, left = pid_in(daemon.work / "pid"), pid_in(daemon.work / "left")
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
