"""Admit, bind and clear from Python, with the child's spawn, beside worktree-controller. That needs python3.12."""

import shutil
import statistics
import subprocess
from pathlib import Path

from integration.benchmarks.tools import DEFAULT_CONFIG, add_history, ms, new_site, table, timed

PEER = "worktree-controller==1.30.4"
VENV = Path.home() / ".cache/admitd-test/worktree-controller"
ROUNDS, CYCLES = 15, 20

# Each round gets an empty ledger. It prints the seconds of each cycle.
PEER_LOOP = """
import os, pathlib, subprocess, sys, tempfile, time
from worktree_controller.resource_admission import host_execution
for _ in sys.stdin:
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=os.getcwd())
    times = []
    for cycle in range(3):
        began = time.perf_counter()
        decision = host_execution("admit", target=pathlib.Path.cwd(), session_id=f"s{cycle}", memory_bytes=64 << 20)
        (id,) = decision["decision"]["request_ids"]
        child = subprocess.Popen(["sleep", "60"])
        host_execution("bind", request_id=id, holder_pid=child.pid)
        child.kill()
        child.wait()
        host_execution("clear", request_id=id)
        times.append(time.perf_counter() - began)
    print(*times, flush=True)
"""


def peer_python():
    python = None if (VENV / "installed").exists() else shutil.which("python3.12")
    if python and subprocess.run([python, "-m", "venv", VENV], timeout=300).returncode == 0:
        subprocess.run([VENV / "bin/pip", "install", "-qq", PEER], check=True, timeout=600)
        (VENV / "installed").touch()
    return VENV / "bin/python" if (VENV / "installed").exists() else None


def cycle(client):
    with client.reserve(memory=64 << 20) as reservation:
        child = subprocess.Popen(["sleep", "60"])
        reservation.bind(child.pid)
        child.kill()
        child.wait()


def spawn_alone():
    child = subprocess.Popen(["sleep", "60"])
    child.kill()
    child.wait()


def main():
    with new_site() as empty, new_site() as full:
        clients = empty.start(**DEFAULT_CONFIG).client(), add_history(full, 100_000, **DEFAULT_CONFIG).client()
        actions = {
            "admitd, empty ledger": lambda: cycle(clients[0]),
            "admitd, 100,000 finished executions": lambda: cycle(clients[1]),
            "the child's spawn alone": spawn_alone,
        }
        times = {name: [] for name in actions}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        peer = (python := peer_python()) and empty.popen([python, "-c", PEER_LOOP], **pipes)
        for _ in range(ROUNDS):
            for name, action in actions.items():
                times[name] += [timed(action) for _ in range(CYCLES)]
            if peer:
                print(file=peer.stdin, flush=True)
                times.setdefault("worktree-controller 1.30.4, empty ledger", []).extend(
                    map(float, peer.stdout.readline().split())
                )
    table(["Admit, bind, clear", "Median"], [[name, ms(statistics.median(each))] for name, each in times.items()])
    if not peer:
        print("\nworktree-controller was left out: there is no python3.12 on PATH")


if __name__ == "__main__":
    main()
