"""The job mixes of the packing benchmark, for a 3 GiB line. The tests also play them on a simulated clock."""

from random import Random
from typing import NamedTuple

from admitd.simulation.trace import Task

LINE = 3 << 30
INTERPRETER, START_UP = 4, 0.02  # of the benchmark's worker


class Work(NamedTuple):
    mebibytes: int
    grow: float  # seconds; 0 is as fast as the machine can
    hold: float
    sleep: float = 0  # before it allocates anything


def mostly_small(random: Random) -> list[Work]:
    jobs = [Work(random.randint(30, 90), 0, random.uniform(1.5, 2.5)) for _ in range(43)]
    jobs += [Work(random.randint(700, 900), 0, random.uniform(1.5, 2.5)) for _ in range(5)]
    return random.sample(jobs, len(jobs))


def late_starters(random: Random) -> list[Work]:
    """The large jobs look like the smallest at first."""
    jobs = [Work(random.randint(15, 120), random.uniform(0, 0.5), random.uniform(1, 3)) for _ in range(56)]
    jobs += [Work(random.randint(650, 950), 0, random.uniform(0.5, 1.5), random.uniform(0.5, 1.5)) for _ in range(4)]
    return random.sample(jobs, len(jobs))


def all_large(random: Random) -> list[Work]:
    return [Work(random.randint(600, 900), 0, random.uniform(1, 2)) for _ in range(12)]


def slow_growth(random: Random) -> list[Work]:
    return [Work(random.randint(250, 550), random.uniform(2, 4), 0.5) for _ in range(18)]


def tenfold(random: Random) -> list[Work]:
    """Run after the same commands at a tenth of the size, so that every learned size is wrong."""
    return [Work(random.randint(400, 700), 0, random.uniform(1, 2)) for _ in range(24)]


def most_of_the_pool(random: Random) -> list[Work]:
    return [Work(1840, 0, random.uniform(0.5, 1)) for _ in range(6)]


def shrunk(jobs: list[Work]) -> list[Work]:
    return [Work(job.mebibytes // 10, 0, 0.2) for job in jobs]


def as_trace(jobs: list[Work], mebibytes_a_second: float = 2000) -> list[Task]:
    """How fast a worker can allocate depends on the machine."""

    def task(index: int, work: Work) -> Task:
        busy, idle = work.mebibytes / mebibytes_a_second, START_UP + work.sleep
        seconds = idle + work.grow + busy + work.hold
        grown = (min(max(seconds * point / 100 - idle, 0) / (work.grow + busy), 1) for point in range(1, 101))
        memory = tuple(INTERPRETER + share * work.mebibytes for share in grown)
        return Task(("python3", "worker.py", f"job{index}"), seconds, memory, cores=(START_UP + busy) / seconds)

    return [task(*each) for each in enumerate(jobs)]


MIXES = {mix.__name__: mix for mix in (mostly_small, late_starters, all_large, slow_growth, tenfold, most_of_the_pool)}
