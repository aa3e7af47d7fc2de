"""The Python client. Most tests run once blocking and once on asyncio."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest

import admitd
from admitd import errors
from tests.harness import MIB, TIMEOUT, eventually, hog, is_alive, python
from tests.run.support import AMPLE, fill_pool, line, live, newest, one_in, pid_in


@pytest.fixture(scope="module")
def client(_lasting_site):
    with admitd.Client(_lasting_site.socket) as client:
        yield client


@pytest.fixture(scope="module")
def aclient(_lasting_site):
    client = admitd.AsyncClient(_lasting_site.socket)
    yield client
    asyncio.run(client.close())


@pytest.fixture(params=["blocking", "asyncio"])
def run(request, shared, client, aclient):
    if request.param == "blocking":
        return client.run
    return lambda *arguments, **options: asyncio.run(aclient.run(*arguments, **options))


@pytest.mark.parametrize(
    ("args", "options"),
    [
        (["sh", "-c", "echo out; echo err >&2; exit 7"], {"capture_output": True}),
        (["sh", "-c", "echo out; echo err >&2"], {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}),
        (["sh", "-c", "echo out; echo err >&2"], {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}),
        (["sh", "-c", "kill -TERM $$"], {}),
        (["sh", "-c", "exit 127"], {}),
        (["cat"], {"input": "a\r\nb\n", "text": True, "capture_output": True}),
        (["cat"], {"input": "é", "encoding": "latin-1", "capture_output": True}),
        (["cat"], {"stdin": subprocess.PIPE, "capture_output": True}),
        (["printf", r"\377"], {"errors": "replace", "capture_output": True}),
        (["printf", "%s|", "", "$$", "a\nb", b"\xff"], {"capture_output": True}),
        (["/usr/bin/env"], {"env": {}, "capture_output": True}),
        (["printenv", "a.b", "IFS"], {"env": {"a.b": b"\xff", "IFS": "x", "PATH": "/usr/bin"}, "capture_output": True}),
        (["env"], {"env": {"PATH": "/usr/bin"}, "cwd": "/usr", "capture_output": True}),
        ("pwd", {"cwd": "/usr", "capture_output": True}),
        (["./bin/env", "true"], {"cwd": "/usr"}),
        ("echo $0 $((1 + 2)) | cat", {"shell": True, "capture_output": True}),
        (["echo $0 $1", "a", "b"], {"shell": True, "capture_output": True}),
        ("yes | head -1", {"shell": True, "capture_output": True}),
        (["grep", "^SigBlk", "/proc/self/status"], {"capture_output": True}),
    ],
)
def test_run_gives_what_subprocess_gives(run, args, options):
    ours, theirs = run(args, **options), subprocess.run(args, timeout=TIMEOUT, **options)
    assert repr(ours).partition("(")[2] == repr(theirs).partition("(")[2]
    assert ours.execution.state == "RELEASED"


def test_more_than_a_pipe_holds(run):
    data = os.urandom(3 * MIB)
    result = run(["tee", "/dev/stderr"], input=data, capture_output=True)
    assert result.stdout == data and result.stderr == data


def test_files_and_inherited_streams(shared, run, capfd):
    with open(shared.work / "out", "w") as file:
        run(["sh", "-c", "echo filed; echo shown >&2"], stdout=file)
    assert ((shared.work / "out").read_text(), capfd.readouterr().err) == ("filed\n", "shown\n")


def test_other_descriptors_are_closed(shared):
    with open(os.devnull) as file, admitd.Client(shared.socket) as client:
        os.set_inheritable(file.fileno(), True)
        assert client.run(["ls", "/proc/self/fd"], capture_output=True).stdout == b"0\n1\n2\n3\n"


def test_the_callers_present_folder_and_umask(shared, run, monkeypatch):
    monkeypatch.chdir(shared.work)
    before = os.umask(0o037)
    try:
        assert run(["sh", "-c", "umask; pwd"], capture_output=True, text=True).stdout == f"0037\n{shared.work}\n"
    finally:
        os.umask(before)
    shared.work.rmdir()
    assert run(["readlink", "/proc/self/cwd"], capture_output=True).stdout.endswith(b"(deleted)\n")


def test_a_job_is_not_submitted_from_a_deleted_folder(daemon, monkeypatch):
    monkeypatch.chdir(daemon.work)
    daemon.work.rmdir()
    with pytest.raises(admitd.AdmitError, match="folder has been deleted"):
        daemon.client().submit(["pwd"])
    assert daemon.client().list(all=True) == []


def test_an_execution_in_the_place_of_its_id_is_named(run, client):
    with pytest.raises(TypeError, match=r"(?m)\AExecution cannot be sent as JSON; give its id$"):
        run(["true"], after=client.run(["true"]).execution)


def test_check(run):
    with pytest.raises(subprocess.CalledProcessError) as raised:
        run("echo why >&2; exit 3", shell=True, check=True, capture_output=True)
    assert (raised.value.returncode, raised.value.stderr) == (3, b"why\n")


def test_timeout(run):
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        run("echo $$; exec sleep 600", shell=True, timeout=AMPLE, capture_output=True)
    assert raised.value.timeout == AMPLE and not is_alive(int(raised.value.stdout))


@pytest.mark.parametrize(
    ("args", "options", "error"),
    [
        (["no-such-program"], {}, FileNotFoundError),
        (["/etc/passwd"], {}, PermissionError),
        (["true"], {"cwd": "/no/such/folder"}, FileNotFoundError),
        (["true"], {"cwd": "/etc/passwd"}, NotADirectoryError),
        (["true"], {"stdout": 987}, OSError),
        (["true"], {"stdout": subprocess.STDOUT}, ValueError),
        (["true"], {"capture_output": True, "stdout": subprocess.PIPE}, ValueError),
        ([], {}, errors.InvalidRequest),
        (["a\0b"], {}, errors.InvalidRequest),
        (["true"], {"env": {"a=b": "c"}}, errors.InvalidRequest),
        (["true"], {"memory": "4"}, errors.InvalidRequest),
        (["true"], {"memroy": "4G"}, errors.InvalidRequest),
        (["true"], {"timeout": float("nan")}, errors.InvalidRequest),
        (["true"], {"timeout": object()}, errors.InvalidRequest),
        (["true"], {"memory": "100T"}, errors.NeverFits),
    ],
)
def test_what_cannot_run_raises_and_holds_nothing(shared, run, args, options, error):
    with pytest.raises(error):
        run(args, **options)
    eventually(lambda: not live(shared))


def test_sizes_and_times_as_python_writes_them(run):
    execution = run(["true"], memory=1.5 * 2**25, timeout=timedelta(minutes=1)).execution
    assert (execution.memory_limit, execution.limits.timeout) == (48 * MIB, 60)


def test_an_overrun_and_a_retry(shared, run):
    result = run(hog(90), memory="30M")
    assert (result.returncode, result.execution.outcome) == (-9, "memory-limit")
    args = ["sh", "-c", 'cat; if [ ! -e tried ]; then touch tried; exec "$@"; fi', "sh", *hog(90)]
    result = run(args, memory="30M", retry=1, cwd=shared.work, input=b"data", capture_output=True)
    assert (result.returncode, result.stdout, result.execution.attempt) == (0, b"data", 2)


def test_a_leftover_that_may_not_stay_does_not_hold_the_call_by_its_pipe(run):
    result = run("sleep 600 & echo $!", shell=True, capture_output=True, keep_background=False)
    assert result.returncode == 0 and not is_alive(int(result.stdout))


def test_the_callers_memory_is_not_the_commands_peak(run):
    assert run(["true"]).execution.memory_peak < 20 * MIB


def test_a_default_socket_timeout_does_no_harm(shared):
    socket.setdefaulttimeout(0.001)
    try:
        with admitd.Client(shared.socket) as client:
            assert [client.run(["true"], env=env).returncode for env in (None, {}) * 3] == [0] * 6
    finally:
        socket.setdefaulttimeout(None)


def test_threads_share_a_client(shared, client):
    def echo(number):
        return client.run(["cat"], input=b"%d" % number, memory="200M", capture_output=True).stdout

    with ThreadPoolExecutor(8) as pool:
        assert list(map(int, pool.map(echo, range(40)))) == list(range(40))


def test_tasks_share_a_client(shared, aclient):
    async def main():
        runs = (aclient.run(["cat"], input=b"%d" % n, memory="200M", capture_output=True) for n in range(40))
        return [int(result.stdout) for result in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == list(range(40))


def test_nothing_leaks(shared):
    me = psutil.Process()
    before = me.num_fds(), set(me.children())
    with admitd.Client(shared.socket) as client:
        for _ in range(3):
            client.run(["cat"], input=b"x", capture_output=True)
            client.run(["true"], env={})
            with pytest.raises(FileNotFoundError):
                client.run(["no-such-program"], capture_output=True)
            with pytest.raises(OSError):
                client.run(["true"], stdout=subprocess.PIPE, stderr=987)
            with client.reserve(memory="10M"):
                pass
    assert (me.num_fds(), set(me.children())) == before


def program(site, code):
    return site.popen(
        [sys.executable, "-W", "error", "-c", f"import admitd, os, sys\nclient = admitd.Client()\n{code}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_both_sides_of_a_fork_go_on(shared):
    code = """
def work():
    return all(client.run(["/bin/echo", str(os.getpid())], env={}, capture_output=True).stdout == b"%d\\n" % os.getpid()
               for _ in range(5))
work()
if (pid := os.fork()) == 0:
    client.reserve(memory="10M")
    sys.exit(0 if work() else 1)
print(work(), os.waitpid(pid, 0)[1], work(), flush=True)
sys.stdin.read()
"""
    process = program(shared, code)
    assert line(process.stdout) == "True 0 True"
    eventually(lambda: not live(shared))
    assert process.poll() is None


def test_keyboard_interrupt_withdraws_and_stops(shared):
    code = """
run = lambda: client.run("echo $$; exec sleep 600", shell=True, memory="10M")
for call in (lambda: client.reserve(memory="1G"), run, run):
    try:
        call()
    except KeyboardInterrupt:
        print("interrupted", len(client.list()), flush=True)
sys.stdin.read()
"""
    blocker, process = fill_pool(shared), program(shared, code)
    one_in(shared, "WAITING")
    process.send_signal(signal.SIGINT)
    assert line(process.stdout) == "interrupted 1"
    one_in(shared, "WAITING")
    process.send_signal(signal.SIGINT)
    assert line(process.stdout) == "interrupted 1"
    shared.call("Clear", id=blocker)
    pid = int(line(process.stdout))
    process.send_signal(signal.SIGINT)
    assert line(process.stdout) == "interrupted 0"
    assert not is_alive(pid) and newest(shared)["outcome"] == "stopped"


def test_a_killed_program_takes_its_job_and_reservation(shared):
    process = program(shared, 'client.reserve(memory="10M"); client.run("echo $$; exec sleep 600", shell=True)')
    pid = int(line(process.stdout))
    process.kill()
    eventually(lambda: not live(shared))
    assert not is_alive(pid)


def test_cancelling_a_running_task_stops_its_command(shared, aclient):
    async def main():
        task = asyncio.create_task(aclient.run("echo $$ >pid; exec sleep 600", shell=True, cwd=shared.work))
        pid = await asyncio.to_thread(pid_in, shared.work / "pid")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return pid

    assert not is_alive(asyncio.run(main()))
    assert (newest(shared)["state"], newest(shared)["outcome"]) == ("RELEASED", "stopped")


@pytest.mark.parametrize("verb", ["run", "reserve", "group"])
def test_cancelling_at_any_moment_leaves_nothing(shared, aclient, verb):
    async def ask():
        if verb == "run":
            await aclient.run(["sleep", "600"], memory="10M", capture_output=True)
        elif verb == "reserve":
            async with aclient.reserve(memory="10M"):
                await asyncio.sleep(600)
        else:
            first, second = await aclient.reserve_group([{"memory": "10M"}] * 2)
            async with first, second:
                await asyncio.sleep(600)

    async def main():
        for delay in range(24):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(ask(), 0.0001 * 1.3**delay)
            assert not await aclient.list()

    asyncio.run(main())


def test_reserve_and_bind(shared, client):
    with client.reserve(memory="50M") as reservation, shared.popen(python("input()"), stdin=subprocess.PIPE) as child:
        assert reservation.bind(child.pid).state == "ALLOCATED"
        with pytest.raises(errors.StillRunning):
            reservation.clear()
        child.communicate(b"\n", TIMEOUT)
        assert reservation.clear(child.returncode).outcome == "succeeded"
    with pytest.raises(ZeroDivisionError), client.reserve(memory="50M") as unused:
        raise ZeroDivisionError
    assert unused.execution.state == "RELEASED"


def test_leaving_the_block_spares_a_live_process(shared, aclient):
    child = shared.popen(["sleep", "600"])

    async def main():
        async with aclient.reserve(memory="50M") as reservation:
            return await reservation.bind(child.pid)

    id = asyncio.run(main()).id
    assert shared.show(id)["state"] == "ALLOCATED" and child.poll() is None
    child.kill()
    shared.reaches(id, "RELEASED")


def test_groups_and_not_waiting(shared, client):
    group = client.reserve_group([{"memory": "600M"}, {"memory": "300M"}])
    assert [each.execution.memory_reserved for each in group] == [600 * MIB, 300 * MIB]
    with pytest.raises(errors.NotAdmitted):
        client.reserve_group([{"memory": "100M", "max_wait": 0}] * 2)
    assert not client.plan(memory="200M").fits and len(client.list()) == 2
    with client.reserve(memory="200M", wait=False) as queued:
        assert queued.execution.state == "WAITING"
        group[1].cancel()
        shared.reaches(queued.id, "RESERVED")


@pytest.mark.parametrize("size", [3, MIB])
def test_input_is_a_pipe_so_no_part_of_it_is_read_twice(run, size):
    command = ["sh", "-c", "read header; cat /dev/stdin"]
    assert run(command, input=b"header\n" + b"x" * size, capture_output=True).stdout == b"x" * size


def test_input_that_is_not_read_does_not_hold_up_the_result(run):
    assert run(["true"], input=b"x" * MIB).returncode == 0
    assert run(["sh", "-c", "exec <&-; echo done"], input=b"x" * MIB, capture_output=True).stdout == b"done\n"


def test_a_leftover_process_gets_all_the_input(run):
    command = ["sh", "-c", "exec 3<&0; (while kill -0 $$ 2>/dev/null; do sleep 0.02; done; wc -c <&3) &"]
    assert int(run(command, input=b"x" * MIB, capture_output=True).stdout) == MIB


def test_cwd_is_looked_up_as_subprocess_does(daemon):
    (daemon.work / "real/inner").mkdir(parents=True)
    (daemon.work / "link").symlink_to("real/inner")
    result = daemon.client().run(["pwd", "-P"], cwd=daemon.work / "link/..", capture_output=True, text=True)
    assert result.stdout == f"{(daemon.work / 'real').resolve()}\n"
    with pytest.raises(FileNotFoundError) as caught:
        daemon.client().run(["true"], cwd=f"{daemon.work}/missing/..")
    assert caught.value.filename == f"{daemon.work}/missing/.."
