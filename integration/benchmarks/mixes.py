"""The job mixes of the packing benchmark, for a 3 GiB line. The tests of core play them on a simulated clock."""

from random import Random
from typing import NamedTuple

LINE = 3 << 30


class Work(NamedTuple):
    mebibytes: int
    grow: float  # seconds; 0 is as fast as the machine can
    hold: float


def mostly_small(random: Random) -> list[Work]:
    jobs = [Work(random.randint(30, 90), 0, random.uniform(1.5, 2.5)) for _ in range(43)]
    jobs += [Work(random.randint(700, 900), 0, random.uniform(1.5, 2.5)) for _ in range(5)]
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


MIXES = {mix.__name__: mix for mix in (mostly_small, all_large, slow_growth, tenfold, most_of_the_pool)}
