"""Cleanup under the system daemon, for ordinary users, and over a long run.

ADMIT_TEST_JOBS=10000 gives the long run its full length.
"""

import json
import os
import shlex

import pytest

from integration.hosts import Container
from tests.disk.folders import GIT

JOBS = int(os.environ.get("ADMIT_TEST_JOBS", "600"))
RETAINED = 100
CONFIG = f"""
[pressure]
enabled = false
[disk]
floor = "1M"
inode_floor = 10
[history]
executions = {RETAINED}
[workspaces]
root = "/srv/spaces"
"""


@pytest.fixture
def host(boot):
    host = boot(Container("bookworm"))
    host.write("/etc/admitd/config.toml", CONFIG)
    host.install_units()
    for name in "ann", "bob":
        host.add_user(name, ["admit"])
    return host


def ask(host, user, words):
    return json.loads(host.run(f"admit {words} --json", user=user).stdout)


def run(host, options, script):
    return host.run(f"cd repo; admit run {options} -- sh -ec {shlex.quote(script)}", user="ann")


def kept(host, user):
    return {each["what"]: each["why"] for each in ask(host, user, "gc")[0]["kept"]}


def test_the_root_daemon_removes_only_its_own_and_only_with_the_callers_rights(host):
    host.run("install -d -o ann /srv/outside; echo precious > /srv/outside/file; chown ann /srv/outside/file")
    host.run(f"git init -q repo; cd repo; echo '*.log' > .gitignore; git add .; {GIT} commit -qm first", user="ann")

    deep = "import os\nfor _ in range(5000): os.mkdir('d'); os.chdir('d')"
    litter = f"""cd "$TMPDIR"; ln -s /srv/outside link; ln -s /etc etc
        mkdir -p closed/in; chmod 0 closed/in closed; python3 -c "{deep}" """
    run(host, "--scratch --worktree", litter)
    host.wait_until('test -z "$(find /srv/spaces -mindepth 2 -maxdepth 2)"')

    for script in "echo work > notes", "echo work > run.log", f"{GIT} commit -q --allow-empty -m work":
        run(host, "--worktree", script)
    run(host, "--scratch", 'rmdir "$TMPDIR"; ln -s /srv/outside "$TMPDIR"')
    held = ask(host, "ann", "reserve -m 8M --scratch")
    folder, home = held["scratch"], os.path.dirname(held["scratch"])
    host.run(f"cd {folder}; mkdir bound roots; touch roots/file junk; mount --bind /srv/outside bound")
    host.run(f"mkdir {home}/stranger; admit cancel {held['id']}", user="ann")

    for user in "ann", "root":
        reasons = "\n".join(kept(host, user).values())
        expected = ("notes", "run.log", "commits", "replaced", "mount: bound", "roots/file", "does not know")
        assert [word for word in expected if word not in reasons] == [], reasons
    assert kept(host, "bob") == {} and ask(host, "bob", "workspace list") == []
    assert host.run(f"cat /srv/outside/file {home}/*/notes {home}/*/run.log").stdout == "precious\nwork\nwork\n"
    assert host.run(f"find {home} ~ann/repo ! -user ann -prune").stdout == f"{folder}/roots\n"

    first = ask(host, "ann", "workspace list")[0]["id"]
    for user in "bob", "root":
        for words in f"workspace discard {first}", f"run --workspace {first} -- true":
            refusal = host.run(f"admit {words}", user=user, check=False)
            assert refusal.returncode == 125 and "belongs to" in refusal.stderr
    assert host.run(f"admit wait $(admit submit --workspace {first} -- rm notes)", user="ann").returncode == 0

    host.run(f"umount {folder}/bound; rm -r {folder}/roots; admit gc")
    rest = " ".join(str(each["id"]) for each in ask(host, "ann", "workspace list"))
    host.run(f"admit workspace discard {rest}", user="ann")
    assert ask(host, "root", "workspace list") == []
    assert host.run(f"ls repo/.git/worktrees; cat /srv/outside/file; ls -d {home}/stranger", user="ann").stdout == (
        f"precious\n{home}/stranger\n"
    )

    # A path that the caller may not see is not measured for them by root.
    refusal = host.run("admit reserve --disk 1M /root/build", user="bob", check=False)
    assert refusal.returncode == 125 and "Permission denied" in refusal.stderr


def test_a_failed_unit_that_was_left_over_is_reset_and_a_strangers_is_not(host):
    host.run("admit wait $(admit submit -- true)")
    unit = ask(host, "root", "show 1")["unit"]
    ours = unit.replace("admit-1-", "admit-77-")
    for name in ours, "admit-78-other.service":
        host.run(f"systemd-run --wait --unit {name} false", check=False)
    host.run("admit gc")
    failed = host.run("systemctl list-units --failed --plain --no-legend 'admit-*'").stdout
    assert [line.split()[0] for line in failed.splitlines()] == ["admit-78-other.service"]


LOAD = """
import sys, time, admitd
from concurrent.futures import ThreadPoolExecutor

def one(number):
    command, began = ["false" if number % 2 else "true"], time.monotonic()
    if number % 50 < 2:
        assert client.wait(client.submit(command, memory="16M").id).exit_code == number % 2
    else:
        assert client.run(command, memory="16M").returncode == number % 2
    return time.monotonic() - began

with admitd.Client() as client, ThreadPoolExecutor(4) as pool:
    times = sorted(pool.map(one, range(int(sys.argv[1]))))
print(times[len(times) // 2])
"""
GAUGES = """
pid=$(systemctl show -P MainPID admitd.service)
systemctl list-units --all --plain --no-legend 'admit-*.scope' 'admit-*.service' | wc -l
awk '/VmRSS/ {print $2}' /proc/$pid/status
ls /proc/$pid/fd | wc -l
python3 -c 'import sqlite3; print(*sqlite3.connect("/var/lib/admitd/ledger.db").execute(
    "SELECT count(*), (SELECT page_count FROM pragma_page_count) FROM executions").fetchone())'
"""


@pytest.mark.timeout(3600)
def test_many_short_jobs_leave_nothing_behind(host):
    rounds, share = [], max(JOBS // 10, 300)
    for _ in range(JOBS // share):
        median = float(host.run([host.python, "-c", LOAD, str(share)], user="ann", timeout=900).stdout)
        figures = map(int, host.run(GAUGES).stdout.split())
        rounds.append(dict(zip(("units", "rss_kib", "fds", "rows", "pages"), figures, strict=True), median=median))
        print(rounds[-1])
    first, last = rounds[0], rounds[-1]
    assert max(each["units"] for each in rounds) <= 4
    assert last["fds"] <= first["fds"] + 4
    assert last["rss_kib"] <= first["rss_kib"] + 8192
    assert last["median"] <= 10 * first["median"]
    host.wait_until(f"test $(admit list --all --json | grep -o memory_reserved | wc -l) -le {RETAINED}", 120)
    host.run("admit gc")
    units, _, _, rows, pages = map(int, host.run(GAUGES).stdout.split())
    assert (units, rows) == (0, RETAINED) and pages < 150
