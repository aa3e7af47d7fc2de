"""Keys, repairs and the breaker under the system daemon: other users and the journal."""

import json
import re

import pytest

from integration.hosts import Container

CONFIG = """
[pressure]
enabled = false
[capabilities.deploy]
groups = ["release"]
[breaker]
cooldown = "0.2s"
probes = { "quota:probed" = "id -un >>/var/tmp/probes" }
"""


@pytest.fixture
def host(boot):
    host = boot(Container("trixie"))
    host.write("/etc/admitd/config.toml", CONFIG)
    host.install_units()
    host.add_user("ann", ["admit", "release"])
    host.add_user("bob", ["admit"])
    return host


def refusal(host, command, user):
    result = host.run(command, user=user, check=False)
    assert result.returncode == 125, result
    return result.stderr


def trip(host, scope, user, options=""):
    script = f"""
        for _ in 1 2 3; do
            id=$(admit submit -q --uses {scope} -- false); admit wait $id; admit breaker report {options} $id {scope}
        done"""
    # A short cooldown can be over before the last reply.
    assert re.search("open|probing", host.run(script, user=user).stdout)
    return json.loads(host.run("admit list --all --json").stdout)[-1]["id"]


def test_only_root_repairs_and_only_the_owner_resumes(host):
    job = "admit run --key k --needs deploy -- admit step who -- id -un"
    assert host.run(job, user="ann").stdout == "ann\n"
    ticket = re.search(r"admit repair (2-\w+)", refusal(host, job, "bob"))[1]
    for user in ("ann", "bob"):
        assert "only the operator" in refusal(host, f"admit repair {ticket}", user)
    host.run(f"admit repair {ticket}")
    assert "another user" in refusal(host, "admit resume 2", "ann")
    assert "ask its owner" in refusal(host, "admit resume 2", "root")
    assert host.run("admit resume 2", user="bob").stdout == "bob\n"
    story = host.wait_until("journalctl -o cat ADMIT_ID=2 | grep -zF 'released: succeeded'").stdout
    assert re.search(rf"(?s)blocked.*uid 0 granted deploy on ticket {ticket}.*resumed.*who succeeded", story)


def test_a_scope_is_its_owners_alone(host):
    id = trip(host, "quota:api", "ann", "--retry-after 1h")
    assert host.run("admit run --uses quota:api --max-wait 0 -- true", user="ann", check=False).returncode == 75
    host.run("admit run --uses quota:api --max-wait 0 -- true", user="bob")
    assert host.run("admit breaker list --json", user="bob").stdout.strip() == "[]"
    assert "another user" in refusal(host, f"admit breaker report {id} quota:api", "bob")
    for arguments in ("host", "--owner $(id -u ann)"):
        assert "only the operator" in refusal(host, f"admit breaker reset {arguments}", "bob")
    host.run("systemctl restart admitd")
    assert "open for another" in host.run("admit breaker list", user="ann").stdout
    host.run("admit breaker reset --owner $(id -u ann)")
    host.run("admit run --uses quota:api --max-wait 0 -- true", user="ann")
    story = host.wait_until("journalctl -o cat ADMIT_SCOPE=quota:api | grep -zF 'it was reset'").stdout
    assert "is open: 3 executions" in story

    trip(host, "quota:probed", "bob")
    host.run("admit run --uses quota:probed -- true", user="bob")
    assert host.run("cat /var/tmp/probes").stdout == "bob\n"


def test_a_manager_that_starts_no_units_opens_the_hosts_scope(host):
    host.run("admit run -- true; systemctl mask --runtime --now dbus.socket dbus.service")
    for program in ("true", "false", "true"):
        assert "systemd could not start" in refusal(host, f"admit run -- {program}", "ann")
    host.wait_until("journalctl -o cat ADMIT_SCOPE=host | grep -F 'is open'")
