"""A daemon that holds its socket and does not answer. Every caller ends in its time, and says why."""

import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import admitd
from tests.harness import TIMEOUT, eventually, is_alive, until_exists
from tests.run.support import AMPLE, fill_pool, line, pid_in, stopped

VERBS = [
    *("status", "list", "show 1", "why", "top", "events", "metrics", "plan", "wait 1", "logs -f 1", "stop 9", "gc -n"),
    *("run touch ran", "submit touch ran", "reserve", "reserve --count 2", "resume 9", "clear 9", "breaker list"),
    *("workspace list", "drain --undo", "batch lines"),
]


def ends(process):
    stderr = process.communicate(timeout=TIMEOUT)[1]
    assert "the daemon does not answer" in stderr and "is stopped" in stderr, (process.args, stderr)
    return process.returncode


def test_every_verb_and_client_gives_up_and_nothing_starts_later(daemon):
    client = daemon.client()
    client.wait(client.submit(["true"]).id)
    (daemon.work / "lines").write_text("touch ran\n")
    calls = [
        client.status,
        lambda: client.submit(["touch", "ran"], cwd=daemon.work),
        lambda: client.submit(["touch", "ran"], cwd=daemon.work, env={str(n): "x" * 100_000 for n in range(8)}),
        lambda: next(client.events()),
        lambda: asyncio.run(admitd.AsyncClient(daemon.socket).run(["touch", "ran"], cwd=daemon.work)),
    ]
    with ThreadPoolExecutor(len(calls)) as pool, stopped(daemon.daemon):
        futures = [pool.submit(call) for call in calls]
        assert [ends(process) for process in [daemon.spawn(*verb.split()) for verb in VERBS]] == [125] * len(VERBS)
        for future in futures:
            with pytest.raises(admitd.AdmitError, match="does not answer"):
                future.result(TIMEOUT)
    daemon.admit("run", "true")
    assert [each["command"] for each in daemon.call("List", all=True)["executions"]] == [["true"], ["true"]]


def test_a_waiting_caller_keeps_its_own_time(daemon):
    blocker = fill_pool(daemon)
    limits = [["--max-wait", "8s"], ["--deadline", "8s"], []]
    timed, dated, patient = (daemon.spawn("run", "-m", "50M", *limit, "echo", "ran") for limit in limits)
    assert all("waits" in line(process.stderr) for process in (timed, dated, patient))
    with stopped(daemon.daemon):
        with pytest.raises(admitd.AdmitError, match="does not answer"):
            daemon.client().wait(blocker, timeout=0.1)
        assert (ends(timed), ends(dated)) == (75, 124)
    daemon.admit("clear", blocker)
    assert (patient.communicate(timeout=TIMEOUT)[0], patient.returncode) == ("ran\n", 0)


def test_a_finished_run_ends_when_it_is_asked_to_and_its_result_is_recorded(daemon):
    process = daemon.spawn("run", "sh", "-c", 'echo $$ >pid; "$@"; exit 3', "-", *until_exists("go"))
    pid = pid_in(daemon.work / "pid")
    with stopped(daemon.daemon):
        (daemon.work / "go").touch()
        eventually(lambda: not is_alive(pid))
        process.terminate()
        assert ends(process) == 3
    execution = daemon.reaches(1, "RELEASED")
    assert execution["exit_code"] == 3 and "went away" not in (execution["reason"] or "")


def test_a_healthy_daemon_may_take_as_long_as_it_likes(daemon):
    """`wait` hears nothing for longer than a silent daemon is given, and then the connection still works."""
    id, client = daemon.submit("sleep", "7"), daemon.client()
    assert client.wait(id).outcome == client.show(id).outcome == "succeeded"


def test_probes_do_not_add_up_to_a_message(site):
    wire = site.start(limits={"message": "4K"}).wire()
    wire.socket.sendall(b" " * 10_000)
    assert "error" not in wire.call("GetStatus")


def test_wait_keeps_its_timeout_when_it_also_waits_for_a_report(daemon):
    client = daemon.client()
    reservation = client.reserve(memory="50M")
    child = daemon.popen(["sleep", "1.8"], stdin=subprocess.DEVNULL)
    reservation.bind(child.pid)
    began = time.monotonic()
    client.wait(reservation.id, timeout=2)
    assert time.monotonic() - began < 3.2


def test_wait_keeps_its_timeout_through_a_restart(daemon):
    id = daemon.submit("sleep", "600")
    daemon.reaches(id, "ALLOCATED")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(daemon.client().wait, id, timeout=4)
        time.sleep(4 - 0.5)
        daemon.restart()
        assert waiting.result(3).state == "ALLOCATED"


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_json_tells_of_a_wait_that_a_shutdown_ended(daemon, quiet):
    fill_pool(daemon)
    process = daemon.spawn("run", "--json", *quiet, "-m", "50M", "true")
    daemon.reaches(2, "WAITING")
    daemon.admit("shutdown", "--cancel")
    execution = json.loads(process.communicate(timeout=TIMEOUT)[1].splitlines()[-1])
    assert (process.returncode, execution["id"], execution["outcome"]) == (125, 2, "stopped")


def test_a_timeout_holds_while_the_daemon_is_stopped(daemon):
    process = daemon.spawn("run", "--timeout", f"{AMPLE}s", "sh", "-c", "echo $$ >pid; exec sleep 600")
    pid = pid_in(daemon.work / "pid")
    with stopped(daemon.daemon):
        assert ends(process) == 124
        eventually(lambda: not is_alive(pid))
    assert daemon.reaches(1, "RELEASED")["outcome"] == "deadline-exceeded"
