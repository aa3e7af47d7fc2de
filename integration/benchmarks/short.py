"""Everyday commands beside four builds, with the pool full and a job paused, against `true` with nothing in its way."""

import argparse
import statistics
import subprocess

from integration.benchmarks.packing import SOURCE
from integration.benchmarks.tools import DEFAULT_CONFIG, ms, new_site, percentile, quietly, table, timed
from tests.harness import PROGRAMS, eventually

COMMANDS = {"ls": ["ls"], "cat": ["cat", "unit.cc"], "grep": ["grep", "-c", "include", "unit.cc"]}
COMMANDS["git status"] = ["git", "status"]
BUILD = "while :; do g++ -std=c++20 -O1 -c unit.cc -o /dev/null; done"


def fill(site):
    """The builds and a job that is going to end hold the whole pool, so the job that wants more of it is paused."""
    (site.work / "unit.cc").write_text(SOURCE)
    subprocess.run(["git", "init", "-q"], cwd=site.work, check=True, timeout=30)
    site.start(**DEFAULT_CONFIG | {"memory": {"pool": "2G", "headroom": None, "pause": "1h"}})
    site.submit("-m", "300M", "--", "sleep", "3600")
    for _ in range(4):
        site.submit("-m", "400M", "--", "sh", "-c", f"sleep 3; {BUILD}")
    grower = "import time\nheld = [time.sleep(0.002) or b'x' * (1 << 20) for _ in range(400)]"
    paused = site.submit("--", "python3", "-c", grower)
    eventually(lambda: site.show(paused)["paused"] and site.status()["pressure"]["closed"])
    return paused


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=200)
    options, _ = parser.parse_known_args()
    with new_site() as full, new_site() as empty:
        empty.start(**DEFAULT_CONFIG | {"pressure": {"enabled": False}})
        paused = fill(full)
        # With no wait allowed, a command that had to wait for another job would fail.
        run = PROGRAMS / "admit", "run", "--max-wait", "0", "--"
        actions = {"`true`, on an empty pool with the gate off": quietly(*run, "true", env=empty.env, cwd=empty.work)}
        actions |= {f"`{name}`": quietly(*run, *each, env=full.env, cwd=full.work) for name, each in COMMANDS.items()}
        times = {name: [] for name in actions}
        for _ in range(options.rounds):
            for name, action in actions.items():
                times[name].append(timed(action))
        assert full.show(paused)["paused"]
    base = percentile(next(iter(times.values())), 0.99)
    rows = [
        [name, ms(statistics.median(each)), ms(high := percentile(each, 0.99)), f"{high / base:.2f}"]
        for name, each in times.items()
    ]
    table([f"`admit run`, {options.rounds} times each", "Median", "99th percentile", "Ratio"], rows)


if __name__ == "__main__":
    main()
