"""A client that is killed, or stopped for long, leaves no budget and no process behind."""

import os
import signal

import psutil
import pytest

from tests.harness import MIB, TIMEOUT, eventually, hog, is_alive
from tests.run.support import AMPLE, fill_pool, line, live, one_in, pid_in


def waiter(site):
    blocker = fill_pool(site)
    process = site.spawn("run", "-q", "-m", "1G", "echo", "ran")
    return process, one_in(site, "WAITING")["id"], blocker


def granted_while_stopped(site):
    process, id, blocker = waiter(site)
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(process.pid).status() == "stopped")
    site.call("Clear", id=blocker)
    return process, id


def test_while_it_waits(shared):
    process, id, _ = waiter(shared)
    process.kill()
    assert shared.reaches(id, "CANCELLED")["outcome"] == "stopped"


def test_between_the_grant_and_the_bind(shared):
    process, id = granted_while_stopped(shared)
    shared.reaches(id, "RESERVED")
    process.kill()
    shared.reaches(id, "CANCELLED")
    assert process.communicate(timeout=TIMEOUT)[0] == ""
    shared.admit("run", "-m", "1G", "--max-wait", "0", "true")


def test_while_its_command_is_held(shared):
    process, id = granted_while_stopped(shared)
    shared.reaches(id, "RESERVED")
    shared.daemon.send_signal(signal.SIGSTOP)
    try:
        process.send_signal(signal.SIGCONT)
        client = psutil.Process(process.pid)
        family = eventually(lambda: len(found := client.children(recursive=True)) == 2 and found)
        process.kill()
        eventually(lambda: not any(is_alive(each.pid) for each in family))
    finally:
        shared.daemon.send_signal(signal.SIGCONT)
    eventually(lambda: not live(shared))
    assert process.communicate(timeout=TIMEOUT)[0] == ""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_while_its_job_runs(shared, send):
    script = """trap "" TERM; ( setsid sh -c 'echo $$ >stray; exec "$@"' sh "$@" & ); echo $$; exec sleep 600"""
    process = shared.spawn("run", "sh", "-c", script, "sh", *hog(20))
    pids = int(line(process.stdout)), pid_in(shared.work / "stray")
    id = one_in(shared, "ALLOCATED")["id"]
    shared.admit("clear", id, status=125)
    if send is os.killpg:  # that takes the keeper too, so without a cgroup only a sample can have found the stray
        eventually(lambda: shared.show(id)["memory_credit"] > 20 * MIB)
    send(process.pid, signal.SIGKILL)
    assert shared.reaches(id, "RELEASED")["outcome"] == "stopped"
    assert not any(map(is_alive, pids))


def test_a_client_whose_turn_lapsed_while_it_was_stopped_asks_again(site):
    site.start(queue={"lapse": AMPLE})
    process, id = granted_while_stopped(site)
    site.reaches(id, "CANCELLED")
    process.send_signal(signal.SIGCONT)
    assert (process.communicate(timeout=TIMEOUT), process.returncode) == (("ran\n", ""), 0)
