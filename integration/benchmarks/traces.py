"""Recorded runs on the simulated clock, with no size declared: a trace of your own, samples of it, and real tools."""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from msgspec.structs import replace

from admitd.core.quantities import GIB, MIB, format_size
from admitd.simulation import baselines, trace
from admitd.simulation.host import Host
from integration.benchmarks.tools import table

RECORDED = sorted((Path(__file__).parents[2] / "tests" / "traces").glob("*.jsonl"))
SAMPLE_SIZES = (30, 60, 120)


def read(path):
    return trace.read(path.read_text().splitlines(), path.name)


def two_passes(tasks, pool):
    """For each pass: how many times as fast as the declared sizes it is, and the pass."""
    host, declared = Host(pool), baselines.first_fit(tasks, pool, None)
    return [(declared / (played := host.play(tasks)).seconds, played._replace(use=[])) for _ in range(2)]


def whole(tasks, pool):
    work, rows = sum(task.seconds for task in tasks), []
    for name, (gain, played) in zip(("First", "Second"), two_passes(tasks, pool), strict=True):
        figures = f"{played.peak / pool:.0%}", played.pauses, played.evictions, f"{played.seconds_lost / work:.2%}"
        rows.append([f"{name} pass", f"{played.seconds:,.0f} s", f"{gain:.2f}", *figures])
    for name, baseline in (("Declared sizes", baselines.first_fit), ("Lower bound", baselines.lower_bound)):
        rows.append([name, f"{baseline(tasks, pool, None):,.0f} s", *[""] * 5])
    table(
        [f"{len(tasks)} jobs in {format_size(pool)}", "Time", "Gain", "Peak", "Pauses", "Evictions", "Work lost"], rows
    )


def samples(tasks, pool, seed):
    """They are drawn from every second job, which the policy was not tuned on."""
    random, rows = Random(seed), []
    for size in (pool // 2, pool, pool * 2):
        fitting = [task for task in tasks[1::2] if task.declared_mib * MIB <= size]
        drawn = [random.sample(fitting, min(count, len(fitting))) for count in SAMPLE_SIZES * 4]
        with ProcessPoolExecutor() as workers:
            results = list(workers.map(two_passes, drawn, [size] * len(drawn)))
        rows.append(row := [f"{len(drawn)} in {format_size(size)}"])
        for passes in zip(*results, strict=True):
            gains = [gain for gain, _ in passes]
            row += [f"{statistics.mean(gains):.2f} ({min(gains):.3f})", sum(each.evictions for _, each in passes)]
    table([f"Samples (seed {seed})", "First pass: mean gain (least)", "Evictions", "Second pass", "Evictions"], rows)


def real_tools():
    """The pool is three times the largest peak, and the comparison is with three slots."""
    rows = []
    for path in RECORDED:
        tasks = read(path)
        largest = max(max(task.peak for task in tasks), 512 * MIB // 3)
        passes = two_passes([replace(task, declared_mib=largest / MIB) for task in tasks], 3 * largest)
        figures = [figure for gain, played in passes for figure in (f"{gain:.2f}", played.evictions)]
        rows.append([f"{path.stem}, {len(tasks)} jobs", *figures])
    table(["Against three slots", "First pass: gain", "Evictions", "Second pass", "Evictions"], rows)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--trace", type=Path, help="a trace in which every job has `declared_mib`")
    parser.add_argument("--pool", type=int, default=64, metavar="GIB")
    parser.add_argument("--seed", type=int, default=Random().randrange(1000))
    options, _ = parser.parse_known_args()
    if options.trace:
        whole(tasks := read(options.trace), options.pool * GIB)
        samples(tasks, options.pool * GIB, options.seed)
    real_tools()


if __name__ == "__main__":
    main()
