"""The tests of tests/ that drive a daemon, run again with a real manager as its backend."""

import pytest

from integration.hosts import Container
from integration.hosts.project import GUEST_CHECKOUT

WITHOUT_A_BACKEND = ("core", "workspace", "manual", "packaging", "simulation", "views", "wire")
SELECTIONS = {
    "trixie": ["tests", *(f"--ignore=tests/{folder}" for folder in WITHOUT_A_BACKEND)],
    "bookworm": [
        "tests/test_quick_start.py",
        "tests/run/test_inheritance.py",
        "tests/run/test_endings.py",
        "tests/run/test_reservations.py",
        "tests/restart/test_detached.py",
    ],
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("suite", SELECTIONS)
def test_the_suite_passes_on_systemd(boot, suite):
    host = boot(Container(suite))
    # /tmp and /var/tmp are in memory here, and would count as a job's memory instead of its disk.
    host.run("mkdir -m 1777 /srv/tmp && mount --bind /srv/tmp /var/tmp")
    command = ["env", f"--chdir={GUEST_CHECKOUT}", "pytest", "-n", "2", "-q", "--tb=short", "-p", "no:cacheprovider"]
    environment = {"ADMIT_TEST_BACKEND": "systemd", "TMPDIR": "/var/tmp"}
    result = host.run([*command, *SELECTIONS[suite]], env=environment, timeout=1500, check=False)
    assert result.returncode == 0, result.stdout[-30_000:] + result.stderr[-2000:]
