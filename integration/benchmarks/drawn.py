"""Workloads drawn at random, on the simulated clock. They show faults of the policy that no recorded trace has."""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor
from random import Random

from admitd.core.quantities import MIB
from admitd.simulation import baselines
from admitd.simulation.host import Host
from admitd.simulation.trace import Task
from integration.benchmarks.tools import table

SHAPES = (  # a job's use over its time, as shares of its peak
    (1,) * 16,
    tuple((step + 1) / 16 for step in range(16)),
    (0.2,) * 13 + (0.6, 1, 1),
    (0.7, 1, 0.6) + (0.25,) * 13,
    (0.3, 0.6, 1, 0.3) * 4,
    (0.3,) * 5 + (0.6,) * 5 + (1,) * 6,
)
GROWN = (1.4, 2, 4)
WORKLOADS = 60


class Workload:
    """20 to 60 commands of up to four programs, of 200M to 6G and 5 s to 50 minutes. Each run varies by 8%."""

    def __init__(self, seed):
        self._random = random = Random(seed)
        programs = [
            (f"tool{index}", random.choice(SHAPES), 200 * 30 ** random.random(), 5 * 600 ** random.random())
            for index in range(random.randint(1, 4))
        ]
        self._commands = [
            (name, shape, size * random.uniform(0.7, 1.3), seconds * random.uniform(0.7, 1.3))
            for name, shape, size, seconds in random.choices(programs, k=random.randint(20, 60))
        ]
        self.pool = int(max(size for _, _, size, _ in self._commands) * random.uniform(2.5, 8) * MIB)

    def play(self, host, scale=1):
        """The gain over slots for the largest job, the evictions, and the share of the work that they lost."""
        runs = [
            (name, shape, scale * size * self._random.uniform(0.92, 1.08), seconds * self._random.uniform(0.92, 1.08))
            for name, shape, size, seconds in self._commands
        ]
        slot = max(size for _, _, size, _ in runs)
        tasks = [
            Task((name, f"{index}.in"), seconds, tuple(size * share for share in shape), declared_mib=slot)
            for index, (name, shape, size, seconds) in enumerate(runs)
        ]
        played, work = host.play(tasks), sum(task.seconds for task in tasks)
        return (
            baselines.first_fit(tasks, self.pool, None) / played.seconds,
            played.evictions,
            played.seconds_lost / work,
        )


def passes(seed):
    workload = Workload(seed)
    host = Host(workload.pool)
    results = [workload.play(host), workload.play(host)]
    for factor in GROWN:
        workload.play(host := Host(workload.pool), 1 / factor)
        results.append(workload.play(host))
    return results


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=Random().randrange(1000))
    seed = parser.parse_known_args()[0].seed
    with ProcessPoolExecutor() as workers:
        results = list(workers.map(passes, range(seed * WORKLOADS, (seed + 1) * WORKLOADS)))
    names, rows = ["First pass", "Second pass", *(f"At {factor} times the learned sizes" for factor in GROWN)], []
    for name, played in zip(names, zip(*results, strict=True), strict=True):
        gains, evictions, lost = zip(*played, strict=True)
        gain = f"{statistics.geometric_mean(gains):.2f} ({min(gains):.2f})"
        rows.append([name, gain, sum(evictions), f"{statistics.mean(lost):.1%}"])
    table([f"{WORKLOADS} workloads (seed {seed})", "Mean gain (least)", "Evictions", "Work lost"], rows)


if __name__ == "__main__":
    main()
