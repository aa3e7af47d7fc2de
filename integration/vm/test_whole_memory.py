"""A job's memory counts wherever the job keeps it, and whichever cgroup its processes are in."""

import pytest

from integration.service import MIB, Gate, hog, holding

FILLS_PIPES = """
import fcntl, os, time
for _ in range(600):
    source, sink = os.pipe()
    fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 1 << 20)
    os.write(sink, bytes(1 << 20))
    os.close(sink)
    time.sleep(0.01)
"""


@pytest.mark.parametrize("script", ['exec su mover -c "$0"', 'su mover -c "$0"; true'], ids=["command", "child"])
def test_a_process_that_su_moves_into_a_session_is_held_to_the_limit(service, script):
    service.sh("id mover || useradd mover; systemctl mask --runtime user@$(id -u mover).service")
    result = service.admit(
        "run", "-m", "50M", "--", "sh", "-c", script, f"cat /proc/self/cgroup; {holding(90)}", status=137
    )
    execution = service.last()
    assert "/session-" in result.stdout
    assert (execution["outcome"], execution["enforcement"]) == ("memory-limit", "sampled")
    assert execution["memory_peak"] > 50 * MIB
    service.host.wait_until("! pgrep -u mover -x dd")


def test_pipe_buffers_count_and_the_job_that_fills_them_is_stopped(service):
    with service.configured('[memory]\npool = "200M"\npause = "1s"\n'):
        # Of a kind that no other test has run, so that nothing says it will end.
        bystander = service.submit("--", "perl", "-e", "vec($held, 32 << 20, 8) = 1; sleep 600")
        service.eventually(lambda: service.show(bystander)["memory_credit"] > 30 * MIB)
        service.admit("run", "--", "python3", "-IS", "-c", FILLS_PIPES, status=137)
        assert service.show(bystander + 1)["memory_peak"] > 120 * MIB
        assert service.show(bystander)["state"] == "ALLOCATED"


def test_what_an_ended_job_left_in_tmpfs_is_counted_and_kills_no_other_job(service):
    with service.configured('[memory]\npool = "200M"\n'):
        try:
            service.admit("run", "--", "fallocate", "-l", "170M", "/dev/shm/left")
            id = service.last()["id"]
            service.sh("systemctl restart admitd")
            status = service.json("status")
            assert [(each["execution"], each["size"] // MIB) for each in status["left_behind"]] == [(id, 170)]
            assert status["memory"]["free"] <= 30 * MIB
            service.admit("run", "--", *hog(180))
            waiter = service.submit("-m", "100M", "--", "true")
            assert "ended jobs left 170M" in service.show(waiter)["blockers"][0]["message"]
        finally:
            service.sh("rm -f /dev/shm/left")
        service.admit("wait", waiter)
        assert service.json("status")["left_behind"] == []


def test_memory_that_is_swapped_out_still_counts(service):
    service.sh("fallocate -l 128M /srv/swap && chmod 600 /srv/swap && mkswap -q /srv/swap && swapon /srv/swap")
    try:
        gate = Gate(service.host)
        execution = service.reaches(service.submit("--", *gate.then("sh", "-c", holding(80))), "ALLOCATED")
        cgroup = f"/sys/fs/cgroup{execution['cgroup']}"
        service.sh(f"echo 40M >{cgroup}/memory.high")
        gate.open()
        service.host.wait_until(f"test $(cat {cgroup}/memory.swap.current) -gt {40 * MIB}")
        service.eventually(lambda: 80 * MIB < service.show(execution["id"])["memory_peak"] < 110 * MIB)
        service.admit("stop", execution["id"])
    finally:
        service.sh("swapoff /srv/swap; rm /srv/swap")


def test_what_a_process_held_before_it_was_bound_counts(service):
    process = service.host.start(["sh", "-c", holding(120)])
    service.host.wait_until(f"test $(ps -o rss= -p $(pgrep -P {process.pid} -x dd)) -gt {120 << 10}")
    id = int(service.admit("reserve", "-m", "20M").stdout)
    service.admit("bind", id, process.pid)
    service.admit("wait", id, status=137)
    execution = service.show(id)
    assert (execution["outcome"], execution["enforcement"]) == ("memory-limit", "sampled")
    assert execution["memory_peak"] >= 120 * MIB


def test_a_job_that_forks_without_end_meets_the_managers_default_task_limit(service):
    default = service.sh("systemctl show --value -p DefaultTasksMax")
    show = ["sh", "-c", "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max"]
    assert default.isdigit() and service.admit("run", "--", *show).stdout.strip() == default
    assert service.admit("logs", "--follow", service.submit("--", *show)).stdout.strip() == default
