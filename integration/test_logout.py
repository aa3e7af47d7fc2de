"""A user without lingering logs out while their private daemon has work."""

import json
import shlex

import pytest

from integration.conftest import booted
from integration.hosts import Container
from integration.hosts.project import GUEST_VENV

GATED = "until [ -e go ]; do sleep 0.05; done; echo done >>result"
STARTS = {
    "submit": f"admit submit -m 60% -- sh -c '{GATED}'; admit submit -m 60% -- true",
    "python": f"""{GUEST_VENV}/bin/python -c "import admitd; admitd.Client().submit({["sh", "-c", GATED]})" """,
    "left running": f"admit run -- sh -c '({GATED}) >/dev/null 2>&1 &'",
}


@pytest.fixture(scope="module")
def host():
    with booted(Container("bookworm")) as host:
        host.write("/etc/systemd/logind.conf.d/prompt.conf", "[Login]\nUserStopDelaySec=0\n")
        host.run("systemctl restart systemd-logind")
        yield host


@pytest.mark.parametrize("how", STARTS)
def test_the_job_goes_on_and_the_manager_ends_after_it(host, how):
    user = how.split()[0]
    manager = f"systemctl is-active --quiet user@{host.add_user(user)}.service"

    def in_a_session(script):
        return host.run(f"""su --login {user} -c "PATH=$PATH; "{shlex.quote(script)}""").stdout

    in_a_session(STARTS[how])
    host.wait_until(f"loginctl show-user {user} -p State --value | grep -qvx active || ! {manager}")
    host.run(f"sleep 1; touch ~{user}/go")
    host.wait_until(f"! {manager}")
    assert host.run(f"cat ~{user}/result", check=False).stdout == "done\n"
    executions = json.loads(in_a_session("admit list --all --json"))
    assert {(each["backend"], each["outcome"]) for each in executions} == {("systemd", "succeeded")}
