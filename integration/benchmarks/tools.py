"""Timing, tables, and daemons with a past."""

import os
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager

import msgspec
import psutil

from admitd.core.job.model import Job
from admitd.ledger import summaries
from tests.harness import Site


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def side_by_side(actions, rounds, *, streak=1, pause=0):
    """Median seconds for each. They take turns, `streak` runs at a time, so that a slow spell hits all alike."""
    times = {name: [] for name in actions}
    for _ in range(rounds + 1):
        for name, action in actions.items():
            for _ in range(streak):
                time.sleep(pause)
                times[name].append(timed(action))
    return {name: statistics.median(each[streak:]) for name, each in times.items()}


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def quietly(*command, check=True, **options):
    """An action that runs a command. It has no timeout, because subprocess would then poll for the end."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
    return lambda: subprocess.run([str(word) for word in command], check=check, **options)


def ms(seconds):
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 1}f} ms"


def table(header, rows):
    print(
        "\n" + "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]),
        flush=True,
    )


def rss(pid):
    return psutil.Process(pid).memory_info().rss / (1 << 20)


def cpu_seconds(pid):
    """From the scheduler's own count, which is finer than clock ticks."""
    total = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{thread}/schedstat") as file:
            total += int(file.read().split()[0])
    return total / 1e9


@contextmanager
def new_site():
    site = Site(tempfile.mkdtemp(prefix="admit-bench-", dir="/var/tmp"))
    try:
        yield site
        assert "Traceback" not in site.complaints, site.complaints[-4000:]
    finally:
        site.close()
        shutil.rmtree(site.folder, ignore_errors=True)


DEFAULT_CONFIG = {"memory": {"pool": None, "headroom": None}, "pressure": {"enabled": None}, "launch": {"grace": None}}


def _earlier_copy(job, id, seconds):
    replace, attempt = msgspec.structs.replace, job.attempt
    times = {name: getattr(attempt, name) - seconds for name in ("queued", "started", "ended")}
    return replace(
        job,
        id=id,
        created=job.created - seconds,
        request=replace(job.request, tenant=f"tenant-{id % 20}", name=f"name-{id % 5000}"),
        grant=replace(job.grant, time=job.grant.time - seconds),
        attempt=replace(attempt, **times),
    )


def add_history(site, count, **config):
    """Leave the daemon running on a ledger with `count` finished executions: copies of one that really ran."""
    site.start(**config).admit("run", "--", "true")
    site.admit("shutdown")
    site.daemon.wait(60)
    with closing(sqlite3.connect(site.state / "ledger.db")) as ledger, ledger:
        job = msgspec.json.decode(ledger.execute("SELECT body FROM executions").fetchone()[0], type=Job)
        copies = [_earlier_copy(job, id, (count - id) * 0.5) for id in range(2, count + 1)]
        ledger.executemany(summaries.STORE, (summaries.summary_of(copy, 0) for copy in copies))
        rows = ((copy.id, copy.attempt.ended, msgspec.json.encode(copy)) for copy in copies)
        ledger.executemany("INSERT INTO executions (id, ended, body) VALUES (?, ?, ?)", rows)
    return site.start()
