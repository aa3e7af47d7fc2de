"""Disk budgets on a small ext4 image. Each case runs this file as a script, in a mount namespace of its own."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.disk.folders import GIT, blockers, gc, kept, listed, make_repository, settled, sh, then_wait
from tests.harness import MIB, Site, eventually, python

FLOOR, INODE_FLOOR = 8 * MIB, 200
CASES = {}

# 5 MiB, or 150 files, a second, until the disk is full
FILL = python("import time\nwith open('big', 'wb', 0) as f:\n while f.write(b'x' * (1 << 18)): time.sleep(0.05)")
LITTER = python("import time\nfor n in range(9999): open(str(n), 'w').close(); time.sleep(0.006)")


def case(function):
    CASES[function.__name__] = function
    return function


def hold(site, name, *options, script=":"):
    """Submit a job that runs the script in a folder of its own, and then waits for `finish`."""
    (site.work / name).mkdir(exist_ok=True)
    return site.submit("-m", "64M", *options, "--", *then_wait(script, site.folder / name), cwd=site.work / name)


def finish(site, name, id):
    (site.folder / name).touch()
    assert site.reaches(id, "RELEASED")["outcome"] == "succeeded"


@contextmanager
def above_the_floor(site):
    readings, over = [], threading.Event()

    def read():
        while not over.wait(0.005):
            readings.append(os.statvfs(site.work))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield
    finally:
        over.set()
        reader.join()
    assert min(each.f_bavail * each.f_frsize for each in readings) >= FLOOR
    assert min(each.f_favail for each in readings) >= INODE_FLOOR


def take_turns(site, kind, amount, script):
    """Two fit at a time, and four would fill the disk."""
    with above_the_floor(site):
        command = then_wait(f'cd "$TMPDIR"; {script}', site.folder / "gate")
        ids = [site.submit("-m", "32M", "--scratch", f"--{kind}", amount, "--", *command) for _ in range(4)]
        for id in ids[:2]:
            eventually(lambda id=id: site.show(id)[f"{kind}_credit"] > 0.9 * site.show(id)[f"{kind}_reserved"])
        for id in ids[2:]:
            assert "can spare" in blockers(site, id)[kind]
        for id in ids:
            finish(site, "gate", id)


@case
def jobs_take_turns_by_bytes(site):
    take_turns(site, "disk", "20M", "head -c 19M /dev/zero > data")


@case
def jobs_take_turns_by_inodes(site):
    take_turns(site, "inodes", "700", "seq 690 | xargs touch")


@case
def what_is_written_is_not_counted_twice(site):
    first = hold(site, "a", "--disk", "30M", script="head -c 29M /dev/zero > data")
    eventually(lambda: site.show(first)["disk_credit"] >= 29 * MIB)
    site.reaches(hold(site, "b", "--disk", "15M"), "ALLOCATED")
    assert "disk" in blockers(site, hold(site, "c", "--disk", "15M"))


@case
def memory_and_disk_are_granted_together_or_not_at_all(site):
    for option in ("--disk", "60M"), ("--inodes", "1900"):
        assert "can never fit" in site.admit("run", *option, "--", "true", status=125).stderr

    def ask(memory, disk):
        request = {"memory": memory * MIB, "disk": disk * MIB, "cwd": str(site.work)}
        return site.call("Admit", wait=False, **request)["execution"]["id"]

    first, short_of_disk, short_of_memory = ask(200, 30), ask(200, 30), ask(400, 15)
    assert (set(blockers(site, short_of_disk)), set(blockers(site, short_of_memory))) == ({"disk"}, {"pool"})
    last = site.reaches(ask(300, 15), "RESERVED")["id"]
    for id in first, last:
        site.call("Cancel", id=id)
    site.reaches(short_of_disk, "RESERVED")


@case
def an_overrun_is_stopped_before_the_floor(site):
    site.admit("run", "--disk", "1M", "--", "sh", "-c", "head -c 3M /dev/zero > data; sleep 1")  # harmless
    with above_the_floor(site):
        assert "Raise --disk" in site.admit("run", "--disk", "4M", "--", *FILL, status=137).stderr
        assert "Raise --inodes" in site.admit("run", "--inodes", "50", "--", *LITTER, status=137).stderr


@case
def a_worktree_that_outgrows_its_estimate_is_not_stopped(site):
    (repository := site.folder / "repository").mkdir()
    make_repository(repository)
    build = "head -c 40M /dev/zero > out; mkdir many; seq -f many/%g 1700 | xargs touch; sleep 2; rm -r out many"
    site.admit("run", "--worktree", "--", "sh", "-ec", build, cwd=repository)


@case
def the_innocent_job_in_a_shared_folder_lives(site):
    rewrite = "for i in 1 2 3 4 5 6 7 8; do head -c 1M /dev/zero > own; sync own; done; touch ready"
    innocent = hold(site, "a", "--disk", "2M", "--inodes", "10", script=rewrite)
    eventually((site.work / "a/ready").exists)
    with above_the_floor(site):
        site.admit("run", "--disk", "4M", "--", *FILL, status=137, cwd=site.work / "a")
    # Nor does it answer for a job that has no budget at all.
    site.admit("run", "--", "sh", "-c", "seq 1800 | xargs touch; fallocate -l 6M more; sleep 1", cwd=site.work / "a")
    site.admit("run", "--", "sleep", "1")
    finish(site, "a", innocent)


@case
def what_others_put_in_workspaces_below_a_jobs_folder_is_not_its_own(site):
    (repository := site.folder / "repository").mkdir()
    make_repository(repository)
    sh(repository, f"head -c 24M /dev/zero > big; git add big; {GIT} commit -qm big")
    command = then_wait('head -c 9M /dev/zero > "$TMPDIR/data"', site.folder / "gate")
    innocent = site.submit("-m", "32M", "--scratch", "--disk", "10M", "--", *command)
    eventually(lambda: site.show(innocent)["disk_credit"] >= 9 * MIB)
    site.admit("run", "--worktree", "--", "sleep", "1", cwd=repository)
    finish(site, "gate", innocent)


@case
def a_folder_that_cannot_be_measured_hides_no_overrun(site):
    sh(site.work, "mkdir -m 0 closed")
    site.kill()
    site.start(prefix=["setpriv", "--bounding-set=-dac_override,-dac_read_search"])
    with above_the_floor(site):
        site.admit("run", "--disk", "4M", "--", *FILL, status=137)


@case
def neither_a_closed_folder_nor_a_missing_mount_proves_a_path_gone(site):
    site.kill()
    site.start(prefix=["setpriv", "--bounding-set=-dac_override,-dac_read_search"])
    sh(site.work, "mkdir -p above/build")
    id = int(site.admit("reserve", "--disk", "30M", "above/build").stdout)
    waiter = site.call("Admit", disk=30 * MIB, path=f"{site.work}/next", wait=False)["execution"]["id"]

    def looked_again():
        """A later path on another filesystem has come and gone."""
        (site.folder / "other").mkdir()
        other = site.call("Admit", disk=1, path=f"{site.folder}/other")["execution"]["id"]
        (site.folder / "other").rmdir()
        return site.reaches(other, "RELEASED")

    sh(site.work, "chmod 0 above")
    assert looked_again() and site.show(id)["state"] == "RESERVED"
    sh(site.folder, "mkdir aside; mount --move work aside; chmod 755 aside/above")
    eventually(lambda: "unknown" in blockers(site, waiter).get("workspace", ""))
    assert looked_again() and site.show(id)["state"] == "RESERVED"
    sh(site.folder, "mount --move aside work; rmdir work/above/build")
    site.reaches(id, "RELEASED")
    site.reaches(waiter, "RESERVED")


@case
def workspaces_on_a_missing_mount_are_kept_and_a_failed_discard_is_not_remembered(site):
    (repository := site.folder / "repository").mkdir()
    make_repository(repository)
    site.admit("run", "--worktree", "--", "touch", "notes", cwd=repository)
    scratch = site.call("Admit", memory=MIB, scratch=True)["execution"]
    sh(site.folder, "mkdir aside; mount --move work aside")
    site.call("Cancel", id=scratch["id"])
    assert "doubt" in site.admit("workspace", "discard", 1, status=125, cwd="/").stderr
    assert "doubt" in kept(gc(site)["workspaces"])[scratch["scratch"]]
    site.kill()
    sh(site.folder, "mount --move aside work")
    gc(site.start())
    (worktree,) = listed(site)
    assert Path(worktree["path"], "notes").exists() and not Path(scratch["scratch"]).exists()


@case
def a_scratch_folder_that_fills_the_ledgers_disk_is_still_removed(site):
    site.kill()
    site.env["XDG_STATE_HOME"], site.state = str(site.work), site.work / "admitd"
    site.start(workspaces={})
    site.admit("run", "--scratch", "--", "sh", "-c", 'cat /dev/zero > "$TMPDIR/all"; sync', status=None)
    settled(site)
    eventually(lambda: site.admit("run", "--", "true", status=None).returncode == 0)


@pytest.mark.parametrize("name", CASES)
def test_on_an_image(name):
    unshare = ["unshare", "--mount", "--propagation", "private"]
    if os.geteuid() != 0 or not os.path.exists("/dev/loop-control") or subprocess.run([*unshare, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs root, loop devices and namespaces")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        command = [*unshare, sys.executable, "-m", "integration.test_disk_images", name, folder]
        subprocess.run(command, check=True, timeout=200, cwd=Path(__file__).parents[1])


def main(name, folder):
    site = Site(folder)
    sh(folder, "truncate -s 64M image; mkfs.ext4 -q -b 4096 -N 2048 -m 0 image; mount -o loop image work")
    try:
        site.start(
            memory={"pool": "512M"},
            disk={"floor": FLOOR, "inode_floor": INODE_FLOOR},
            workspaces={"root": f"{site.work}/spaces"},
        )
        CASES[name](site)
    finally:
        site.close()
    assert "Traceback" not in site.complaints, site.complaints


if __name__ == "__main__":
    main(*sys.argv[1:])
