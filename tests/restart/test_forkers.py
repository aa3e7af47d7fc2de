"""The process that detached keepers are forked from, where there is no service manager."""

import asyncio
import os
import signal

import psutil
import pytest

from admitd.core.job.model import Owner
from admitd.launch.process import Forker
from tests.harness import BACKEND, TIMEOUT, eventually, is_alive
from tests.restart.support import await_gone, ended, let_go, running, submit

pytestmark = pytest.mark.skipif(BACKEND != "process", reason="the manager starts each keeper")


def forker_of(job):
    return psutil.Process(job["holders"][0]).parent()


def test_it_goes_after_the_last_job_and_leaves_nothing_open(daemon):
    def besides_files():
        return process.num_fds() - len(process.open_files())

    client, process = daemon.client(), psutil.Process(daemon.daemon.pid)
    client.status()
    before = besides_files()
    ids = [client.submit(["true"], memory="32M").id for _ in range(20)]
    assert {client.wait(id).outcome for id in ids} == {"succeeded"}
    eventually(lambda: not process.children())
    eventually(lambda: besides_files() <= before)
    assert not [file for file in process.open_files() if "/jobs/" in file.path]


def test_its_death_harms_no_running_or_later_job(daemon):
    first = running(daemon, "first", "exit 3", memory="1G")
    waiter, forker = submit(daemon, ["true"]), forker_of(first)
    assert forker.ppid() == daemon.daemon.pid
    forker.kill()
    await_gone([forker.pid])
    let_go(daemon, "first")
    assert [ended(daemon, id)["exit_code"] for id in (first["id"], waiter)] == [3, 0]


def test_a_job_that_it_never_forked_is_refused_and_does_not_wait_for_ever(daemon):
    forker = forker_of(running(daemon, "first"))
    forker.send_signal(signal.SIGSTOP)
    eventually(lambda: forker.status() == psutil.STATUS_STOPPED)
    id = submit(daemon, ["true"])
    eventually(lambda: (daemon.state / f"jobs/{id}.out").exists())
    daemon.status()  # the request is sent in the same turn as that file is made
    forker.kill()
    assert "its keeper ended before" in ended(daemon, id)["reason"]


def test_one_that_is_stopped_is_replaced_when_its_socket_is_full():
    async def fill(forker):
        before = set(psutil.Process().children())
        first = forker.open()
        (process,) = set(psutil.Process().children()) - before
        process.suspend()
        try:
            eventually(lambda: process.status() == psutil.STATUS_STOPPED)
            with open(os.devnull) as null:
                while forker.open() is first:
                    forker.send(bytes(1 << 14), [null.fileno()] * 3)
        finally:
            process.kill()
            forker.close()
        async with asyncio.timeout(TIMEOUT):
            while set(psutil.Process().children()) - before:
                await asyncio.sleep(0.01)

    asyncio.run(fill(Forker(Owner(os.getuid(), os.getgid(), tuple(os.getgroups())))))


def test_it_ends_with_the_daemon_and_the_keepers_do_not(daemon):
    job = running(daemon, "job", "exit 4")
    forker = forker_of(job)
    daemon.restart()
    await_gone([forker.pid])
    assert all(map(is_alive, job["holders"]))
    let_go(daemon, "job")
    assert ended(daemon, job["id"])["exit_code"] == 4
