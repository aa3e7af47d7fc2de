import asyncio
import os
import select
import signal
import subprocess
import sys
import time

import psutil
import pytest

from admitd.workspace import operations as ops
from admitd.workspace import process
from admitd.workspace.pool import Credentials, Workers
from admitd.workspace.results import Location, Presence, Problem, Worktree

ME = Credentials(os.geteuid(), os.getegid(), tuple(os.getgroups()))


def run(scenario, **options):
    async def main():
        async with asyncio.timeout(60), Workers(**options) as workers:
            return await scenario(workers)

    return asyncio.run(main())


def worker_processes():
    alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "admitd.workspace.worker" in child.cmdline()]


def stand_in(monkeypatch, script):
    monkeypatch.setattr(process, "_COMMAND", (sys.executable, "-S", "-c", f"import os, time; {script}"))


def test_many_worktrees_of_one_repository_at_once(tmp_path):
    script = "git init -q; touch file; git add file; git -c user.name=T -c user.email=t@example.org commit -qm first"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, timeout=30)

    async def life(workers, path):
        revision = await workers.call(ME, ops.ResolveCommit(bytes(tmp_path)))
        estimate = await workers.call(ME, ops.EstimateWorktree(revision.repository, revision.commit))
        folder = await workers.call(ME, ops.CreateFolder(path))
        worktree = Worktree(folder, revision.repository, revision.commit)
        assert await workers.call(ME, ops.CreateWorktree(worktree)) == worktree
        assert (await workers.call(ME, ops.ListFolder(path))).names == (b".git", b"file")
        assert (await workers.call(ME, ops.Measure(path))).bytes <= estimate.bytes
        assert (await workers.call(ME, ops.InspectWorktree(worktree))).work == ()
        assert (await workers.call(ME, ops.RemoveWorktree(worktree))).gone
        assert (await workers.call(ME, ops.ProveGone(path, folder.device, folder.mount))).presence is Presence.GONE

    run(lambda workers: asyncio.gather(*(life(workers, bytes(tmp_path) + b"/\xff/job-%d" % n) for n in range(12))))
    assert os.listdir(tmp_path / ".git/worktrees") == []


def test_failures_are_typed_and_the_worker_goes_on(tmp_path):
    async def scenario(workers):
        seen = set()
        for operation, problem in [
            (ops.ListFolder(bytes(tmp_path) + b"/\xff"), Problem.MISSING),
            (ops.Identify(b"relative"), Problem.INVALID),
            (ops.Identify(bytes(tmp_path) + b"/\0"), Problem.INVALID),
            (ops.Identify(bytes(tmp_path) + b"/" + b"x" * 5000), Problem.INVALID),
            (ops.ResolveCommit(bytes(tmp_path), "\udcff"), Problem.INVALID),
            (ops.ResolveCommit(bytes(tmp_path / "absent")), Problem.GIT),
        ]:
            assert (await workers.call(ME, operation)).problem is problem
            seen.update(worker_processes())
        assert len(seen) == 1

    run(scenario)


def test_an_idle_worker_ends_and_a_dead_one_is_replaced(tmp_path):
    async def ended(worker):
        while worker.is_running():
            await asyncio.sleep(0.01)

    async def scenario(workers):
        await workers.call(ME, ops.Identify(bytes(tmp_path)))
        (first,) = worker_processes()
        first.kill()
        await ended(first)
        assert isinstance(await workers.call(ME, ops.Identify(bytes(tmp_path))), Location)
        await ended(*worker_processes())

    run(scenario, linger=0.3)


def test_scans_run_at_low_priority_in_bounded_numbers_and_hold_up_nothing_else(tmp_path):
    scan = ops.Measure(bytes(tmp_path))

    async def scenario(workers):
        await asyncio.gather(workers.call(ME, scan), workers.call(ME, scan))
        scanners = worker_processes()
        for scanner in scanners:
            assert scanner.nice() >= 5
            assert tuple(scanner.ionice()) == (psutil.IOPRIO_CLASS_BE, 7)
            scanner.suspend()
        stuck = [asyncio.create_task(workers.call(ME, scan)) for _ in range(4)]
        assert isinstance(await workers.call(ME, ops.Identify(bytes(tmp_path))), Location)
        assert (await workers.call(ME, scan)).problem is Problem.BUSY
        assert len(worker_processes()) == len(scanners) + 1 == 3
        await workers.close()
        assert {failure.problem for failure in await asyncio.gather(*stuck)} == {Problem.WORKER}
        assert worker_processes() == []

    run(scenario, max_calls=4)


@pytest.mark.parametrize(
    "script",
    [
        "os._exit(1)",
        r"os.write(0, b'\xff\xff\xff\xff'); time.sleep(30)",
        r"os.write(0, b'\0\0\0\3abc'); time.sleep(30)",
        r"os.write(0, b'\0\0\0\x1b\x83\xa4type\xa5Usage\xa5bytes\xff\xa6inodes\1'); time.sleep(30)",
    ],
    ids=["none", "too long", "garbage", "negative"],
)
def test_a_bad_reply_is_a_failure(tmp_path, monkeypatch, script):
    stand_in(monkeypatch, script)
    assert run(lambda workers: workers.call(ME, ops.Measure(bytes(tmp_path)), timeout=10)).problem is Problem.WORKER


def test_a_worker_that_cannot_start_leaks_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_COMMAND", (str(tmp_path / "absent"),))
    before = len(os.listdir("/proc/self/fd"))
    assert run(lambda workers: workers.call(ME, ops.Identify(bytes(tmp_path)))).problem is Problem.WORKER
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_timeout_ends_the_worker(tmp_path, monkeypatch):
    stand_in(monkeypatch, "time.sleep(30)")

    async def scenario(workers):
        before = set(psutil.Process().children())
        assert (await workers.call(ME, ops.Identify(bytes(tmp_path)), timeout=0.1)).problem is Problem.TIMEOUT
        assert set(psutil.Process().children()) <= before

    run(scenario)


DAEMON = """
import asyncio, os, signal, sys
from admitd.workspace import operations as ops, pool, results

async def main(home):
    me = pool.Credentials(os.geteuid(), os.getegid(), tuple(os.getgroups()))
    async with pool.Workers() as workers:
        revision = await workers.call(me, ops.ResolveCommit(home))
        worktree = results.Worktree(
            await workers.call(me, ops.CreateFolder(home + b"/job")), revision.repository, revision.commit
        )
        call = asyncio.create_task(workers.call(me, ops.CreateWorktree(worktree)))
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, call.cancel)
        await asyncio.wait([call])
        await asyncio.sleep(30)

asyncio.run(main(os.fsencode(sys.argv[1])))
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGUSR1], ids=["daemon killed", "call cancelled"])
def test_all_that_git_started_ends_with_the_call(tmp_path, ending):
    script = f"""git init -q; touch file; git add file; git -c user.name=T -c user.email=t@example.org commit -qm first
        echo '* filter=slow' > .git/info/attributes
        git config filter.slow.smudge 'sleep 30 & : >{tmp_path}/busy; wait'"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, timeout=30)
    with subprocess.Popen([sys.executable, "-c", DAEMON, tmp_path]) as daemon:
        try:
            deadline = time.monotonic() + 30
            while not (tmp_path / "busy").exists():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            family = psutil.Process(daemon.pid).children(recursive=True)
            assert "git" in [member.name() for member in family]
            pidfds = [os.pidfd_open(member.pid) for member in family]
            daemon.send_signal(ending)
            for pidfd in pidfds:
                assert select.select([pidfd], [], [], 10)[0]
                os.close(pidfd)
        finally:
            daemon.kill()
