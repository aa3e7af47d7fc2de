"""Disk budgets on whatever filesystem the tests run on. Those that fill one are in integration/."""

import os
import shutil

import pytest

from tests.disk.folders import sh, then_wait
from tests.harness import MIB, eventually


def credit(site, id):
    return round(site.show(id)["disk_credit"] / MIB)


def test_what_can_never_fit_is_refused_at_once(daemon):
    assert "can never fit" in daemon.admit("run", "--disk", "100%", "--", "true", status=125).stderr
    assert "can never fit" in daemon.admit("plan", "--disk", "100%", status=125).stdout
    assert daemon.json("list", "--all") == []


def test_a_scratch_folder_inside_the_jobs_folder_counts_once_and_is_its_own(site):
    site.start(workspaces={"root": f"{site.work}/spaces"})
    for size in 2, 3:
        command = then_wait(f'head -c {size}M /dev/urandom > "$TMPDIR/a"', "never")
        id = site.submit("--disk", "10M", "--scratch", "--", *command)
        eventually(lambda id=id, size=size: credit(site, id) == size)


def test_a_wait_that_no_job_of_ours_can_end_is_given_up(site):
    site.start(disk={"floor": 0}, queue={"idle_wait": "0.2s"})
    assert "can spare" in site.admit("run", "--disk", "100%", "--", "true", status=75).stderr


def test_only_private_growth_is_credited(daemon):
    sh(daemon.folder, "head -c 3M /dev/urandom | tee work/before > outside")
    script = 'ln -s .. up; ln ../outside hard; truncate -s 1G sparse; head -c 2M /dev/urandom | tee a > "$TMPDIR/b"'
    id = daemon.submit("--disk", "10M", "--scratch", "--", *then_wait(script, "never"))
    eventually(lambda: credit(daemon, id) == 4)
    daemon.restart()
    (daemon.work / "a").unlink()
    eventually(lambda: credit(daemon, id) == 2)


def test_space_for_a_path_is_held_until_the_path_has_come_and_gone(site):
    site.start(queue={"lapse": "0.1s"})
    folder, file = (int(site.admit("reserve", "--disk", "10M", name).stdout) for name in ("build", "image"))
    sh(site.work, "head -c 1M /dev/urandom > image")
    eventually(lambda: credit(site, file) == 1)
    site.restart()
    (site.work / "image").unlink()
    assert site.reaches(file, "RELEASED")["notes"] == ["its path is gone"]
    assert site.show(folder)["state"] == "RESERVED"
    sh(site.work, "mkdir build; head -c 2M /dev/urandom > build/a")
    eventually(lambda: credit(site, folder) == 2)
    shutil.rmtree(site.work / "build")
    site.reaches(folder, "RELEASED")


def test_space_for_a_path_is_told_from_a_reservation_with_a_disk_budget(daemon):
    daemon.admit("reserve", "--disk", "1M", "build")
    daemon.admit("reserve", "--disk", "1M", "-m", "8M")
    _, path, process = daemon.admit("list").stdout.splitlines()
    assert path.endswith(f"(disk space for {daemon.work}/build)") and "~" not in path
    assert process.endswith("(reservation)")
    assert "  memory " not in daemon.admit("show", 1).stdout


def test_clearing_a_path_leaves_it(daemon):
    id = daemon.admit("reserve", "--inodes", 10, ".").stdout.strip()
    assert daemon.json("clear", id)["state"] == "RELEASED"
    assert daemon.work.exists()


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a tmpfs")
def test_space_on_tmpfs_counts_as_memory(daemon):
    job = daemon.call("Admit", memory=8 * MIB, disk=2 * MIB, cwd="/dev/shm")["execution"]
    path = daemon.call("Admit", disk=2 * MIB, path="/dev/shm/not-made")["execution"]
    assert (job["memory_reserved"], path["memory_reserved"]) == (10 * MIB, 2 * MIB)
