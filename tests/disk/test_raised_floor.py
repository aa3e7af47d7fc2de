"""A request that waits for disk space is refused once it can never fit."""

import os
import signal

import pytest

from tests.disk.folders import blockers
from tests.harness import MIB


@pytest.mark.parametrize("how", ["reload", "restart"])
@pytest.mark.parametrize(("option", "floor"), [("--disk", "floor"), ("--inodes", "inode_floor")])
def test_a_detached_waiter_is_refused_when_the_floor_leaves_it_no_room(site, how, option, floor):
    space = os.statvfs(site.work)
    total, amount = (space.f_blocks * space.f_frsize, 4 * MIB) if option == "--disk" else (space.f_files, 40)
    if not total:
        pytest.skip("this filesystem counts no inodes")
    site.start(disk={floor: total - 2 * amount})
    doomed, possible = (site.submit(option, size, "--", "true") for size in (2 * amount, amount))
    assert option[2:] in blockers(site, doomed)
    site.configure(disk={floor: total - amount})
    if how == "reload":
        site.daemon.send_signal(signal.SIGHUP)
    else:
        site.restart()
    assert "can never fit" in site.admit("wait", doomed, status=125).stderr
    assert site.show(possible)["state"] == "WAITING"
