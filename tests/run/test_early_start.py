"""A command is forked and held before it is admitted, so that one call starts it."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

import admitd
from admitd.client.job import Run
from admitd.core.errors import InvalidRequest
from admitd.daemon.jobs.early import MOST_WAITING
from admitd.protocol.ops import drive
from tests.harness import BACKEND, MIB, TIMEOUT, eventually, is_alive, python
from tests.run.support import AMPLE, fill_pool, line, live, one_in

with_units = pytest.mark.skipif(BACKEND != "systemd", reason="the process backend has no units")


def cgroup_of(pid):
    with open(f"/proc/{pid}/cgroup") as file:
        return file.read()


def writes_to(process, path):
    with suppress(OSError):
        return os.readlink(f"/proc/{process.pid}/fd/1") == str(path)


def waiting_run(site, *command):
    """The client, its held child, and the id that frees the pool."""
    blocker = fill_pool(site)
    client = site.spawn("run", "-q", "-m", "64M", "--", *command)
    one_in(site, "WAITING")
    _, child = psutil.Process(client.pid).children(recursive=True)
    return client, child.pid, blocker


def test_a_child_that_comes_with_its_request_is_bound_in_the_same_call(daemon):
    child = daemon.popen(["sleep", "600"])
    request = {"memory": 16 * MIB, "token": "once", "child": {"pid": child.pid}}
    first, again = (daemon.call("Admit", **request)["execution"] for _ in range(2))
    assert (first["state"], first["holders"]) == ("ALLOCATED", [child.pid])
    assert (again["id"], again["state"]) == (first["id"], "ALLOCATED")
    daemon.restart()
    assert daemon.show(first["id"])["holders"] == [child.pid]


def test_it_is_not_if_the_job_gets_a_workspace_that_the_child_knows_nothing_of(daemon):
    child = daemon.popen(["sleep", "600"])
    execution = daemon.call("Admit", scratch=True, cwd=str(daemon.work), child={"pid": child.pid})["execution"]
    assert (execution["state"], execution["holders"]) == ("RESERVED", [])


def test_a_caller_that_missed_the_reply_learns_what_it_must_finish(daemon):
    child = daemon.popen(["sleep", "600"])
    id = daemon.call("Admit", token="lost", attached=True, child={"pid": child.pid})["execution"]["id"]
    started = daemon.call("Withdraw", token="lost")["started"]
    assert daemon.call("Finish", **started)["execution"]["outcome"] == "stopped"
    assert started == {"id": id, "attempt": 1}


def test_a_request_that_ends_while_it_waits_runs_nothing_and_leaves_nothing(daemon):
    client, child, _ = waiting_run(daemon, "touch", "ran")
    daemon.admit("cancel", one_in(daemon, "WAITING")["id"])
    assert client.wait(TIMEOUT) == 125
    assert not is_alive(child)
    assert not (daemon.work / "ran").exists()


def test_a_held_child_that_dies_during_the_wait_is_replaced(daemon):
    client, child, blocker = waiting_run(daemon, "echo", "ran")
    keeper = psutil.Process(child).ppid()
    os.kill(child, signal.SIGKILL)
    eventually(lambda: not is_alive(keeper))
    daemon.call("Clear", id=blocker)
    assert (*client.communicate(timeout=TIMEOUT), client.returncode) == ("ran\n", "", 0)


def test_so_is_that_of_a_python_program(daemon):
    client = daemon.client()
    client.run(["true"])  # from its second request on, a client knows how to hold a child
    blocker = fill_pool(daemon)
    with ThreadPoolExecutor() as pool, open(output := daemon.work / "output", "wb") as file:
        result = pool.submit(client.run, ["echo", "ran"], memory="64M", stdout=file)
        one_in(daemon, "WAITING")
        (held,) = eventually(lambda: [p for p in psutil.Process().children(recursive=True) if writes_to(p, output)])
        keeper = held.ppid()
        held.kill()
        eventually(lambda: not is_alive(held.pid if keeper == os.getpid() else keeper))
        daemon.call("Clear", id=blocker)
        assert (result.result(TIMEOUT).returncode, output.read_text()) == (0, "ran\n")


def test_a_continue_during_the_wait_does_not_swallow_a_later_stop(daemon):
    blocker = fill_pool(daemon)
    script = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    client = daemon.spawn("run", "-q", "-m", "64M", "--", *python(script), start_new_session=False, process_group=0)
    one_in(daemon, "WAITING")
    os.killpg(client.pid, signal.SIGCONT)
    daemon.call("Clear", id=blocker)
    command = psutil.Process(int(line(client.stdout)))
    client.send_signal(signal.SIGTSTP)
    eventually(lambda: command.status() == psutil.STATUS_STOPPED)


@pytest.mark.parametrize("stop", [signal.SIGTSTP, signal.SIGSTOP])
def test_a_stop_during_the_wait_ends_with_that_of_the_caller(daemon, stop):
    blocker = fill_pool(daemon)
    client = daemon.spawn("run", "-q", "-m", "64M", "--", "echo", "ran", start_new_session=False, process_group=0)
    one_in(daemon, "WAITING")
    os.killpg(client.pid, stop)
    eventually(lambda: psutil.Process(client.pid).status() == psutil.STATUS_STOPPED)
    client.send_signal(signal.SIGCONT)
    daemon.call("Clear", id=blocker)
    assert (*client.communicate(timeout=TIMEOUT), client.returncode) == ("ran\n", "", 0)


def waiting_program(site, command, set_up="pass", **popen):
    """A Python program whose second request waits, and the id that frees the pool."""
    code = f"import admitd, signal; {set_up}; client = admitd.Client(); client.run(['true']); print(flush=True); "
    code += f"input(); exit(client.run({command!r}, memory='64M').returncode)"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    program = site.popen([sys.executable, "-c", code], text=True, **pipes, **popen)
    line(program.stdout)
    blocker = fill_pool(site)
    print(file=program.stdin, flush=True)
    one_in(site, "WAITING")
    return program, blocker


def test_a_stop_that_a_python_program_handles_does_not_hold_up_its_command(daemon):
    handler = "signal.signal(signal.SIGTSTP, lambda *_: None)"
    program, blocker = waiting_program(daemon, ["echo", "ran"], handler, start_new_session=False, process_group=0)
    os.killpg(program.pid, signal.SIGTSTP)
    daemon.call("Clear", id=blocker)
    assert (*program.communicate(timeout=TIMEOUT), program.returncode) == ("ran\n", "", 0)


def test_a_python_programs_command_runs_in_its_folder_whatever_has_taken_that_name(daemon):
    (folder := daemon.work / "folder").mkdir()
    (folder / "marker").touch()
    program, blocker = waiting_program(daemon, ["ls"], cwd=folder)
    folder.rename(daemon.work / "renamed")
    folder.mkdir()
    daemon.call("Clear", id=blocker)
    assert (*program.communicate(timeout=TIMEOUT), program.returncode) == ("marker\n", "", 0)


def test_a_file_in_memory_that_another_made_during_the_wait_is_not_the_jobs(daemon):
    script = "import os, time; theirs = open(open('path').read(), 'r+'); own = os.memfd_create('own'); "
    script += "time.sleep(0.2); os.posix_fallocate(own, 0, 20 << 20); time.sleep(1.5); print('ran')"  # prompts a scan
    client, _, blocker = waiting_run(daemon, *python(script))
    time.sleep(0.2)  # a file's birth is known only roughly
    with open(os.memfd_create("data"), "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 100 * MIB)
        (daemon.work / "path").write_text(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        time.sleep(0.2)
        daemon.call("Clear", id=blocker)
        assert (*client.communicate(timeout=TIMEOUT), client.returncode) == ("ran\n", "", 0)


def test_a_key_stays_free_if_its_caller_gives_up_just_as_it_is_granted(daemon):
    async def main():
        async with admitd.AsyncClient(daemon.socket) as client:
            await client.run(["true"])
            blocker = fill_pool(daemon)
            first = asyncio.ensure_future(client.run(["touch", ran], memory="64M", key="once"))
            id = (await asyncio.to_thread(one_in, daemon, "WAITING"))["id"]
            daemon.call("Clear", id=blocker)
            eventually(lambda: daemon.show(id)["state"] != "WAITING")
            first.cancel()
            await asyncio.wait([first], timeout=TIMEOUT)
            await client.run(["touch", ran], memory="64M", key="once", check=True)

    ran = daemon.work / "ran"
    asyncio.run(main())
    assert ran.exists()


def test_a_launcher_is_forked_only_at_its_grant_since_its_age_tells_its_wrappers(daemon):
    fill_pool(daemon)
    client = daemon.spawn("run", "--launcher", "-m", "64M", "--", "true")
    one_in(daemon, "WAITING")
    assert not psutil.Process(client.pid).children()


def test_a_turn_that_lapsed_under_another_daemon_is_asked_for_again(site):
    site.start(queue={"lapse": AMPLE})
    blocker = site.submit("-m", "1G", "--", "sleep", "600")
    site.reaches(blocker, "ALLOCATED")
    client = site.spawn("run", "-q", "-m", "64M", "--", "echo", "ran")
    id = one_in(site, "WAITING")["id"]
    client.send_signal(signal.SIGSTOP)
    site.restart()
    site.admit("stop", blocker)
    site.reaches(id, "CANCELLED")
    client.send_signal(signal.SIGCONT)
    assert (*client.communicate(timeout=TIMEOUT), client.returncode) == ("ran\n", "", 0)


def test_only_a_few_of_a_programs_waiting_requests_hold_a_child(daemon):
    async def main():
        async with admitd.AsyncClient(daemon.socket) as client:
            await client.run(["true"])
            blocker, before = fill_pool(daemon), psutil.Process().num_fds()
            runs = asyncio.gather(*(client.run(["true"], memory="64M", stdout=subprocess.PIPE) for _ in range(40)))
            await asyncio.to_thread(eventually, lambda: len(live(daemon)) == 41)
            opened = psutil.Process().num_fds() - before
            daemon.call("Clear", id=blocker)
            return opened, [each.returncode for each in await runs]

    opened, statuses = asyncio.run(main())
    assert opened < 2 * 40
    assert statuses == [0] * 40


def test_a_long_queue_holds_no_more_children(daemon):
    blocker, child = fill_pool(daemon), daemon.popen(["sleep", "600"])
    for _ in range(MOST_WAITING):
        daemon.wire().send("Admit", {"memory": 64 * MIB, "after": [blocker], "child": {"pid": child.pid}})
    eventually(lambda: len(live(daemon)) == MOST_WAITING + 1)
    client = daemon.spawn("run", "-q", "-m", "64M", "--", "echo", "ran")
    eventually(lambda: len(live(daemon)) == MOST_WAITING + 2)
    eventually(lambda: not psutil.Process(client.pid).children())
    daemon.restart()
    daemon.call("Clear", id=blocker)
    assert (*client.communicate(timeout=TIMEOUT), client.returncode) == ("ran\n", "", 0)


def test_a_daemon_that_does_not_know_the_hints_is_asked_again_without_them():
    class OlderDaemon:
        def call(self, method, parameters, on_update):
            yield from ()
            if "child" in parameters:
                error = InvalidRequest("unknown field")
                error.parameter = "child"
                raise error
            return parameters

    run = Run(OlderDaemon(), "Admit", {}, None)
    hints = {"child": {}, "reads": []}
    assert drive(run._call("Admit", {"name": "x"} | hints, hints)) == {"name": "x"}


@with_units
def test_the_first_in_line_gets_its_unit_while_it_waits(daemon):
    client, child, blocker = waiting_run(daemon, "cat", "/proc/self/cgroup")
    id = one_in(daemon, "WAITING")["id"]
    prepared = eventually(lambda: f"/admit-{id}-" in (cgroup := cgroup_of(child)) and cgroup)
    daemon.call("Clear", id=blocker)
    assert client.communicate(timeout=TIMEOUT)[0] == prepared
    assert daemon.show(id)["unit"] in prepared


@with_units
def test_a_stop_of_that_unit_ends_the_request(daemon):
    client, child, _ = waiting_run(daemon, "touch", "ran")
    id = one_in(daemon, "WAITING")["id"]
    unit = eventually(lambda: f"/admit-{id}-" in (cgroup := cgroup_of(child)) and os.path.basename(cgroup.strip()))
    subprocess.run(["systemctl", "stop", unit], check=True, timeout=TIMEOUT)
    assert (client.wait(TIMEOUT), daemon.show(id)["outcome"]) == (125, "stopped")
    assert not (daemon.work / "ran").exists()


@with_units
def test_an_id_whose_scope_outlived_a_crash_is_not_given_out_again(daemon):
    unit = daemon.json("show", daemon.client().run(["true"]).execution.id)["unit"].replace("admit-1-", "admit-2-")
    stray = daemon.popen(["systemd-run", "-q", "--scope", "--slice=admit-elastic.slice", "-u", unit, "sleep", "600"])
    eventually(lambda: unit in cgroup_of(stray.pid))
    daemon.restart()
    assert daemon.client().run(["true"], check=True).execution.id == 3
