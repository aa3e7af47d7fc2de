"""Several hosts: a real scheduler and two workers on this machine, each with its own daemon."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from admitd import errors
from integration.cluster import Cluster, most_reserved
from tests.harness import MIB, TIMEOUT, eventually, is_alive

distributed = pytest.importorskip("distributed", reason="needs the extra admitd[dask]")

SLEEPER = "echo begun; echo $HOST_NUMBER $$ >>started; exec sleep 600"
GATED = "echo $HOST_NUMBER $$ >>started; until [ -e go ]; do sleep 0.05; done; echo $HOST_NUMBER"

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(scope="module")
def shared():
    with closing(Cluster("200M", "400M")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    """Host 1 has a pool of 200M, and host 2 of 400M."""
    yield shared
    eventually(shared.is_idle)
    for file in shared.home.work.iterdir():
        file.unlink()


@pytest.fixture
def hosts(cluster, monkeypatch):
    from admitd.dask import Hosts

    monkeypatch.chdir(cluster.home.work)
    with distributed.Client(cluster.address, set_as_default=False) as client:
        yield Hosts(client)


def started(cluster, count):
    """The host and pid of each job, once that many have started."""

    def look():
        file = cluster.home.work / "started"
        found = [tuple(map(int, line.split())) for line in file.read_text().splitlines()] if file.exists() else []
        return len(found) >= count and found

    return eventually(look)


def finish(batch, status=0):
    stdout, stderr = batch.communicate(timeout=TIMEOUT)
    assert batch.returncode == status and "Traceback" not in stderr, stderr
    return stdout, stderr


def requests(host):
    return host.status()["happenings"].get("queued", 0)


def test_both_pools_are_filled_whatever_the_threads_and_neither_is_exceeded(cluster):
    batch = cluster.batch("-m", "100M", "--name", "fill", lines=[GATED] * 30)
    assert sorted(host for host, _ in started(cluster, 6)) == [1, 1, 2, 2, 2, 2]
    (cluster.home.work / "go").touch()
    stdout, stderr = finish(batch)
    assert len(stdout.split()) == len(started(cluster, 30)) == 30
    assert re.fullmatch(r"admit: 30 jobs in \S+: 30 succeeded\n", stderr)
    peaks = [most_reserved(e for e in host.json("list", "--all") if e["name"] == "fill") for host in cluster.hosts]
    assert peaks == [200 * MIB, 400 * MIB]


def test_output_failures_and_the_limit_on_jobs_are_as_on_one_host(cluster):
    lines = ["mkdir lock; echo a; echo oops >&2; rmdir lock", "exit 3", "mkdir lock; pwd; rmdir lock"]
    stdout, stderr = finish(cluster.batch("-j", "1", lines=lines), status=1)
    assert stdout == f"a\n{cluster.home.work}\n"
    assert re.fullmatch(
        r"oops\nadmit: line 2 \(exit 3\): on tcp://\S+: exit code 3\n.*: 2 succeeded, 1 failed; see line 2\n", stderr
    )


@pytest.mark.parametrize("options", [{}, {"max_wait": 0}])
def test_work_leaves_a_full_host(cluster, hosts, options):
    with cluster.hosts[0].client().reserve(memory="200M", max_wait=TIMEOUT):
        futures = [hosts.submit("echo $HOST_NUMBER", shell=True, memory="20M", **options) for _ in range(12)]
        assert {future.result(TIMEOUT).stdout for future in futures} == {b"2\n"}


def test_with_every_host_full_tasks_keep_their_place_and_go_where_room_appears(cluster, hosts):
    small, large = cluster.hosts
    before = requests(small) + requests(large) + 2
    with (
        small.client().reserve(memory="200M", max_wait=TIMEOUT),
        large.client().reserve(memory="400M", max_wait=TIMEOUT) as blocker,
    ):
        futures = [hosts.submit("echo $HOST_NUMBER", shell=True, memory="100M") for _ in range(8)]
        eventually(lambda: requests(small) + requests(large) >= before + 8)
        time.sleep(2)  # long enough for ten of the shortest stays
        assert requests(small) + requests(large) == before + 8
        with pytest.raises(errors.NotAdmitted):
            hosts.submit(["true"], memory="100M", max_wait=0.3).result(TIMEOUT)
        blocker.clear()
        assert {future.result(TIMEOUT).stdout for future in futures} == {b"2\n"}


def test_a_job_that_fits_one_host_runs_there_and_one_that_fits_none_fails_with_the_figures(cluster):
    assert finish(cluster.batch("-m", "300M", lines=["echo $HOST_NUMBER"] * 6))[0] == "2\n" * 6
    (said,) = finish(cluster.batch("-m", "500M", lines=["true"] * 6), status=125)[1].splitlines()
    assert all(figure in said for figure in ("500M of memory can never fit", "pool is 200M", "pool is 400M"))


def test_jobs_go_to_the_host_that_has_their_resource_and_take_turns_at_it(cluster):
    host = cluster.hosts[0]
    host.configure(memory={"pool": "200M"}, resources={"gpu": {"items": ["seven"], "variable": "GPU"}})
    host.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: host.status()["resources"])
    line = 'mkdir "$GPU" && sleep 0.05 && rmdir "$GPU" && echo "$HOST_NUMBER $GPU"'
    assert finish(cluster.batch("--take", "gpu", lines=[line] * 4))[0] == "1 seven\n" * 4
    assert "no resource 'tpu'; it has gpu" in finish(cluster.batch("--take", "tpu", lines=["true"]), 125)[1]


def test_the_python_helper(cluster, hosts):
    result = hosts.submit(["sh", "-c", 'printf "$X\\377"; pwd >&2; exit 7'], env={"X": "x"}, cwd="/").result(TIMEOUT)
    assert (result.outcome, result.exit_status, result.stdout, result.stderr) == ("failed", 7, b"x\xff", b"/\n")
    assert result.worker in hosts.workers() and result.execution.exit_code == 7
    assert hosts.submit(["no-such-program"]).result(TIMEOUT).exit_status == 127
    assert hosts.submit(["sleep", "600"], timeout=0.1).result(TIMEOUT).outcome == "deadline-exceeded"
    with pytest.raises(errors.NeverFits, match="has no folder /no/such"):
        hosts.submit(["true"], cwd="/no/such").result(TIMEOUT)
    with pytest.raises(errors.Blocked, match=r"^on tcp://\S+: execution \d+ did not start"):
        hosts.submit(["true"], needs="gpu").result(TIMEOUT)
    with pytest.raises(errors.InvalidRequest, match="one host only"):
        hosts.submit(["true"], after=1)
    flood = hosts.submit("head -c 65M /dev/zero", shell=True).result(TIMEOUT)
    assert len(flood.stdout) == 64 * MIB and "the first 1M of its stdout" in flood.notes[0]


def test_many_futures_wait_at_the_scheduler_and_cancelling_stops_them(cluster, hosts):
    futures = [hosts.submit(SLEEPER, shell=True, memory="100M") for _ in range(300)]
    pids = [pid for _, pid in started(cluster, 6)]
    eventually(lambda: [host.status()["counts"]["waiting"] for host in cluster.hosts] == [64, 64])
    hosts.client.cancel(futures)
    eventually(cluster.is_idle)
    assert not any(map(is_alive, pids)) and len(started(cluster, 6)) == 6


def test_a_stop_that_overtakes_its_task_still_keeps_it_from_starting(cluster, hosts, monkeypatch):
    from admitd.dask import hosts as module
    from admitd.dask.task import PREFIX

    before = sum(map(requests, cluster.hosts))
    hosts.client.sync(hosts.client.scheduler.admitd_stop, keys=[f"{PREFIX}overtaken"], client=hosts.client.id)
    monkeypatch.setattr(module.request, "token", lambda: "overtaken")
    future = hosts.submit(["touch", "ran"])
    eventually(lambda: future.done() or sum(map(requests, cluster.hosts)) >= before + 2)  # so its start was refused
    assert not future.done() and not (cluster.home.work / "ran").exists()
    future.cancel()


def test_the_scheduler_forgets_the_stop_of_a_task_that_never_came(cluster, hosts):
    from admitd.dask import Hosts

    def remembers():
        return hosts.client.run_on_scheduler(
            lambda dask_scheduler: "never-sent" in repr(vars(dask_scheduler.plugins["admitd"]))
        )

    with distributed.Client(cluster.address, set_as_default=False) as other:
        Hosts(other).stop([distributed.Future("never-sent", other)])
        assert remembers()
    eventually(lambda: not remembers())


def test_a_key_is_found_on_whichever_host_has_it(cluster):
    lines = ["echo $HOST_NUMBER $$ >>started"] * 8
    with cluster.hosts[0].client().reserve(memory="200M", max_wait=TIMEOUT):
        finish(cluster.batch("-m", "20M", "--key", "once", lines=lines))
    assert "8 not run again" in finish(cluster.batch("-m", "20M", "--key", "once", lines=lines))[1]
    assert len(started(cluster, 8)) == 8


def test_a_new_key_that_comes_twice_at_once_runs_once(cluster, hosts):
    keys = [f"twice-{number // 2}" for number in range(24)]
    futures = [hosts.submit(f"echo {key} >>ran", shell=True, key=key, memory="20M") for key in keys]
    assert {future.result(TIMEOUT).outcome for future in futures} == {"succeeded"}
    assert sorted((cluster.home.work / "ran").read_text().split()) == sorted(set(keys))


def test_output_that_is_cut_is_no_success(hosts):
    result = hosts.submit(["head", "-c", "65M", "/dev/zero"], memory="20M").result(TIMEOUT)
    assert (result.outcome, result.exit_status, len(result.stdout)) == ("failed", 125, 64 * MIB)
    assert "left out" in result.notes[0]


def test_ctrl_c_returns_when_the_remote_jobs_are_gone(cluster):
    batch = cluster.batch("-m", "100M", lines=[SLEEPER] * 200)
    pids = [pid for _, pid in started(cluster, 6)]
    os.killpg(batch.pid, signal.SIGINT)
    stdout, stderr = finish(batch, status=-signal.SIGINT)
    assert not any(map(is_alive, pids)) and len(started(cluster, 6)) == 6
    assert stdout == "begun\n" * 6 and "interrupted after 6 of 200 jobs" in stderr


def test_a_killed_batch_takes_the_remote_jobs_with_it(cluster):
    batch = cluster.batch("-m", "100M", lines=[SLEEPER] * 10)
    pids = [pid for _, pid in started(cluster, 6)]
    batch.kill()
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize(("number", "retry"), [(signal.SIGKILL, 0), (signal.SIGKILL, 1), (signal.SIGTERM, 0)])
def test_a_lost_worker_leaves_nothing_and_its_commands_run_again_only_if_asked(cluster, number, retry):
    small = cluster.hosts[0]
    batch = cluster.batch("-m", "100M", "--retry", retry, lines=[GATED] * 10)
    lost = [pid for host, pid in started(cluster, 6) if host == 1]
    try:
        cluster.workers[small].send_signal(number)
        cluster.workers[small].wait(TIMEOUT)
        eventually(lambda: not small.json("list"))
        assert not any(map(is_alive, lost))
        (cluster.home.work / "go").touch()
        stderr = finish(batch, status=0 if retry else 1)[1]
        assert ("10 succeeded" if retry else "8 succeeded, 2 unknown") in stderr
        assert len(started(cluster, 10)) == (12 if retry else 10)
    finally:
        cluster.add_workers(small)


def test_a_host_whose_daemon_is_down_is_passed_over():
    with closing(Cluster("200M", "200M")) as cluster:
        cluster.hosts[0].kill()
        assert finish(cluster.batch(lines=["echo $HOST_NUMBER"] * 6))[0] == "2\n" * 6


def test_what_waits_on_a_host_that_shuts_down_goes_to_another():
    with closing(Cluster("200M", "200M")) as cluster:
        batch = cluster.batch("-m", "100M", lines=[GATED] * 20)
        started(cluster, 4)
        eventually(lambda: cluster.hosts[0].status()["counts"]["waiting"])
        cluster.hosts[0].spawn("shutdown")
        eventually(lambda: cluster.hosts[0].status()["draining"])
        (cluster.home.work / "go").touch()
        assert "20 succeeded" in finish(batch)[1]


def test_a_batch_waits_for_workers_and_ends_with_its_scheduler():
    with closing(Cluster("200M")) as cluster:
        (host,) = cluster.hosts
        cluster.workers[host].kill()
        for limit in ("--max-wait", "--deadline"):
            assert "no worker had joined" in finish(cluster.batch(limit, "3s", lines=[SLEEPER]), status=1)[1]
        batch = cluster.batch(lines=[SLEEPER])
        assert "has no workers" in batch.stderr.readline()
        cluster.add_workers(host)
        ((_, pid),) = started(cluster, 1)
        cluster.scheduler.kill()
        assert "went away" in finish(batch, status=125)[1]
        eventually(lambda: not is_alive(pid))


def test_an_address_where_nothing_listens(cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", "nonsense://127.0.0.1"):
            done = cluster.home.admit("batch", "--scheduler", address, "-", input="true", status=125)
            assert done.stderr.startswith(f"admit: no Dask scheduler answers at {address}")


def example(language, containing):
    page = (Path(__file__).parents[1] / "docs" / "several-hosts.md").read_text()
    (block,) = [block for block in re.findall(rf"(?s)```{language}\n(.*?)```", page) if containing in block]
    return block


def test_the_manuals_python_example(cluster):
    code = example("python", "Hosts").replace("tcp://10.0.0.1:8786", cluster.address)
    process = cluster.home.popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
    assert process.communicate(timeout=TIMEOUT)[0] == "succeeded 0 b'one\\n'\nsucceeded 0 b'two\\n'\n"


def test_the_manuals_tls_settings_let_in_only_the_authoritys_own(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for folder in (ours, theirs):
        folder.mkdir()
        subprocess.run(["sh", "-ec", example("sh", "openssl")], cwd=folder, check=True, timeout=TIMEOUT)
        (folder / "tls.yaml").write_text(example("yaml", "tls").replace("/etc/dask/tls", str(folder)))
    shutil.copy(ours / "ca.pem", theirs)  # so that it is the scheduler that refuses
    with closing(Cluster("200M", "400M", variables={"DASK_CONFIG": str(ours)}, protocol="tls")) as cluster:
        assert cluster.address.startswith("tls://")
        assert finish(cluster.batch("-m", "300M", lines=["echo $HOST_NUMBER"] * 2))[0] == "2\n2\n"
        cluster.home.env["DASK_CONFIG"] = str(theirs)
        assert "no Dask scheduler answers" in finish(cluster.batch(lines=["touch ran"]), status=125)[1]
        assert not (cluster.home.work / "ran").exists()


def test_what_a_task_leaves_running_lives_on_unless_it_may_not(cluster, hosts):
    line = "sleep 600 >/dev/null 2>&1 & echo $!; (sleep 0.5; echo late >&2) &"
    kept, cleaned = (hosts.submit(line, shell=True, keep_background=each).result(TIMEOUT) for each in (None, False))
    assert (kept.outcome, kept.stderr, cleaned.outcome) == ("succeeded", b"late\n", "succeeded")
    assert is_alive(int(kept.stdout)) and not is_alive(int(cleaned.stdout))
    os.kill(int(kept.stdout), signal.SIGKILL)


def test_a_lock_is_refused_because_it_would_not_hold_between_hosts(cluster, hosts):
    assert "--lock" in finish(cluster.batch("--lock", "a", lines=["touch ran"]), 125)[1]
    with pytest.raises(errors.InvalidRequest, match="--lock"):
        hosts.submit(["touch", "ran"], lock="a")
    assert not (cluster.home.work / "ran").exists()
