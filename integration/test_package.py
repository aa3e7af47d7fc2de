"""The Debian package, built for each suite and installed on fresh containers that have nothing else of ours."""

import json

import pytest

from admitd.daemon.storage.journal import MESSAGE_IDS
from integration.building import run_on_source
from integration.hosts import SUITES, Container, trees
from tests.manual.pages import CHECKOUT, block, blocks

BUILD, *INSTALL = block("README.md", "build-deb").splitlines()
GATED = "sh -c 'until [ -e /tmp/go ]; do sleep 0.05; done; {}'"

# The same files as another version and build, so that dpkg replaces every one of them.
NEXT_VERSION = """
set -e
dpkg-deb --raw-extract {folder}/dist/admitd_*.deb /tmp/next
cd /tmp/next
sed -i 's/^Version: .*/&.1/' DEBIAN/control
cd usr/lib/admitd/shipped
sed -i "s/$(cat build)/9-next/" build bin/admit bin/admit-bash bin/admitd
dpkg-deb -Znone --build /tmp/next /tmp/next.deb
"""


@pytest.fixture(scope="module", params=SUITES)
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run_on_source(trees.with_compilers, request.param, folder, BUILD)
    return request.param, folder


@pytest.fixture
def host(built, boot):
    """Installed as the README says, with `member` in the group."""
    suite, folder = built
    host = boot(Container(suite, bare=True, shares=[folder]))
    host.add_user("member")
    host.run("\n".join(["set -e", 'sudo() { "$@"; }', f"cd {folder}", *INSTALL]), env={"USER": "member"}, timeout=300)
    # A busy machine must not hold these jobs back.
    host.run(r"sed -i 's/^#enabled = true/enabled = false/' /etc/admitd/config.toml")
    return host


def ask(host, command):
    return json.loads(host.run(f"admit {command} --json", user="member").stdout)


def reaches(host, id, state):
    host.wait_until(f'admit show {id} --json | grep -Eq \'^.{{0,40}}"state": ?"{state}"\'')


def exposures(host):
    report = json.loads(host.run("systemd-analyze security --json=short admitd.service").stdout)
    return {row["name"] for row in report if float(row["exposure"] or 0)}


def test_install(host):
    states = host.run("systemctl is-enabled admitd.{socket,service}; systemctl is-active admitd.{socket,service}; :")
    assert states.stdout.split() == ["enabled", "enabled", "active", "inactive"]

    ran = host.run("admit run -- sh -c 'id -un; cat /proc/self/cgroup'", user="member", env={"PYTHONHOME": "/none"})
    assert ran.stdout.startswith("member\n")
    assert "/admit.slice/" in ran.stdout
    status = ask(host, "status")
    assert (status["system"], status["backend"]) == (True, "systemd")
    host.wait_until("journalctl -x ADMIT_ID=1 | grep 'Subject: Execution 1 was released'")
    catalog = host.run("journalctl --list-catalog").stdout
    assert all(id in catalog for id in MESSAGE_IDS.values())

    shell = host.run("admit-bash -c 'cat /proc/self/cgroup'", user="member", env={"PYTHONHOME": "/none"})
    assert "/admit.slice/" in shell.stdout
    assert "status 137" in host.run("\n".join(["set -e", *blocks("docs/quick-start.md")]), user="member").stdout
    if host.suite == "trixie":
        assert '"fits":true' in host.run(f"set -e\n{block('docs/varlink.md', 'varlinkctl')}", user="member").stdout

    host.add_user("outsider", linger=True)
    private = json.loads(host.run("admit run -- true && admit status --json", user="outsider").stdout)
    assert (private["system"], private["backend"]) == (False, "systemd")

    # A unit that named the folder of this build would not outlast an upgrade.
    start = host.run("admit setup >&2 && systemctl --user cat admitd.service", user="outsider").stdout
    assert "/usr/bin/admitd" in start

    for scope, user in (("system", "root"), ("user", "outsider")):
        verify = f"systemd-analyze verify --{scope} --man=no /usr/lib/systemd/{scope}/admit*"
        assert host.run(verify, user=user).stderr == ""
    explained = (CHECKOUT / "docs/security.md").read_text().replace("\\|", "|")
    assert (listed := exposures(host))
    assert sorted(name for name in listed if f"`{name}`" not in explained) == []

    # Nothing is compiled at run time, even by root, and nothing but the edited config differs from the package.
    assert host.run("diff -rq /usr/lib/admitd/{shipped,current}/; dpkg --verify admitd").stdout.split()[1:] == [
        "c",
        "/etc/admitd/config.toml",
    ]


def test_upgrade_harms_no_job_and_purge_leaves_nothing(host, built):
    host.run(NEXT_VERSION.format(folder=built[1]))
    host.run("sed -i 's/^#max_running.*/max_running = 3/' /etc/admitd/config.toml")
    old = host.run("readlink /usr/lib/admitd/current").stdout.strip()
    host.run(f"admit submit -m 64M -- {GATED.format('echo detached; exit 3')}", user="member")
    # Both --json and a death by signal make the client import more at its end.
    clients = []
    for id, command in enumerate([GATED.format("echo attached"), GATED.format("kill $$"), "echo waited"], start=2):
        clients.append(host.start(f"exec admit run -q --json -m 64M -- {command}", user="member"))
        reaches(host, id, "ALLOCATED" if id < 4 else "WAITING")
    host.run("admit submit -m 64M -- echo queued", user="member")
    reaches(host, 1, "ALLOCATED")
    before = ask(host, "status")

    host.run("dpkg --install /tmp/next.deb")

    after = ask(host, "status")
    assert host.run(f"cat /proc/{after['pid']}/cmdline").stdout.startswith("/usr/lib/admitd/9-next/")
    assert (after["counts"], after["max_running"]) == (before["counts"], 3)
    host.run("touch /tmp/go")
    ends = [client.wait(check=False) for client in clients]
    assert [(end.returncode, end.stdout) for end in ends] == [(0, "attached\n"), (-15, ""), (0, "waited\n")]
    assert [json.loads(end.stderr)["id"] for end in ends] == [2, 3, 4]
    detached = host.run("for id in 1 5; do admit wait -q $id; echo $?; admit logs $id; done", user="member")
    assert detached.stdout.split() == ["3", "detached", "0", "queued"]

    assert old in host.run("ls /usr/lib/admitd").stdout.split()
    host.wait_until(f"! pgrep -f ^/usr/lib/admitd/{old}/")
    host.run("dpkg-reconfigure admitd")
    assert host.run("ls /usr/lib/admitd").stdout.split() == ["9-next", "current", "shipped"]

    host.run("admit run --scratch -- true", user="member")
    host.run("dpkg --purge admitd")
    assert host.run("find /etc /usr /var /run -iname '*admit*' -prune").stdout == ""
    assert host.run("systemctl list-units --all --no-legend 'admit*'; pgrep -a admit; :").stdout == ""
    assert MESSAGE_IDS["queued"] not in host.run("journalctl --list-catalog").stdout


def test_removal_spares_unsaved_work_and_running_jobs(host, built):
    script = """
        set -e
        git init -q repository; cd repository
        git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m first
        admit run --worktree -- sh -c 'echo precious >unsaved; pwd'
    """
    worktree = host.run(script, user="member").stdout.strip()
    host.run(f"admit submit -- {GATED.format('touch ~/finished')}", user="member")
    reaches(host, 2, "ALLOCATED")

    host.run(f"dpkg --remove admitd && dpkg --install {built[1]}/dist/admitd_*.deb && systemctl is-active admitd")
    assert ask(host, "show 2")["state"] == "ALLOCATED"
    said = host.run("dpkg --purge admitd").stdout

    assert "/var/lib/admitd was kept" in said
    assert host.run("ls /var/lib/admitd").stdout == "workspaces\n"
    assert host.run(f"cat {worktree}/unsaved", user="member").stdout == "precious\n"
    host.run("touch /tmp/go")
    host.wait_until("test -e finished", user="member")
