"""`admit setup` under a real user manager."""

import json
import shlex

import pytest

from integration.hosts import Container

UNITS = "~/.config/systemd/user"


def ask(host: Container, user: str, words: str) -> dict:
    return json.loads(host.run(f"admit {words} --json", user=user).stdout)


def unit_pid(host: Container, user: str) -> int:
    return int(host.run("systemctl --user show -P MainPID admitd.service", user=user).stdout)


def test_setup_and_undo_hand_over_without_harming_a_job(fresh_container: Container) -> None:
    host, user = fresh_container, "ann"
    host.add_user(user, linger=True)
    config = '[memory]\npool = "256M"\n[pressure]\nenabled = false\n'
    host.write(f"/home/{user}/.config/admitd/config.toml", config, user=user)
    gated = "sh -c 'touch up-$0; until [ -e go-$0 ]; do sleep 0.05; done; exit $0'"
    host.run(f"admit submit -m 100M -- {gated} 3", user=user)
    foreground = host.start(f"admit run -m 100M -- {gated} 4", user=user)
    host.wait_until("test -e up-3 -a -e up-4", user=user)
    host.run(f"admit submit -m 100M -- {gated} 5", user=user)
    waiter = host.start("admit run -m 250M -- echo ran", user=user)
    host.wait_until("admit show 4", user=user)

    for _ in range(2):
        before = ask(host, user, "status")["pid"]
        host.run("admit setup", user=user)
        status = ask(host, user, "status")
        assert before != status["pid"] == unit_pid(host, user)
        assert (status["counts"]["running"], status["counts"]["waiting"]) == (2, 2)
    host.run("ADMIT_SOCKET=~/.local/state/admitd/socket admit status", user=user)
    host.run("systemctl --user is-enabled admitd.socket admitd.service", user=user)
    assert host.run("touch go-3; admit wait 1", user=user, check=False).returncode == 3
    host.wait_until("test -e up-5", user=user)

    host.run("admit setup --undo", user=user, env={"XDG_RUNTIME_DIR": None})
    assert host.run(f"find {UNITS} ! -type d", user=user).stdout == ""
    assert unit_pid(host, user) == 0
    assert host.run("touch go-4 go-5; admit wait 3", user=user, check=False).returncode == 5
    assert foreground.wait(check=False).returncode == 4
    assert waiter.wait().stdout == "ran\n"
    assert "no units" in host.run("admit setup --undo", user=user).stdout


def test_any_folder_can_hold_the_installation(fresh_container: Container) -> None:
    host, user = fresh_container, "ann"
    host.add_user(user, linger=True)
    for name in ("my 100%h $HOME é", 'it\'s "a\\b"'):
        folder = shlex.quote(f"/home/{user}/{name}")
        host.run(f"mkdir {folder} && cp /usr/local/bin/admit /usr/local/bin/admitd {folder}", user=user)
        host.run(f"XDG_STATE_HOME={folder}/s {folder}/admit setup && admit run -- true", user=user)
        status = ask(host, user, "status")
        assert f"/home/{user}/{name}/admitd" in host.run(f"cat /proc/{status['pid']}/cmdline").stdout.split("\0")
        assert status["ledger"]["path"] == f"/home/{user}/{name}/s/admitd/ledger.db"


@pytest.mark.parametrize(
    ("user", "script", "said"),
    [
        ("root", "true", "without sudo"),
        ("setup-unmanaged", "true", "enable-linger"),
        ("setup-own", f"mkdir -p {UNITS}; echo '[Unit]' >{UNITS}/admitd.service", "not written by"),
        ("setup-typo", "mkdir -p .config/admitd; echo '[memroy]' >.config/admitd/config.toml", "did you mean memory"),
    ],
)
def test_a_refusal_changes_nothing(bookworm: Container, user: str, script: str, said: str) -> None:
    if user != "root":
        bookworm.add_user(user, linger=user != "setup-unmanaged")
    result = bookworm.run(f"{script}; admit setup", user=user, check=False)
    assert result.returncode == 125
    assert said in result.stderr
    bookworm.run(f"test ! -e {UNITS}/admitd.socket", user=user)
