"""A wall clock that is wrong, or is corrected, expires nothing early."""

import sqlite3
import sys
import time
from contextlib import closing

import pytest

from tests.disk.folders import gc, listed, then_wait
from tests.harness import TIMEOUT, eventually
from tests.restart.support import ran

HOUR, DAY = 3600, 86400
SHIFTED = """
import sys, time
from admitd.daemon import main
wall, kernel, (wall_shift, uptime_shift) = time.time, time.clock_gettime, map(float, sys.argv[1:3])
time.time = lambda: wall() + wall_shift
time.clock_gettime = lambda clock: kernel(clock) + (uptime_shift if clock == time.CLOCK_BOOTTIME else 0)
del sys.argv[1:]
sys.exit(main.main())
"""
ONCE = "run", "--key", "once", "--", "sh", "-c", "echo once >>ran"


def start(site, *, wall=0, uptime=0, reboot=False):
    """Start the next daemon, whose two clocks are ahead by so many seconds."""
    if site.daemon:
        site.daemon.terminate()
        site.daemon.wait(TIMEOUT)
    if reboot:
        with closing(sqlite3.connect(site.state / "ledger.db")) as ledger, ledger:
            ledger.execute("UPDATE meta SET value = 'earlier' || value WHERE name = 'clock'")
    site.start([sys.executable, "-P", "-c", SHIFTED, wall, uptime])


@pytest.mark.parametrize("errors", [(-60, 0), (0, 60), (0, 60, 0), (60, -60, 0), (0, -60, 0)], ids=str)
def test_a_key_outlasts_boots_whose_clocks_are_days_out(site, errors):
    for boot, days in enumerate(errors):
        start(site, wall=days * DAY, reboot=boot > 0)
        site.admit("run", "--", "true")
        site.admit(*ONCE)
        site.admit("run", "--", "true")  # the newest execution is always kept
        assert gc(site)["history"]["removed"] == 0
        site.admit(*ONCE)
    assert ran(site) == ["once"]


def test_the_workspace_of_a_resumable_job_outlasts_a_corrected_clock(site):
    start(site, wall=-DAY - HOUR)
    id = site.submit("--scratch", "--key", "k", "--", *then_wait("echo k >>ran", "never"))
    eventually(lambda: ran(site))
    site.admit("stop", id)
    start(site, reboot=True)
    gc(site)
    assert [each["kept"] for each in listed(site)] == [[f"execution {id} can still be resumed"]]


def test_a_key_still_expires_after_30_days_that_the_host_was_up(site):
    start(site, wall=-60 * DAY)
    site.admit(*ONCE)
    site.admit("run", "--", "true")
    start(site, wall=-40 * DAY, uptime=20 * DAY)
    gc(site)
    start(site, reboot=True)
    for days, runs in (5, 1), (11, 2):
        start(site, wall=days * DAY, uptime=days * DAY)
        gc(site)
        site.admit(*ONCE)
        assert len(ran(site)) == runs


def test_an_idle_daemon_that_starts_again_takes_up_the_corrected_clock(site):
    start(site, wall=-60 * DAY)
    site.admit(*ONCE)
    start(site)
    site.admit("run", "--", "true")
    assert site.show(2)["created"] == pytest.approx(time.time(), abs=HOUR)
    assert gc(site)["history"]["removed"] == 0
