"""Processes that fork, exec or end while they are being read. Each race is staged at the read that it would hit."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from admitd.core.quantities import MIB
from admitd.host import processes
from admitd.launch.meter import Meter
from admitd.launch.tree import descend
from tests.harness import TIMEOUT, eventually, python
from tests.restart.support import assert_nothing_held, await_gone


@pytest.fixture
def start():
    """Starts a command with pipes, in a process group that is killed at the end."""

    def kill(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = stack.enter_context(subprocess.Popen(command, start_new_session=True, **pipes))
        stack.callback(kill, process)
        return process

    with ExitStack() as stack:
        yield start


def test_a_process_whose_second_thread_calls_exec_is_alive(monkeypatch):
    holder, read = processes.stat(os.getpid()).holder, processes.read
    head, _, tail = read(f"/proc/{holder.pid}/stat").rpartition(b") ")
    fields = tail.split()
    fields[0], fields[17] = b"X", b"0"
    first_thread = [head + b") " + b" ".join(fields)]
    monkeypatch.setattr(processes, "read", lambda path: first_thread.pop() if first_thread else read(path))
    assert processes.living(holder)


def test_a_group_whose_last_member_forks_and_ends_during_the_scan_is_not_empty(start, monkeypatch):
    shell, pids, heirs = start(["sh", "-c", "read _; sleep 600 & echo $!"]), psutil.pids, []
    leader = processes.stat(shell.pid).holder

    def list_and_then_fork():
        listed = pids()
        if not heirs:
            shell.stdin.write(b"\n")
            heirs.append(int(shell.stdout.readline()))
            await_gone([shell.pid])
        return listed

    monkeypatch.setattr(psutil, "pids", list_and_then_fork)
    assert [member.pid for member in processes.group_members(leader)] == heirs


ADOPTS = """
import os, time
from admitd.keeper.process import become_subreaper
become_subreaper()
if os.fork() == 0 and os.fork() == 0:
    print(os.getpid(), flush=True)
time.sleep(600)
"""


def test_ancestry_goes_on_past_a_parent_that_ends(start):
    keeper = start([sys.executable, "-c", ADOPTS])
    line = processes.ancestry(int(keeper.stdout.readline()))
    parent = next(line).ppid
    os.kill(parent, signal.SIGKILL)
    await_gone([parent])
    assert next(line).pid == keeper.pid


# The child stays between vfork and exec, because it opens a FIFO that has no writer.
SPAWNS_FROM_A_THREAD = """
import os, sys, threading
held = b'x' * (64 << 20)
stall = [(os.POSIX_SPAWN_OPEN, 0, sys.argv[1], os.O_RDONLY, 0)]
threading.Thread(target=lambda: os.posix_spawn('/bin/true', ['true'], {}, file_actions=stall)).start()
"""


@pytest.mark.parametrize("growth", [0, 100], ids=["still", "growing"])
def test_a_child_between_vfork_and_exec_adds_no_memory(start, tmp_path, growth):
    os.mkfifo(tmp_path / "fifo")
    pid = start([*python(SPAWNS_FROM_A_THREAD), tmp_path / "fifo"]).pid
    eventually(lambda: processes.awaited_children(processes.stat(pid)))
    tree = descend([processes.stat(pid)], {}, 0)
    size, pages = tree[pid].footprint
    tree[pid] = tree[pid]._replace(footprint=(size, pages - growth))
    assert len(tree) == 2
    assert 64 * MIB < Meter().read(tree) < 100 * MIB


def test_a_plain_fork_of_its_parents_very_size_is_counted(start):
    code = "import os, time; held = b'x' * (64 << 20); os.fork() or print(os.getpid(), flush=True); time.sleep(600)"
    parent = start(python(code))
    child = int(parent.stdout.readline())

    def memory():
        tree = descend([processes.stat(parent.pid)], {}, 0)
        tree[child] = tree[child]._replace(footprint=tree[parent.pid].footprint)
        return Meter().read(tree)

    eventually(lambda: 64 * MIB < memory() < 100 * MIB)


ASKS_AND_DIES = """
import json, socket, sys
wire = socket.socket(socket.AF_UNIX)
wire.connect(sys.argv[1])
wire.sendall(json.dumps({"method": "io.admitd.Admission.Admit", "parameters": {"attached": True}}).encode() + b"\\0")
"""


def test_a_caller_that_died_before_its_call_was_read_holds_nothing(daemon):
    daemon.daemon.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: psutil.Process(daemon.daemon.pid).status() == psutil.STATUS_STOPPED)
        subprocess.run([*python(ASKS_AND_DIES), daemon.socket], check=True, timeout=TIMEOUT)
    finally:
        daemon.daemon.send_signal(signal.SIGCONT)
    assert daemon.reaches(1, "CANCELLED")["reason"] == "its caller went away"
    assert_nothing_held(daemon)


MISSES_ONCE = """
import sys
from admitd.daemon import main
from admitd.daemon.jobs import watch
look, missed = watch.Watch._leave_behind, [None]
watch.Watch._leave_behind = lambda *arguments: missed.pop() if missed else look(*arguments)
del sys.argv[1:]
sys.exit(main.main())
"""


def test_run_returns_though_the_first_look_misses_what_stays_in_the_background(site):
    site.start([sys.executable, "-c", MISSES_ONCE], launch={"grace": "10m"})
    site.admit("run", "--keep-background", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 &")
    assert site.show(1)["state"] == "ALLOCATED"
