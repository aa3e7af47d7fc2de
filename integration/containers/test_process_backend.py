"""A root daemon with several users and no service manager, so that it forks the keepers of their detached jobs."""

import uuid

import pytest

from integration.service import Service

FACTS = "id; umask; nice; ulimit -Sn; grep -E '^(Uid|Gid|Cap(Eff|Prm|Amb)|Sig(Blk|Ign)):' /proc/self/status"
FILL_THE_TURNS = """
import admitd, os
client = admitd.Client()
for _ in range(4 * len(os.sched_getaffinity(0))):
    client.submit(["true"], memory="4M")
"""


@pytest.fixture
def as_user(service):
    """Gives that daemon as a user sees it."""
    host, folder = service.host, f"/run/plain-{uuid.uuid4().hex[:8]}"
    host.run(["mkdir", "-m", "755", folder])
    host.write(f"{folder}/config.toml", '[pressure]\nenabled = false\n[launch]\nbackend = "process"\n')
    env = {"ADMIT_SOCKET": f"{folder}/socket"}
    daemon = host.start(["admitd", "--system", f"--config={folder}/config.toml", f"--state={folder}/state"], env=env)
    operator = Service(host, env=env)
    operator.eventually(lambda: operator.admit("status", status=None).returncode == 0)
    yield lambda user: Service(host, user, env)
    operator.admit("shutdown", "--cancel")
    assert "Traceback" not in daemon.wait().stderr


def test_each_job_has_its_callers_ids_and_nothing_of_the_job_before(as_user):
    callers = [
        ("ada", "umask 077; ulimit -Sn 100; nice"),
        ("bob", ""),
        ("ada", ""),
        ("root", "setpriv --reuid=ada --regid=ada --groups=admit"),
        ("root", ""),
    ]
    for name, prefix in callers:
        user, command = as_user(name), f'sh -c "{FACTS}; ls /proc/self/fd"'
        id = user.sh(f"cd /; {prefix} admit submit -m 32M -- {command}")
        assert user.admit("logs", "--follow", id).stdout.strip() == user.sh(f"cd /; {prefix} {command}")


def test_a_user_who_stops_their_forker_holds_up_nobody_else(as_user):
    ada, bob = as_user("ada"), as_user("bob")
    keeper = ada.reaches(ada.submit("-m", "32M", "--", "sleep", "600"), "ALLOCATED")["holders"][0]
    forker = ada.sh(f"awk '/^PPid:/ {{print $2}}' /proc/{keeper}/status")
    ada.sh(f"kill -STOP {forker}")
    try:
        ada.sh([ada.host.python, "-c", FILL_THE_TURNS])
        bob.admit("wait", bob.submit("-m", "32M", "--", "true"))
        assert ada.show(2)["state"] == "RESERVED"  # bob did not wait for it to lapse
    finally:
        ada.sh(f"kill -CONT {forker}")
