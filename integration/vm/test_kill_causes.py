"""A kill that was not at one of admitd's limits is named for what it was."""

import pytest

from integration.service import MIB, holding

VOLUNTEER = f"echo 1000 >/proc/self/oom_score_adj; {holding(20)}"
THRASHES = "while cat /srv/thrashed >/dev/null; do :; done"


def check_killed_by(service, id, killer):
    execution = service.reaches(id, "RELEASED")
    assert (execution["outcome"], execution["exit_status"]) == ("oom-killed", 137), execution["reason"]
    assert killer in execution["reason"]
    return execution


def test_a_full_host_loses_a_hog_before_a_small_job_and_a_job_that_it_does_kill_keeps_its_real_peak(service):
    service.admit("run", "-m", "20M", "--", "sh", "-c", holding(40), status=137)  # is no evidence against later jobs
    small = service.submit("-m", "100M", "--", "sh", "-c", holding(20))
    service.submit("-m", "100M", "--", "sh", "-c", VOLUNTEER)
    attached = [service.start("run", *size, "--", "sh", "-c", VOLUNTEER) for size in (["-m", "100M"], [])]
    service.eventually(lambda: sum(each["memory_credit"] > 20 * MIB for each in service.json("list")) == 4)
    cursor = service.cursor()
    service.sh(["systemd-run", "--unit=hogs", "-pOOMPolicy=kill", "sh", "-c", f"{holding(480)} & " * 5 + "wait"])
    try:
        service.host.wait_until("systemctl is-failed hogs")
    finally:
        service.sh("systemctl stop hogs; systemctl reset-failed hogs || true")
    assert "task_memcg=/system.slice/hogs.service" in service.log_after(cursor)
    assert [job.wait().returncode for job in attached] == [137, 137]
    for id in range(small + 1, small + 4):
        assert 20 * MIB < check_killed_by(service, id, "the host's OOM killer")["memory_peak"] < 45 * MIB
    assert service.show(small)["state"] == "ALLOCATED"
    service.admit("stop", small)
    service.wait_for_no_units()


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_a_kill_by_systemd_oomd_is_named(service, verb):
    service.sh("mkdir -p /run/systemd/oomd.conf.d; fallocate -l 200M /srv/thrashed")
    service.host.write("/run/systemd/oomd.conf.d/quick.conf", "[OOM]\nDefaultMemoryPressureDurationSec=1s\n")
    watch = "systemctl set-property --runtime admit.slice ManagedOOMMemoryPressureLimit=0.1% ManagedOOMMemoryPressure"
    caller = service.start(verb, "-m", "40M", "--name", "thrashes", "--", "sh", "-c", THRASHES)
    id = service.running("thrashes")["id"]
    try:
        service.sh(f"systemctl start systemd-oomd && {watch}=kill")
        assert check_killed_by(service, id, "systemd-oomd")["memory_peak"] < 30 * MIB
        assert caller.wait().returncode == (137 if verb == "run" else 0)
    finally:
        service.sh(f"{watch}=auto; systemctl stop systemd-oomd.socket systemd-oomd; rm /srv/thrashed")
    service.wait_for_no_units()
