"""`admit doctor` for each kind of caller, with its fixes run as printed."""

import json
from collections.abc import Callable

import pytest

from integration.hosts import Container


@pytest.fixture
def host(boot: Callable[[Container], Container]) -> Container:
    return boot(Container("bookworm"))


def doctor(host: Container, user: str, status: int = 0, **env: str) -> dict[str, dict]:
    result = host.run("admit doctor --json", user=user, check=False, env=env)
    assert result.returncode == status, result.stdout + result.stderr
    return {each["check"]: each for each in json.loads(result.stdout)["findings"]}


def as_root(host: Container, fix: str) -> None:
    host.run(fix.replace("sudo ", ""))


def test_root_a_member_and_an_outsider(host: Container) -> None:
    host.install_units()
    host.add_user("member", ["admit"])
    host.add_user("outsider")
    for user in ("root", "member"):
        found = doctor(host, user)
        assert "the system daemon" in found["daemon"]["message"]
        assert {each["level"] for each in found.values()} <= {"ok", "note"}, found

    assert doctor(host, "outsider")["access"]["level"] == "warning"
    host.run("test ! -e .local/state/admitd", user="outsider")
    assert "usermod" in doctor(host, "outsider", 1, ADMIT_SOCKET="/run/admitd/socket")["daemon"]["fix"]

    host.run("admit run -- true", user="outsider")
    assert "beside the system daemon" in doctor(host, "outsider")["competition"]["message"]
    competition = doctor(host, "member")["competition"]
    assert "private daemon of outsider" in competition["message"]
    as_root(host, competition["fix"])
    advice = host.run(doctor(host, "root")["competition"]["fix"]).stdout
    assert "another daemon of yours" in advice and "admit shutdown" in advice
    host.run(doctor(host, "outsider")["competition"]["fix"], user="outsider")
    host.wait_until("admit doctor | grep 'no competing'", user="outsider")


def test_others_executions_show_only_their_sizes(host: Container) -> None:
    host.install_units()
    host.add_user("member", ["admit"])
    host.run("admit submit -m 64M --name secret -- sleep 600; admit submit --after 1 -- echo secret")
    text = host.run("set -e; admit status; admit list; admit why; admit top; admit metrics", user="member").stdout
    assert "64M" in text
    assert "(another user's)" in text
    assert "secret" not in text


def test_a_system_daemon_that_cannot_start(host: Container) -> None:
    host.install_units()
    host.add_user("member", ["admit"])
    host.write("/etc/admitd/config.toml", "[memory]\npool = 4\n")
    found = doctor(host, "member", 1)
    assert "did you mean 4G" in found["config"]["message"]
    host.run("test ! -e .local/state/admitd", user="member")
    host.run("rm /etc/admitd/config.toml")
    as_root(host, found["daemon"]["fix"])
    assert "the system daemon" in doctor(host, "member")["daemon"]["message"]


def test_a_user_without_a_manager_gets_one_and_lingers(host: Container) -> None:
    uid = host.add_user("ann")
    backend = doctor(host, "ann")["backend"]
    assert backend["level"] == "warning"
    enable, _, restart = backend["fix"].partition(" && ")
    as_root(host, enable)
    host.wait_until(f"systemctl is-active user@{uid}.service")
    host.run(restart, user="ann")
    found = doctor(host, "ann")
    assert (found["backend"]["level"], found["lingering"]["level"]) == ("ok", "ok")
    host.run("rm /var/lib/systemd/linger/ann")
    as_root(host, doctor(host, "ann")["lingering"]["fix"])
    assert doctor(host, "ann")["lingering"]["level"] == "ok"
