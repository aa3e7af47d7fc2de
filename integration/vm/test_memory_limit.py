"""The kernel enforces -m, and every account of the kill agrees."""

import shlex
import signal

from integration.service import MIB, Gate, hog

LIMIT = "memory limit of 100M"


def check_accounts(service, id):
    execution, end = service.show(id), service.story(id)[-1]
    assert (execution["state"], execution["outcome"], execution["exit_status"]) == ("RELEASED", "memory-limit", 137)
    assert (execution["enforcement"], execution["memory_peak"]) == ("kernel", 100 * MIB)
    assert LIMIT in execution["reason"]
    assert (end["ADMIT_STATE"], end["ADMIT_OUTCOME"]) == ("RELEASED", "memory-limit")
    assert (end["ADMIT_UNIT"], int(end["ADMIT_MEMORY_PEAK"])) == (execution["unit"], execution["memory_peak"])
    assert execution["reason"] in end["MESSAGE"]
    service.host.wait_until(f"journalctl --dmesg --grep=oom-kill: | grep -F {shlex.quote(execution['unit'])}")
    service.wait_for_no_units()
    return execution


def test_a_foreground_job_is_killed_and_its_caller_sibling_and_daemon_live(service):
    gate = Gate(service.host)
    sibling = service.start("run", "-m", "100M", "--name", "sibling", "--", *gate.then())
    sibling_id, daemon = service.running("sibling")["id"], service.json("status")["pid"]
    result = service.admit("run", "-m", "100M", "--", *hog(300), status=137)
    gate.open()
    assert sibling.wait().returncode == 0
    assert service.show(sibling_id)["outcome"] == "succeeded"
    assert service.json("status")["pid"] == daemon
    (line,) = (each for each in result.stderr.splitlines() if " waits" not in each)
    assert check_accounts(service, sibling_id + 1)["reason"] in line


def test_a_detached_job_is_killed_and_its_keeper_reports(service):
    gate = Gate(service.host)
    id = service.submit("-m", "100M", "--", *gate.then(*hog(300)))
    service.reaches(id, "ALLOCATED")
    service.sh("systemctl daemon-reload")  # which must leave its limit in force
    gate.open()
    assert LIMIT in service.admit("wait", id, status=137).stderr
    assert check_accounts(service, id)["signal"] == signal.SIGKILL


def test_a_bound_process_is_killed(service):
    gate = Gate(service.host)
    id, process = service.bound(gate.then(*hog(300)), "-m", "100M")
    gate.open()
    assert process.wait().returncode == -signal.SIGKILL
    service.admit("wait", id, status=137)
    check_accounts(service, id)


def test_a_job_of_the_python_client_is_killed(service):
    code = """if True:
        import json, sys, admitd
        with admitd.Client() as client:
            result = client.run(sys.argv[1:], memory="100M")
        print(json.dumps([result.returncode, result.execution.id]))
    """
    returncode, id = service.python(code, *hog(300))
    assert returncode in (137, -signal.SIGKILL)
    check_accounts(service, id)


def test_a_kill_in_a_child_ends_the_job_even_if_its_shell_goes_on(service):
    script = f"{shlex.join(hog(300))}; sleep 600"
    id = service.submit("-m", "100M", "--", "sh", "-c", script)
    service.admit("run", "-m", "100M", "--", "sh", "-c", script, status=137)
    service.admit("wait", id, status=137)
    service.wait_for_no_units()


def test_other_ends_are_not_taken_for_the_limit(service):
    gate = Gate(service.host)
    ends = {"exit 7": (7, None), "kill -TERM $$": (None, 15), "kill -KILL $$": (None, 9)}
    jobs = [service.start("run", "-m", "100M", "--name", end, "--", *gate.then("sh", "-c", end)) for end in ends]
    ids = [service.running(end)["id"] for end in ends]
    service.admit("run", "-m", "20M", "--", *hog(100), status=137)
    gate.open()
    assert [job.wait().returncode for job in jobs] == [7, -15, -9]
    for id, end in zip(ids, ends.values(), strict=True):
        execution = service.show(id)
        assert (execution["outcome"], execution["exit_code"], execution["signal"]) == ("failed", *end)


def test_page_cache_neither_kills_nor_counts(service):
    gate, file = Gate(service.host), "/srv/streamed"
    script = f"dd if=/dev/zero of={file} bs=1M count=120 conv=fsync status=none; cat {file} >/dev/null; rm {file}"
    service.admit("run", "-m", "40M", "--", "sh", "-c", script)
    assert service.last()["memory_peak"] < 20 * MIB
    service.admit("run", "--name", "stream", "--", "sh", "-c", script)
    id = service.submit("--name", "stream", "--", *gate.then())
    assert service.reaches(id, "ALLOCATED")["memory_reserved"] < 40 * MIB
