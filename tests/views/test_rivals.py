"""What `doctor` advises about another daemon must cost no running work."""

import os

from admitd.cli import daemons
from admitd.cli.checks import access, state
from tests.harness import TIMEOUT, eventually, until_exists
from tests.views.samples import status


def test_the_advice_to_end_a_daemon_with_its_own_folders_waits_for_its_work(new_site):
    ours, other = new_site().start(), new_site().start()
    job = other.spawn("run", "-m", "50M", "--", *until_exists("go"))
    other.reaches(1, "ALLOCATED")
    rival = daemons.Running(other.daemon.pid, os.geteuid(), system=False)
    (found,) = access.competitors("absent", ours.status(), [rival])
    assert "kill" not in found.fix
    advice = ours.popen(["sh", "-c", found.fix])
    eventually(lambda: other.status()["draining"])
    (other.work / "go").touch()
    assert [each.wait(TIMEOUT) for each in (job, advice, other.daemon)] == [0, 0, 0]
    assert not ours.status()["draining"]


def test_a_daemon_of_another_version_is_not_to_be_killed_either():
    (found, *_) = state.daemon(status(version="0.0.1", uid=os.geteuid(), system=False))
    assert found.fix.startswith("admit shutdown")
