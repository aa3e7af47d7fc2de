"""Real builds with an unlimited -j in a quarter of the memory that they take bare, beside the best hand-set -j.

Where not even -j1 fits in that quarter, the line is 1.25 times the peak of -j1.
"""

import argparse
import os
import subprocess
import time
from typing import NamedTuple

from admitd.host import processes
from admitd.launch.meter import sizes_of
from admitd.launch.tree import descend
from integration.benchmarks.projects import PROJECTS, TOGETHER, Project, install, shell
from integration.benchmarks.tools import DEFAULT_CONFIG, cpu_seconds, ms, new_site, percentile, table, timed
from tests.harness import MIB, eventually

CORES = len(os.sched_getaffinity(0))
PROCESSES = 1000
PARTS = [*PROJECTS, "together", "processes"]


class Bare(NamedTuple):
    seconds: float
    peak: int
    largest: int  # of any one process


class Baseline(NamedTuple):
    project: Project
    digest: str
    unlimited: Bare
    line: int
    by_hand: dict[int, Bare]  # by -j, down to the first that fits

    @property
    def best(self):
        fitting = [(jobs, run) for jobs, run in self.by_hand.items() if run.peak < self.line + MIB]
        return min(fitting, key=lambda each: each[1].seconds)


class Round(NamedTuple):
    name: str
    line: str
    by_hand: str
    against: float  # the time by hand
    seconds: float
    cpu: float  # the daemon's
    executions: list[dict]

    @property
    def ratio(self):
        return self.seconds / self.against


def bare(project, jobs=None):
    project.reset()
    began, peak, largest = time.perf_counter(), 0, 0
    with subprocess.Popen(project.command(jobs), cwd=project.folder, stdout=subprocess.DEVNULL) as build:
        while build.poll() is None:
            tree = descend([stat for stat in [processes.stat(build.pid)] if stat], {}, 0)
            sizes = [sum(size) for size in sizes_of(tree).values()]
            peak, largest = max(peak, sum(sizes)), max([largest, *sizes])
            time.sleep(0.05)
    assert build.returncode == 0, f"{project.name} does not build"
    return Bare(time.perf_counter() - began, peak, largest)


def baseline(project):
    unlimited, digest, by_hand = bare(project), project.digest(), {}
    line = unlimited.peak // 4
    for jobs in range(CORES, 0, -1):
        by_hand[jobs] = bare(project, jobs)
        if by_hand[jobs].peak <= line:
            break
    else:
        line = by_hand[1].peak * 5 // 4
    return Baseline(project, digest, unlimited, line // MIB * MIB, by_hand)


def admitted(site, baselines, *options, jobs=None):
    """Run these builds at once. Returns the time, the daemon's CPU time and their executions."""
    for each in baselines:
        each.project.reset()
    cpu = cpu_seconds(site.daemon.pid)
    began, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": None}
    clients = [
        site.spawn("run", "--quiet", *options, "--", *each.project.command(jobs), cwd=each.project.folder, **quiet)
        for each in baselines
    ]
    finished = [each for each, client in zip(baselines, clients, strict=True) if client.wait() == 0]
    seconds, cpu = time.perf_counter() - began, cpu_seconds(site.daemon.pid) - cpu
    assert all(each.project.digest() == each.digest for each in finished), "the outputs differ"
    ids = sorted(execution["id"] for execution in site.call("List", all=True)["executions"])
    return seconds, cpu, [site.show(id) for id in ids[-len(clients) :]]


def size(count):
    return f"{count // MIB}M"


def row(rounds):
    """The median round, with the range of the ratios, and the highest peaks and the failures of all rounds."""
    rounds = sorted(rounds, key=lambda each: each.ratio)
    median = rounds[len(rounds) // 2]
    peaks = zip(*([execution["memory_peak"] for execution in each.executions] for each in rounds), strict=True)
    outcomes = {execution["outcome"] for each in rounds for execution in each.executions}
    return [
        median.name,
        median.line,
        f"{median.against:.1f} s, {median.by_hand}",
        f"{median.seconds:.1f} s",
        ", ".join(outcomes - {"succeeded"}) or f"{median.ratio:.2f} ({rounds[0].ratio:.2f} to {rounds[-1].ratio:.2f})",
        " + ".join(size(max(each)) for each in peaks),
        sum((execution["branches"] or {}).get("holds", 0) for execution in median.executions),
        sum(execution["pauses"] for execution in median.executions),
        f"{median.cpu / median.seconds / CORES:.1%}",
    ]


def unwatched(project, jobs):
    """The time by hand. The runs of `bare` pay for being sampled."""
    project.reset()
    return timed(lambda: shell(" ".join(project.command(jobs)), project.folder))


def alone(each):
    name, jobs = f"{each.project.name} ({size(each.unlimited.peak)} bare)", each.best[0]
    by_hand = {count: unwatched(each.project, count) for count in {jobs, CORES}}
    with new_site() as site:
        site.start(**DEFAULT_CONFIG)
        for run in ("first run", "second run"):
            result = admitted(site, [each], "-m", size(each.line))
            yield Round(f"{name}, {run}", size(each.line), f"-j{jobs}", by_hand[jobs], *result)
        yield Round(f"{name}, room to spare", "none", f"-j{CORES}", by_hand[CORES], *admitted(site, [each], jobs=CORES))


def together(baselines):
    """By hand, they would run one after the other, each with the best -j that fits the pool."""
    pool = max(sum(each.unlimited.peak for each in baselines) // 4, *(each.line for each in baselines))
    by_hand = sum(min(run.seconds for run in each.by_hand.values() if run.peak <= pool) for each in baselines)
    with new_site() as site:
        site.start(**DEFAULT_CONFIG | {"memory": {"pool": size(pool), "headroom": None}})
        yield Round("all at once, first run", size(pool), "in turn", by_hand, *admitted(site, baselines))


def repeated(measure, what, count):
    return [row(rounds) for rounds in zip(*([*measure(what)] for _ in range(count)), strict=True)]


def many_processes():
    """They sleep, and one more keeps changing its size, so that the job is sampled as often as any is."""
    script = f"(while :; do dd if=/dev/zero of=/dev/null bs=40M count=4; sleep 0.1; done) 2>&- & seq {PROCESSES} | "
    script += f"xargs -P {PROCESSES} -I N sleep 600"
    with new_site() as site:
        id = site.start(**DEFAULT_CONFIG).submit("--", "sh", "-c", script)
        eventually(lambda: (site.show(id)["branches"] or {}).get("running") == PROCESSES, 60)
        wire, waits, began, cpu = site.wire(), [], time.monotonic(), cpu_seconds(site.daemon.pid)
        while time.monotonic() < began + 8:
            waits.append(timed(lambda: wire.call("org.varlink.service.GetInfo")))
            time.sleep(0.02)
        share = (cpu_seconds(site.daemon.pid) - cpu) / (time.monotonic() - began)
    table(
        ["Processes in one job", "Daemon's share of a core", "Median answer", "99th percentile"],
        [[PROCESSES, f"{share:.1%}", ms(percentile(waits, 0.5)), ms(percentile(waits, 0.99))]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_known_args()[0]
    chosen, rounds = options.only or PARTS, options.rounds
    sharing = [*TOGETHER] if "together" in chosen else []
    if names := [name for name in PROJECTS if name in chosen or name in sharing]:
        install()
        with new_site() as site:
            for name in names:
                (site.work / name).mkdir()
            baselines = {name: baseline(PROJECTS[name](site.work / name)) for name in names}
            rows = [each for name in names if name in chosen for each in repeated(alone, baselines[name], rounds)]
            rows += repeated(together, [baselines[name] for name in sharing], rounds) if sharing else []
        table(
            ["Build", "Line", "By hand", "admitd", "Ratio", "Peak", "Holds", "Pauses", "Daemon's share of the cores"],
            rows,
        )
    if "processes" in chosen:
        many_processes()


if __name__ == "__main__":
    main()
