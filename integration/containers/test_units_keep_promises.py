"""The daemon's units do what they say, and pass nothing of it on to jobs."""

from pathlib import PurePath

import pytest

from integration.service import MIB, Gate

PROCESS_BACKEND = '[launch]\nbackend = "process"\n'
FACTS = """
id; cat /proc/self/oom_score_adj; readlink /proc/self/ns/mnt /proc/self/ns/uts
grep -E '^(NoNewPrivs|Seccomp|Seccomp_filters|CapBnd|SigBlk):' /proc/self/status
"""


@pytest.fixture
def on_process_backend(service):
    try:
        with service.configured(PROCESS_BACKEND):
            service.sh("systemctl restart admitd")
            yield
    finally:
        service.sh("systemctl restart admitd")


def detached_facts(user):
    id = user.submit("-m", "32M", "--", "sh", "-c", FACTS)
    facts = user.admit("logs", "--follow", id).stdout.strip()
    assert user.show(id)["backend"] == "process"
    return facts


def test_the_system_units_hardening_does_not_reach_a_detached_job(service, ada, on_process_backend):
    for user in (ada, service):
        assert detached_facts(user) == user.sh(FACTS)
    confined = ada.host.run("setpriv --no-new-privs admit submit -- true", user="ada", check=False)
    assert "outside your sandbox (no_new_privs)" in confined.stderr


def test_jobs_outlive_the_unit_of_their_forker_and_the_next_job_gets_another(service, ada, on_process_backend):
    gate = Gate(service.host)
    id = ada.submit("-m", "32M", "--", *gate.then("echo", "survived"))
    ada.reaches(id, "ALLOCATED")
    service.sh("systemctl stop 'admitd-keepers-*'")
    service.host.wait_until("! pgrep --exact systemd-run")
    assert detached_facts(ada) == ada.sh(FACTS)
    gate.open()
    assert ada.admit("logs", "--follow", id).stdout == "survived\n"


def test_the_user_units_hardening_does_not_reach_a_detached_job(solo):
    solo.host.write(".config/admitd/config.toml", f"[pressure]\nenabled = false\n{PROCESS_BACKEND}", user=solo.user)
    solo.admit("setup")
    assert "NoNewPrivs:\t1" in solo.sh(f"cat /proc/{solo.json('status')['pid']}/status")
    assert detached_facts(solo) == solo.sh(FACTS)


def test_reload_needs_no_procps(service):
    service.sh("systemctl start admitd; mv /usr/bin/kill /usr/bin/kill.away")
    try:
        since = service.cursor()
        service.sh("systemctl reload admitd")
        service.eventually(lambda: "reloaded /etc/admitd/config.toml" in service.log_after(since))
    finally:
        service.sh("mv /usr/bin/kill.away /usr/bin/kill")


def test_no_slice_caps_the_daemons_memory_protection(service):
    """The kernel gives a cgroup no more protection than each of its ancestors below the root has."""
    cgroup = PurePath(service.sh("systemctl start admitd; systemctl show admitd --property=ControlGroup --value"))
    for unit in cgroup.parts[1:]:
        assert int(service.sh(["systemctl", "show", unit, "--property=MemoryLow", "--value"])) >= 64 * MIB
