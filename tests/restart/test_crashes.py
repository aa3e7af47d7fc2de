"""Wherever the daemon is killed, no job is lost or run twice, no status is wrong, and the pool holds.

ADMIT_TEST_KILLS=500 is the long mode, and ADMIT_TEST_SEED picks other moments.
"""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from admitd.core.job.lifecycle import HOLDING
from tests.harness import MIB, TIMEOUT, eventually
from tests.restart.support import assert_nothing_held, ran

KILLS = int(os.environ.get("ADMIT_TEST_KILLS", "30"))
SEED = int(os.environ.get("ADMIT_TEST_SEED", "1"))
POOL = 200
MORTAL = Path(__file__).with_name("mortal.py")


class Trial:
    """Each way to run a job returns the status that its caller was told."""

    def __init__(self, site):
        self.site = site.start([sys.executable, MORTAL, site.folder], memory={"pool": f"{POOL}M"})
        self.jobs = {}  # size and status, by name
        self._numbers = itertools.count()

    def client(self):
        """One that has seen the daemon, and so waits for it when it is away."""
        client = self.site.client()
        client.status()
        return client

    def job(self, size, status, seconds=0):
        name = f"job{next(self._numbers)}"
        self.jobs[name] = size, status
        end = f"kill {status} $$" if status < 0 else f"exit {status}"
        script = f"echo +{name} >>ran; {f'sleep {seconds:.3f};' if seconds else ''} echo -{name} >>ran; {end}"
        return script, {"name": name, "memory": size * MIB}

    def detached(self, client, script, options):
        return returncode(client.wait(client.submit(script, shell=True, cwd=self.site.work, **options).id))

    def dependent(self, client, script, options):
        first, wants = self.job(120, 0, 0.02)
        after = client.submit(first, shell=True, cwd=self.site.work, **wants).id
        return self.detached(client, script, options | {"after": after})

    def attached(self, client, script, options):
        return client.run(script, shell=True, cwd=self.site.work, **options).returncode

    def foreground(self, client, script, options):
        words = "--name", options["name"], "-m", f"{options['memory'] // MIB}M"
        return self.site.admit("run", *words, "--", "sh", "-c", script, status=None).returncode

    def bound(self, client, script, options):
        with client.reserve(**options) as reservation:
            holder = self.site.popen(["sh", "-c", f"read _; {script}"], stdin=subprocess.PIPE)
            reservation.bind(holder.pid)
            holder.communicate(b"\n", TIMEOUT)
            return returncode(reservation.clear(holder.returncode))

    @property
    def deaths(self):
        path = self.site.folder / "deaths"
        return path.read_text().count("\n") if path.exists() else 0

    def check(self, client):
        executions, marks = client.list(all=True), ran(self.site)
        assert sorted(marks) == sorted(sign + name for name in self.jobs for sign in "+-")
        assert sorted((each.name, each.state, each.outcome, returncode(each)) for each in executions) == sorted(
            (name, "RELEASED", "failed" if status else "succeeded", status) for name, (_, status) in self.jobs.items()
        )
        in_use = [int(f"{mark[0]}{self.jobs[mark[1:]][0]}") for mark in marks]
        assert max(itertools.accumulate(in_use)) <= POOL
        granted = []
        for each in executions:
            for before, event in itertools.pairwise(client.show(each.id).history):
                change = (event.state in HOLDING) - (before.state in HOLDING)
                granted.append((event.time, change * each.memory_reserved))
        assert max(itertools.accumulate(size for _, size in sorted(granted))) <= POOL * MIB
        assert_nothing_held(self.site)


def returncode(execution):
    return -execution.signal if execution.signal else execution.exit_code


@pytest.mark.timeout(10 * TIMEOUT)
@pytest.mark.parametrize(
    ("way", "own_steps"),
    [
        (Trial.detached, {"write_spec", "prepare_output", "prepared", "start_keeper", "remove_spec"}),
        (Trial.foreground, {"enclose"}),
        (Trial.bound, {"enclose"}),
    ],
    ids=["submit", "run", "bind"],
)
def test_killed_at_every_step(site, way, own_steps):
    trial, fuse, kills = Trial(site), site.folder / "fuse", 0
    client, names = trial.client(), sorted(own_steps | {"enqueue", "bind", "report", "release", "_end", "send"})
    for step in (f"{when} {name}" for name in names for when in ("before", "after")):
        for passage in itertools.count(1):
            fuse.with_name("unlit").write_text(f"{step} {passage:02}")
            assert way(trial, client, *trial.job(POOL, kills)) == kills, (step, passage)
            try:
                fuse.unlink()
            except FileNotFoundError:
                kills += 1
                eventually(lambda: trial.deaths == kills)  # noqa: B023
                client.status()
            else:
                assert passage > 1, f"no job comes by {step}"
                break
            if not step.endswith(("_end", "send")):  # a job passes the others once
                break
    trial.check(client)


@pytest.mark.timeout(4 * TIMEOUT + 5 * KILLS)
def test_killed_at_random_moments_under_load(site):
    trial, over, moments = Trial(site), threading.Event(), random.Random(SEED)
    ways = [Trial.detached, Trial.dependent, Trial.attached, Trial.attached, Trial.bound]
    clients = [trial.client() for _ in ways]

    def load(number):
        choices = random.Random(f"{SEED} {number}")
        while not over.is_set():
            size, status = choices.choice([40, 60, 90, 150]), choices.choice([0, 0, 1, 7, -9, -15])
            script, options = trial.job(size, status, choices.uniform(0, 0.05))
            assert ways[number](trial, clients[number], script, options) == status, options

    with ThreadPoolExecutor(len(ways)) as pool:
        loads = [pool.submit(load, number) for number in range(len(ways))]
        try:
            for death in range(1, KILLS + 1):
                if moments.random() < 0.7:  # the others may fall while it takes over
                    marks = len(ran(site))
                    eventually(lambda: len(ran(site)) > marks or any(each.done() for each in loads))  # noqa: B023
                time.sleep(moments.uniform(0, 0.12))
                site.daemon.send_signal(signal.SIGUSR1)
                eventually(lambda: trial.deaths == death)  # noqa: B023
        except BaseException:
            site.close()  # frees the threads
            raise
        finally:
            over.set()
        for each in loads:
            each.result()
    trial.check(clients[0])
    print(f"{trial.deaths} kills, {len(trial.jobs)} jobs")
