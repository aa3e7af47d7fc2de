"""Writes a sample ledger with one build of admitd: python -m tests.ledgers.write BUILD/.venv/bin tests/ledgers/v2.db

Run it as root when a format is released. The copy is taken while jobs run and wait, as a power cut would leave it.
"""

import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from tests import harness
from tests.harness import Site, eventually

FOLDER = "/var/tmp/admit-sample"
OTHER_BOOT = "00000000-0000-4000-8000-000000000000"
HOLD = "dd if=/dev/zero of=/dev/null bs=96M count=60 status=none"
LEARNED = [HOLD.split(), ["sh", "-c", f"cd . && {HOLD}"], ["env", "A=1", *HOLD.split()], ["sh", "-c", f"{HOLD}; ls"]]
STEPS = f"echo >draft; admit step fetch -- echo fetched; admit step upload -- sh -c 'echo >{FOLDER}/up; sleep 600'"


def finished_jobs(site):
    site.admit("run", "--tenant", "web", "--key", "release-1", "--priority", "3", "--", "true")
    git = "git init -q && mkdir sub && echo >sub/file && git add . && git -c user.name=A -c user.email=a@b commit -qm A"
    subprocess.run(git, shell=True, check=True, cwd=site.work)
    id = site.submit("--worktree", "--scratch", "--disk", "8M", "--", "sh", "-c", STEPS, cwd=site.work / "sub")
    eventually((site.folder / "up").exists)
    site.admit("stop", id)
    site.call("Wait", id=id)
    site.admit("run", "--uses", "model:large", "--", "false", status=1)
    site.call("ReportScope", id=3, scope="model:large")
    site.admit("run", "-m", "16M", "--retry", "1", "--", *HOLD.split(), status=137)
    site.admit("run", "--needs", "deploy", "--", "true", status=125)
    site.call("Repair", ticket=site.show(5)["ticket"]["id"])
    site.admit("run", "--", "/no/such/program", status=127)
    site.admit("run", "-m", "256M", "--", "admit", "run", "-m", "32M", "--", "sh", "-c", "kill $$", status=None)
    site.reaches(site.call("Admit", memory=32 << 20)["execution"]["id"], "CANCELLED")  # it lapses
    for command in LEARNED:
        site.admit("run", "--", *command)
    site.admit("run", "--name", "nightly", "--", *HOLD.split(), "conv=sync")


def live_jobs(site):
    """Returns the callers of the two in the foreground."""
    until_go = harness.until_exists("go")
    site.reaches(site.submit("-m", "600M", "--timeout", "1h", "--name", "detached", "--", *until_go), "ALLOCATED")
    running = site.spawn("run", "--name", "foreground", "--", *until_go)
    site.reaches(16, "ALLOCATED")
    site.submit("-m", "600M", "--key", "queued", "--", "echo", "still here")
    site.submit("--after", "17", "--", "echo", "after")
    waiting = site.spawn("run", "-m", "600M", "--", "echo", "waited")
    site.reaches(19, "WAITING")
    time.sleep(3)  # for measurements and learned sizes, which are written lazily
    return running, waiting


def copy(site, target):
    """No process of the host that reads the copy can be taken for one of its jobs."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with closing(sqlite3.connect(site.state / "ledger.db")) as source, closing(sqlite3.connect(target)) as sample:
        source.backup(sample)
        sample.execute("UPDATE executions SET body = CAST(replace(body, ?, ?) AS BLOB)", [boot, OTHER_BOOT])
        sample.execute("UPDATE meta SET value = replace(value, ?, ?)", [boot, OTHER_BOOT])
        sample.executescript("VACUUM")


def start(programs):
    harness.PROGRAMS = Path(programs).absolute()
    return Site(FOLDER).start(memory={"default": "32M"}, queue={"lapse": "1s"})


if __name__ == "__main__":
    site = start(sys.argv[1])
    try:
        finished_jobs(site)
        live_jobs(site)
        copy(site, sys.argv[2])
    finally:
        site.close()
        shutil.rmtree(FOLDER)
