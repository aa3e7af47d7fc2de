import time

import pytest

from tests.disk.folders import then_wait
from tests.harness import eventually
from tests.restart.support import await_gone, ended, let_go, ran, running


@pytest.mark.parametrize("verb", ["submit", "run"])
def test_a_job_that_ends_while_no_daemon_runs_has_its_real_end(daemon, verb):
    if verb == "submit":
        running(daemon, "job")
    else:
        daemon.spawn("run", "--", *then_wait("echo job >>ran", "job"))
        eventually(lambda: ran(daemon))
    holders = daemon.show(1)["holders"]
    daemon.kill()
    earliest = time.time()
    let_go(daemon, "job")
    await_gone(holders[-1:])
    time.sleep(1)
    latest = time.time()
    assert earliest - 0.05 < ended(daemon.start(), 1)["ended"] < latest
