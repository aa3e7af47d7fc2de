"""Real processes against a 3 GiB line, with no size declared, beside task-spooler and GNU parallel.

The peak is the rise in the host's anonymous memory, so it includes each tool's own. Run it on a quiet machine with
12 GiB free: GNU parallel does not stay inside the line.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import threading
import time
from random import Random

from admitd.host.memory import HostMemory
from admitd.simulation.host import Host
from integration.benchmarks.mixes import LINE, MIXES, START_UP, Work, as_trace, shrunk
from integration.benchmarks.tools import DEFAULT_CONFIG, new_site, quietly, table, timed
from tests.harness import MIB, PROGRAMS

WORKER = """
import sys, time
size, grow, hold, sleep = map(float, open(sys.argv[1]).read().split())
time.sleep(sleep)
held = []
for _ in range(int(size)):
    held.append(b"x" * (1 << 20))
    if grow:
        time.sleep(grow / size)
time.sleep(hold)
"""
HEADERS = ("regex", "iostream", "map", "random", "filesystem", "future", "ranges", "algorithm")
SOURCE = "".join(f"#include <{name}>\n" for name in HEADERS) + (
    'bool match(const std::string &text) { return std::regex_search(text, std::regex("a+b")); }\n'
)
COMPILES, COMPILE_LINE, COMPILE_SIZE = 12, 1 << 30, 330 * MIB
WORST_CASE = 10 << 30  # parallel gets no more slots than keep the machine safe


class Peak(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self._host, self._done = HostMemory(), threading.Event()
        self._base, self.bytes = self._host.read().anonymous, 0

    def run(self):
        while not self._done.wait(0.005):
            self.bytes = max(self.bytes, self._host.read().anonymous - self._base)

    def of(self, action):
        self.start()
        seconds = timed(action)
        self._done.set()
        return seconds, self.bytes


def write_jobs(site, mix):
    (site.work / "worker.py").write_text(WORKER)
    for index, work in enumerate(mix):
        (site.work / f"job{index}").write_text(" ".join(map(str, work)))
    return write_lines(site, [f"{sys.executable} -I -S worker.py job{index}" for index in range(len(mix))])


def write_lines(site, lines):
    (site.work / "jobs").write_text("\n".join(lines) + "\n")
    return lines


def with_admitd(site):
    before = site.status()
    seconds, peak = Peak().of(
        quietly(PROGRAMS / "admit", "batch", "-q", "jobs", env=site.env, cwd=site.work, check=False)
    )
    after = site.status()
    rise = {
        name: after[kind].get(name, 0) - before[kind].get(name, 0)
        for kind in ("happenings", "outcomes")
        for name in after[kind]
    }
    return seconds, peak, rise.get("paused", 0), rise["released"] - rise.get("succeeded", 0)


def with_task_spooler(site, lines, slots):
    def tsp(*arguments):
        quietly(
            "tsp",
            *arguments,
            cwd=site.work,
            env=site.env | {"TS_SOCKET": str(site.folder / "ts"), "TMPDIR": str(site.work)},
            check=False,
        )()

    def run():
        tsp("-S", slots)
        for line in lines:
            tsp(*shlex.split(line))
        for id in range(len(lines)):
            tsp("-w", id)

    try:
        return *Peak().of(run), "", ""
    finally:
        tsp("-K")


def with_parallel(site, line, slots):
    """It is told to keep free all but the line, and to run again what it kills."""
    free = (HostMemory().read().available - line) // MIB
    command = ["parallel", "--will-cite", "-j", slots, "--memfree", f"{free}M", "--retries", "10", "-a", "jobs"]
    return *Peak().of(quietly(*command, cwd=site.work, check=False, stderr=subprocess.DEVNULL)), "", ""


def compare(name, prepare, line, largest, total, peers):
    with new_site() as site:
        site.start(**DEFAULT_CONFIG | {"memory": {"pool": f"{line // MIB}M", "headroom": None}})
        lines = prepare(site)
        results = {"admitd, first run": with_admitd(site), "admitd, second run": with_admitd(site)}
        if peers:
            slots = line // largest
            results[f"task-spooler, {slots} slot{'s' * (slots > 1)}"] = with_task_spooler(site, lines, slots)
            results["`parallel --memfree`"] = with_parallel(
                site, line, 0 if total < WORST_CASE else WORST_CASE // largest
            )
    return [
        [name if index == 0 else "", tool, f"{seconds:.1f} s", f"{peak / line:.0%}", pauses, evictions, ""]
        for index, (tool, (seconds, peak, pauses, evictions)) in enumerate(results.items())
    ]


def allocation_rate(mebibytes):
    """Of one worker on its own, in MiB a second, so that the simulator plays the jobs as this machine runs them."""
    with new_site() as site:
        (line,) = write_jobs(site, [Work(mebibytes, 0, 0)])
        times = [timed(quietly(*shlex.split(line), cwd=site.work)) for _ in range(5)]
    return mebibytes / (statistics.median(times) - START_UP)


def synthetic(name, seed, peers):
    mix = MIXES[name](Random(seed))

    def prepare(site):
        if name == "tenfold":
            write_jobs(site, shrunk(mix))
            with_admitd(site)
        return write_jobs(site, mix)

    sizes = [work.mebibytes * MIB for work in mix]
    rows = compare(name.replace("_", " "), prepare, LINE, max(sizes), sum(sizes), peers)
    host, rate = Host(LINE, os.cpu_count()), allocation_rate(max(sizes) // MIB)
    if name == "tenfold":
        host.play(as_trace(shrunk(mix), rate))
    for row in rows[:2]:
        row[-1] = f"{host.play(as_trace(mix, rate)).seconds:.1f} s"
    return rows


def compiles(peers):
    def prepare(site):
        for index in range(COMPILES):
            (site.work / f"unit{index}.cc").write_text(SOURCE)
        return write_lines(site, [f"g++ -std=c++20 -O1 -c unit{index}.cc" for index in range(COMPILES)])

    return compare("C++ compiles, 1 GiB line", prepare, COMPILE_LINE, COMPILE_SIZE, COMPILES * COMPILE_SIZE, peers)


def tiny():
    lines, times = [f"sleep 0.2 0.000{index:03}" for index in range(200)], []
    for _ in range(5):
        with new_site() as site:
            write_lines(site.start(**DEFAULT_CONFIG), lines)
            admitted = quietly(PROGRAMS / "admit", "batch", "-q", "jobs", env=site.env, cwd=site.work)
            at_once = quietly("xargs", "-a", "jobs", "-P0", "-d", "\n", "-n1", "sh", "-c", cwd=site.work)
            for action in (admitted, at_once):
                while max(site.status()["pressure"]["levels"].values(), default=0) > 5:
                    time.sleep(0.5)  # the last run's pressure is not this one's
                times.append(timed(action))
    median, bare = statistics.median(times[::2]), statistics.median(times[1::2])
    rows = [
        ["`xargs -P0`, with no admission", f"{bare:.2f} s", "1"],
        ["`admit batch`, with no history", f"{median:.2f} s", f"{median / bare:.1f}"],
    ]
    table(["200 jobs of 0.2 s", "Median", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--mix", action="append", choices=[*MIXES, "compiles", "tiny"])
    parser.add_argument("--seed", type=int, default=int(time.time()) % 1000)
    parser.add_argument("--no-peers", action="store_true")
    options, _ = parser.parse_known_args()
    names, peers = options.mix or [*MIXES, "compiles", "tiny"], not options.no_peers
    rows = [row for name in names if name in MIXES for row in synthetic(name, options.seed, peers)]
    rows += compiles(peers) if "compiles" in names else []
    if rows:
        table([f"Mix (seed {options.seed})", "Tool", "Time", "Peak", "Pauses", "Evictions", "Simulated"], rows)
    if "tiny" in names:
        tiny()


if __name__ == "__main__":
    main()
