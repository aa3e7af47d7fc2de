"""A keyed command runs once in a cluster, whichever hosts are there when it is repeated."""

import os
from contextlib import closing

import pytest

from integration.cluster import Cluster
from integration.test_dask import GATED, distributed, finish, started
from tests.batch.test_keyed_lines import is_all_confirmed
from tests.batch.test_output_trouble import MEGABYTE
from tests.harness import TIMEOUT, eventually

pytestmark = pytest.mark.timeout(180)

LINES = ["echo $HOST_NUMBER $$ >>started"] * 3
KEYED = "-m", "300M", "--key", "once"  # which fits only the second host


@pytest.fixture
def cluster():
    with closing(Cluster("200M", "400M")) as cluster:
        yield cluster


def kill(process):
    process.kill()
    process.wait(TIMEOUT)


def lose_worker(cluster, host):
    kill(cluster.workers[host])


@pytest.mark.parametrize("lost", ["worker", "daemon", "worker and scheduler"])
def test_a_repeat_does_not_run_while_the_first_host_is_away(cluster, lost):
    home = cluster.hosts[1]
    finish(cluster.batch(*KEYED, lines=LINES))
    if lost == "daemon":
        home.kill()
    else:
        lose_worker(cluster, home)
    if "scheduler" in lost:
        cluster.replace_scheduler(cluster.hosts[0])
    batch = cluster.batch("-m", "20M", "--key", "once", "--retry", "1", lines=[*LINES, "echo new"])
    stdout, stderr = batch.communicate(timeout=3 * TIMEOUT)
    assert len(started(cluster, 3)) == 3
    assert (batch.returncode, stdout) == (1, "new\n") and "3 unknown" in stderr
    assert stderr.count("so it was not run again") == 3
    if lost == "daemon":
        home.start()
    else:
        cluster.add_workers(home)
    assert "3 succeeded (3 not run again" in finish(cluster.batch("-m", "20M", "--key", "once", lines=LINES))[1]
    assert len(started(cluster, 3)) == 3


def test_a_retry_after_a_lost_worker_takes_the_key_along(cluster):
    first, second = cluster.hosts
    options = "-m", "20M", "--key", "once", "--retry", "1"
    batch = cluster.batch(*options, lines=[GATED])
    ((number, _),) = started(cluster, 1)
    lose_worker(cluster, lost := first if number == 1 else second)
    started(cluster, 2)
    eventually(lambda: not lost.json("list"))
    (cluster.home.work / "go").touch()
    finish(batch)
    cluster.add_workers(lost)
    assert "1 succeeded (1 not run again" in finish(cluster.batch(*options, lines=[GATED]))[1]


def test_a_key_that_the_scheduler_cannot_record_is_refused(cluster):
    (cluster.home.folder / "state").write_text("not a folder")
    assert "XDG_STATE_HOME" in finish(cluster.batch(*KEYED, lines=LINES), status=125)[1]
    assert not (cluster.home.work / "started").exists()
    finish(cluster.batch(lines=LINES))


def test_a_line_that_has_moved_is_not_run_again(cluster):
    lines = [f"{line} # {number}" for number, line in enumerate(LINES)]
    finish(cluster.batch(*KEYED, lines=lines))
    assert "3 succeeded (3 not run again" in finish(cluster.batch(*KEYED, lines=["#"] * 5 + lines))[1]


def test_output_that_was_cut_or_never_written_is_no_success_under_its_key(cluster):
    lines = ["head -c 65M /dev/zero"]
    with open("/dev/null", "w") as null, open("/dev/full", "w") as full:
        for key, line, sink, status in ("cut", lines[0], null, 1), ("unwritten", "echo result", full, 125):
            command = "batch", "--scheduler", cluster.address, "--key", key, "-"
            cluster.home.admit(*command, input=line, stdout=sink, status=status)
            assert "its output was" in cluster.home.admit(*command, input=line, status=1).stderr


def ended_with_output_on_its_way(cluster, line):
    """A batch whose only line has succeeded on the second host, and whose reader takes nothing."""
    batch = cluster.batch(*KEYED, lines=[line])
    started(cluster, 1)
    eventually(lambda: cluster.hosts[1].show(1)["outcome"] == "succeeded")
    return batch


@pytest.mark.parametrize("lost", ["batch", "batch and daemon", "worker", "scheduler"])
def test_output_that_was_on_its_way_is_no_success_under_its_key(cluster, lost):
    home, line = cluster.hosts[1], f"{LINES[0]}; {MEGABYTE}"
    batch = ended_with_output_on_its_way(cluster, line)
    assert os.read(batch.stdout.fileno(), 1)
    if lost == "worker":
        lose_worker(cluster, home)
        cluster.add_workers(home)
    elif lost == "scheduler":
        cluster.replace_scheduler(home)
    elif "daemon" in lost:
        home.kill()
    kill(batch)
    if "daemon" in lost:
        home.start()
    if "batch" in lost:
        eventually(lambda: home.show(1)["outcome"] == "failed")
    assert "its output was lost" in finish(cluster.batch(*KEYED, lines=[line]), status=1)[1]
    assert len(started(cluster, 1)) == 1
    assert len(home.admit("resume", 1).stdout) == 1_000_000


def test_nor_is_output_that_a_leftover_process_had_yet_to_write(cluster):
    line = f"{LINES[0]}; ({GATED}) &"
    kill(ended_with_output_on_its_way(cluster, line))
    eventually(lambda: cluster.hosts[1].show(1)["outcome"] == "failed")
    assert "its output was lost" in finish(cluster.batch(*KEYED, lines=[line]), status=1)[1]


def test_a_killed_batch_loses_no_line_that_it_had_printed_or_that_was_silent(cluster):
    home, lines = cluster.hosts[1], ["echo one", "true", "sleep 0.1 &"]
    batch = cluster.batch(*KEYED, "-j1", lines=[*lines, GATED])
    started(cluster, 1)
    eventually(lambda: is_all_confirmed(home))
    kill(batch)
    eventually(cluster.is_idle)
    assert "3 succeeded (3 not run again" in finish(cluster.batch(*KEYED, lines=lines))[1]


def test_output_that_was_delivered_stays_a_success_when_its_worker_has_gone(cluster, monkeypatch):
    from admitd.dask import Hosts

    home, lines = cluster.hosts[1], [f"echo {number}" for number in range(20)]
    assert len(finish(cluster.batch(*KEYED, lines=lines))[0].split()) == 20
    monkeypatch.chdir(cluster.home.work)

    def from_python():
        with distributed.Client(cluster.address, set_as_default=False) as client:
            return Hosts(client).submit(["echo", "result"], memory="300M", key="python").result(TIMEOUT)

    assert from_python().stdout == b"result\n"
    lose_worker(cluster, home)
    cluster.add_workers(home)
    assert "20 succeeded (20 not run again" in finish(cluster.batch(*KEYED, lines=lines))[1]
    again = from_python()
    assert (again.outcome, again.joined) == ("succeeded", True)
