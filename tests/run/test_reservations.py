"""The verbs for launchers that start their own processes."""

import json
import os
import signal
import subprocess

import pytest

from tests.harness import MIB, TIMEOUT, eventually, hog, is_alive, python, until_exists
from tests.run.support import fill_pool, line, live, one_in, pid_in


def reserve(site, memory=50):
    return site.call("Admit", memory=memory * MIB)["execution"]["id"]


@pytest.fixture
def sleeper(shared):
    started = []

    def start(command=("sleep", "600"), **options):
        started.append(shared.popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def refusal(site, method, **parameters):
    reply = site.wire().call(method, **parameters)
    return f"{reply['error'].rpartition('.')[2]}: {reply['parameters']['message']}"


def test_reserve_bind_and_clear(shared, sleeper):
    id, holder = int(shared.admit("reserve", "-m", "100M").stdout), sleeper()
    assert shared.show(id)["state"] == "RESERVED"
    bound = shared.json("bind", id, holder.pid)
    assert (bound["state"], bound["holders"], bound["memory_reserved"]) == ("ALLOCATED", [holder.pid], 100 * MIB)
    assert shared.admit("bind", id, holder.pid).stdout == ""
    assert f"pid {holder.pid} of execution {id} is alive" in shared.admit("clear", id, status=125).stderr
    assert f"admit stop {id}" in shared.admit("cancel", id, status=125).stderr
    holder.kill()
    assert shared.reaches(id, "RELEASED")["outcome"] == "unknown"
    cleared = shared.json("clear", id, "--exit-code", "7")
    assert (cleared["outcome"], cleared["exit_code"]) == ("failed", 7)
    assert shared.json("clear", id)["exit_code"] == 7


def test_a_group_is_reserved_together_or_not_at_all(shared):
    shared.admit("reserve", "-m", "400M", "--count", "3", status=125)
    reserve(shared, 400)
    shared.admit("reserve", "-m", "400M", "--count", "2", "--max-wait", "0", status=75)
    assert len(live(shared)) == 1
    assert [each["state"] for each in shared.json("reserve", "-m", "300M", "--count", "2")] == ["RESERVED"] * 2


def test_cancel_tries_every_id_and_tells_the_waiter(shared):
    blocker = fill_pool(shared)
    waiter = shared.spawn("reserve", "-q", "-m", "10M")
    id = one_in(shared, "WAITING")["id"]
    result = shared.admit("cancel", "--json", 999999, id, status=125)
    assert "no execution 999999" in result.stderr
    assert [(each["id"], each["state"]) for each in json.loads(result.stdout)] == [(id, "CANCELLED")]
    assert "cancelled by its owner" in waiter.communicate(timeout=TIMEOUT)[1] and waiter.returncode == 125
    assert shared.json("cancel", blocker)["state"] == shared.json("cancel", blocker)["state"] == "CANCELLED"


def test_an_interrupted_reserve_leaves_the_queue(shared):
    fill_pool(shared)
    waiter = shared.spawn("reserve", "-q", "-m", "10M")
    id = one_in(shared, "WAITING")["id"]
    waiter.kill()
    shared.reaches(id, "CANCELLED")


def test_plan_reserves_nothing(shared):
    assert shared.json("plan", "-m", "50%") == {"fits": True, "memory": 512 * MIB, "blockers": []}
    assert "never fit" in shared.admit("plan", "-m", "2G", status=125).stdout
    assert not live(shared)
    fill_pool(shared)
    assert json.loads(shared.admit("plan", "-m", "1M", "--json", status=75).stdout)["blockers"]
    assert "it would wait" in shared.admit("plan", "--", "make", "-j4", status=75).stdout
    assert len(live(shared)) == 1


def test_descendants_come_with_the_holder(shared, sleeper):
    holder = sleeper(["sh", "-c", 'setsid "$@" & echo $! >child; exec sleep 600', "sh", *until_exists("go")])
    child, id = pid_in(shared.work / "child"), reserve(shared)
    shared.call("Bind", id=id, pid=holder.pid)
    holder.kill()
    holder.wait(TIMEOUT)
    assert refusal(shared, "Clear", id=id).startswith("StillRunning")
    (shared.work / "go").touch()
    shared.reaches(id, "RELEASED")
    assert not is_alive(child)


def test_transfer(shared, sleeper):
    script = "read x; setsid sleep 600 & echo $!; read x"
    holder, id = sleeper(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE), reserve(shared)
    assert "only a bound one" in refusal(shared, "Transfer", id=id, pid=holder.pid)
    shared.call("Bind", id=id, pid=holder.pid)
    os.write(holder.stdin.fileno(), b"\n")
    child = int(line(holder.stdout))
    assert "not a descendant" in shared.admit("transfer", id, sleeper().pid, status=125).stderr
    assert shared.json("transfer", id, child)["holders"] == [holder.pid, child]
    assert shared.call("Transfer", id=id, pid=child)["execution"]["holders"] == [holder.pid, child]
    holder.kill()
    holder.wait(TIMEOUT)
    assert f"pid {child}" in refusal(shared, "Clear", id=id)
    assert shared.json("stop", id)["state"] == "RELEASED" and not is_alive(child)


def test_a_bound_process_is_held_to_its_limit(shared, sleeper):
    holder, id = sleeper(["sh", "-c", 'read x; exec "$@"', "sh", *hog(120)], stdin=subprocess.PIPE), reserve(shared)
    shared.call("Bind", id=id, pid=holder.pid)
    holder.stdin.close()
    assert holder.wait(TIMEOUT) == -signal.SIGKILL
    assert shared.reaches(id, "RELEASED")["outcome"] == "memory-limit"


def test_processes_that_cannot_be_bound(shared, sleeper):
    zombie, reaped, taken = sleeper(["true"]), sleeper(["true"]), sleeper()
    reaped.wait(TIMEOUT)
    eventually(lambda: not is_alive(zombie.pid))
    code = "import _thread, time; _thread.start_new_thread(time.sleep, (600,)); time.sleep(600)"
    threaded = sleeper(python(code)).pid
    (thread,) = eventually(lambda: set(map(int, os.listdir(f"/proc/{threaded}/task"))) - {threaded})
    shared.call("Bind", id=(other := reserve(shared)), pid=taken.pid)
    id = reserve(shared)
    for pid, cause in {
        zombie.pid: "no running process",
        reaped.pid: "no running process",
        taken.pid: f"already holds execution {other}",
        thread: "thread",
        shared.daemon.pid: "the daemon",
    }.items():
        found = refusal(shared, "Bind", id=id, pid=pid)
        assert found.startswith("BadHolder") and cause in found
    assert shared.call("Bind", id=id, pid=sleeper().pid)["execution"]["state"] == "ALLOCATED"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")
@pytest.mark.parametrize("uids", [(65534, 65534, 65534), (0, 65534, 0)])
def test_another_users_process_cannot_be_bound(shared, sleeper, uids):
    foreign = sleeper(cwd="/", preexec_fn=lambda: os.setresuid(*uids))
    assert "is not yours" in refusal(shared, "Bind", id=reserve(shared), pid=foreign.pid)


def test_from_another_pid_namespace_bind_is_refused_and_run_works(shared):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *(["-r"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"], capture_output=True, timeout=TIMEOUT).returncode:
        pytest.skip("this host allows no new pid namespace")
    script = f"sleep 600 & admit bind {reserve(shared)} $! 2>&1; admit run sh -c 'exit 7'"
    process = shared.popen([*unshare, "sh", "-c", f"{script}; exit $?"], stdout=subprocess.PIPE, text=True)
    assert "another pid namespace" in process.communicate(timeout=TIMEOUT)[0]
    assert process.returncode == 7


def test_executions_that_cannot_be_bound(shared, sleeper):
    pid = sleeper().pid
    shared.call("Bind", id=(bound := reserve(shared)), pid=sleeper().pid)
    shared.call("Cancel", id=(cancelled := reserve(shared)))
    shared.call("Clear", id=(cleared := reserve(shared)))
    waiting = shared.call("Admit", memory=1024 * MIB, wait=False)["execution"]["id"]
    for id, cause in {
        999999: "NoSuchExecution",
        bound: "only once",
        cancelled: "cancelled by its owner",
        cleared: "is RELEASED",
        waiting: "once it is RESERVED",
    }.items():
        assert cause in refusal(shared, "Bind", id=id, pid=pid)
    assert is_alive(pid)


def test_racing_binds_have_one_winner(shared, sleeper):
    one_id, one_pid = reserve(shared), sleeper().pid
    for pairs in ([(one_id, sleeper().pid) for _ in range(4)], [(reserve(shared), one_pid) for _ in range(4)]):
        wires = [shared.wire() for _ in pairs]
        for wire, (id, pid) in zip(wires, pairs, strict=True):
            wire.send("Bind", {"id": id, "pid": pid})
        assert sum("error" not in wire.receive() for wire in wires) == 1


def test_an_unbound_reservation_lapses(site):
    site.start(queue={"lapse": "0.2s"})
    site.wire().send("Admit", {"memory": 1024 * MIB})  # on a slow disk it lapses before the reply
    id = site.reaches(1, "CANCELLED")["id"]
    assert "lapsed" in site.admit("bind", id, site.popen(["sleep", "600"]).pid, status=125).stderr
    assert site.json("plan", "-m", "1G")["fits"]


@pytest.mark.parametrize(("report", "status"), [({"exit_code": 0}, 0), ({"exit_code": 3}, 125), ({}, 125)])
def test_work_after_a_bound_job_goes_by_its_launchers_report(shared, report, status):
    id = shared.call("Admit", memory=10 * MIB)["execution"]["id"]
    after = shared.submit("--after", id, "--", "true")
    holder = shared.popen(["sleep", "600"])
    shared.call("Bind", id=id, pid=holder.pid)
    holder.kill()
    holder.wait(TIMEOUT)
    assert shared.call("Wait", id=id, timeout=0.1)["execution"]["state"] == "ALLOCATED"
    assert shared.call("Clear", id=id, **report)["execution"]["state"] == "RELEASED"
    shared.admit("wait", after, status=status)


def test_a_wait_for_a_bound_job_gets_its_launchers_report(shared):
    id = shared.call("Admit", memory=10 * MIB)["execution"]["id"]
    holder, waiter, launcher = shared.popen(["sleep", "600"]), shared.wire(), shared.wire()
    launcher.call("Bind", id=id, pid=holder.pid)
    waiter.send("Wait", {"id": id})
    holder.kill()
    shared.reaches(id, "RELEASED")
    launcher.call("Clear", id=id, signal=9)
    assert waiter.receive()["parameters"]["execution"]["signal"] == 9
