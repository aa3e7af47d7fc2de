"""CPU, task and IO limits, the backstop of elastic jobs and loans, as the kernel has them."""

import shlex

from integration.service import MIB, Gate, Service, hog


def test_writes_are_held_to_the_limit(service):
    write = "dd if=/dev/zero of=/srv/slow bs=1M count=8 oflag=direct"
    result = service.admit("run", "--io-write", "2M", "--", "sh", "-c", f"LC_ALL=C {write}; rm /srv/slow")
    seconds = float(result.stderr.split("copied, ")[1].split()[0])
    assert seconds > 3
    execution = service.last()
    assert (execution["outcome"], execution["limits"]) == ("succeeded", {"io_write": 2 * MIB})
    assert service.story(execution["id"])[-1]["ADMIT_OUTCOME"] == "succeeded"
    service.wait_for_no_units()


def test_limits_are_in_the_cgroup_before_the_command_starts(service):
    options = ["-m", "64M", "--cpus", "0.5", "--tasks", "9", "--io-weight", "50", "--io-read", "30M"]
    files = "memory.max memory.swap.max cpu.max pids.max io.weight io.max"
    script = f"cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); cat {files}"
    foreground = service.admit("run", *options, "--", "sh", "-c", script)
    id = service.submit(*options, "--", "sh", "-c", script)
    service.admit("wait", id)
    disk = service.sh("cat /sys/block/vda/dev")
    for output, tasks in ((foreground.stdout, "9"), (service.admit("logs", id).stdout, "10")):  # with the keeper
        lines = output.splitlines()
        assert lines[:5] == [str(64 * MIB), "0", "50000 100000", tasks, "default 50"]
        assert f"{disk} rbps={30 * MIB} wbps=max riops=max wiops=max" in lines
    assert "no disk here acts on weights" in foreground.stderr


def test_a_job_that_got_its_unit_while_it_waited_has_its_limit_too(service):
    gate = Gate(service.host)
    first = service.reaches(service.submit("--lock", "turn", "--", *gate.then()), "ALLOCATED")
    script = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"
    second = service.start("run", "-q", "--lock", "turn", "-m", "64M", "--", "sh", "-c", script)
    service.eventually(lambda: service.sh(f"ls /sys/fs/cgroup/admit.slice | grep admit-{first['id'] + 1}- || true"))
    gate.open()
    assert second.wait().stdout == f"{64 * MIB}\n"
    assert service.last()["enforcement"] == "kernel"


def test_elastic_jobs_share_a_backstop_that_leaves_fixed_jobs_their_room(service):
    gate, memory = Gate(service.host), service.json("status")["memory"]
    elastic = service.reaches(service.submit("--", *gate.then()), "ALLOCATED")
    assert elastic["cgroup"].startswith("/admit.slice/admit-elastic.slice/")
    assert (elastic["enforcement"], service.cgroup_file(elastic, "memory.max")) == ("kernel", "max")

    def backstop():
        return int(service.cgroup_file(elastic, "../memory.max"))

    whole = backstop()
    assert memory["pool"] < whole < memory["pool"] + memory["headroom"]
    fixed = service.reaches(service.submit("-m", "600M", "--", *gate.then()), "ALLOCATED")
    assert "elastic" not in fixed["cgroup"]
    service.eventually(lambda: abs(whole - 600 * MIB - backstop()) < 40 * MIB)
    service.admit("stop", fixed["id"])
    service.eventually(lambda: abs(whole - backstop()) < 40 * MIB)


def test_the_backstop_holds_while_the_daemon_does_not_answer(service):
    gate, bystander = Gate(service.host), Gate(service.host)
    with service.configured('[memory]\npool = "300M"\n'):
        fixed = service.submit("-m", "100M", "--", *bystander.then())
        service.reaches(fixed, "ALLOCATED")
        job = service.start("run", "--name", "runaway", "--", *gate.then(*hog(900)))
        runaway, daemon = service.running("runaway"), service.json("status")["pid"]
        service.sh(f"kill -STOP {daemon}")
        try:
            gate.open()
            service.host.wait_until(f"! test -e /sys/fs/cgroup{runaway['cgroup']}")
        finally:
            service.sh(f"kill -CONT {daemon}")
        assert job.wait().returncode == 137
        assert service.show(runaway["id"])["outcome"] in ("evicted", "memory-limit")
        bystander.open()
        service.admit("wait", fixed)
    service.wait_for_no_units()


def test_a_loan_lowers_the_parents_limit_until_it_is_repaid(service):
    inner, outer = Gate(service.host), Gate(service.host)
    nested = shlex.join(["admit", "run", "-m", "200M", "--name", "child", "--", *inner.then()])
    job = service.start("run", "-m", "500M", "--", "sh", "-c", f"{nested} && {outer.script}")
    child = service.running("child")
    parent = service.show(child["parent"])
    assert service.cgroup_file(child, "memory.max") == str(200 * MIB)
    service.eventually(lambda: service.cgroup_file(parent, "memory.max") == str(300 * MIB))
    inner.open()
    service.eventually(lambda: service.cgroup_file(parent, "memory.max") == str(500 * MIB))
    assert service.show(parent["id"])["enforcement"] == "kernel"
    outer.open()
    job.wait()
    service.wait_for_no_units()
    assert service.sh("ls /run/systemd/transient /run/systemd/system.control | grep 'scope' || true") == ""


def test_a_user_manager_enforces_memory_and_refuses_io_limits_with_the_fix(service):
    service.host.add_user("solo", linger=True)
    solo = Service(service.host, "solo")
    try:
        refusal = solo.admit("run", "--io-write", "2M", "--", "touch", "ran", status=125).stderr
        assert "--io-write" in refusal and "Delegate=cpu io memory pids" in refusal
        solo.sh("! test -e ran")
        assert "limit of 100M" in solo.admit("run", "-m", "100M", "--cpus", "1", "--", *hog(300), status=137).stderr
        execution = solo.last()
        assert execution["enforcement"] == "kernel" and "/user@" in execution["cgroup"]
        solo.wait_for_no_units()
    finally:
        service.sh("loginctl disable-linger solo; systemctl stop user@$(id -u solo).service")
