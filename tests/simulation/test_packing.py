"""The packing benchmark's mixes and the recorded traces on a simulated clock, so that a change of policy shows."""

from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from admitd.core.quantities import MIB
from admitd.simulation import baselines, trace
from admitd.simulation.host import Host
from integration.benchmarks.mixes import LINE, MIXES, as_trace, shrunk

TRACES = sorted((Path(__file__).parents[1] / "traces").glob("*.jsonl"))


def in_slots(tasks, pool):
    """The time with as many slots as the largest job allows."""
    largest = max(task.peak for task in tasks) / MIB
    return baselines.first_fit([replace(task, declared_mib=largest) for task in tasks], pool, None)


@pytest.mark.parametrize("name", MIXES)
def test_every_mix_finishes_near_the_line_and_once_learned_as_fast_as_slots(name):
    mix, host = MIXES[name](Random(1)), Host(LINE)
    if name == "tenfold":
        host.play(as_trace(shrunk(mix)))
    first, second = host.play(as_trace(mix)), host.play(as_trace(mix))
    assert (first.evictions, second.evictions, second.pauses) == (0, 0, 0)
    assert first.peak <= 1.05 * LINE and second.peak <= LINE
    assert first.seconds <= sum(task.seconds for task in as_trace(mix)) * 1.1
    assert second.seconds <= 1.1 * in_slots(as_trace(mix), LINE)


@pytest.mark.parametrize("name", ["mostly_small", "late_starters"])
@pytest.mark.parametrize("seed", range(3))
def test_unknown_sizes_pack_three_times_as_tight_as_slots_for_the_largest(name, seed):
    tasks = as_trace(MIXES[name](Random(seed)))
    played = Host(LINE).play(tasks)
    assert 3 * played.seconds <= in_slots(tasks, LINE) and played.peak <= LINE


@pytest.mark.parametrize("seed", range(6))
def test_jobs_whose_learned_sizes_are_all_far_too_small_are_not_evicted(seed):
    mix, host = MIXES["tenfold"](Random(seed)), Host(LINE, cores=2)
    host.play(as_trace(shrunk(mix)))
    assert host.play(as_trace(mix)).evictions == 0


def test_jobs_that_allocate_at_once_are_sampled_as_quickly_as_the_daemon_would():
    played = Host(LINE, cores=2).play(as_trace(MIXES["most_of_the_pool"](Random(1))))
    assert played.evictions == 0 and played.peak <= 1.05 * LINE


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
def test_real_tools_keep_their_work_in_three_times_their_largest_peak(path):
    tasks = trace.read(path.read_text().splitlines(), path.name)
    host = Host(pool := max(3 * max(task.peak for task in tasks), 512 * MIB))
    first, second = host.play(tasks), host.play(tasks)
    assert first.seconds_lost <= 0.01 * sum(task.seconds for task in tasks) and second.evictions == 0
    assert second.peak <= pool and second.seconds <= 1.01 * first.seconds


@pytest.mark.parametrize("seed", range(3))
def test_long_jobs_whose_late_peaks_vary_from_run_to_run_are_not_evicted(seed):
    random, host = Random(seed), Host(64 << 30)
    times = [random.uniform(2000, 20_000) for _ in range(30)]

    def job(index):
        shape, factor = (4200,) * 7 + (6000, 8000, 10_000), random.uniform(0.85, 1.15)
        return trace.Task(("align", f"{index}.fa"), times[index], tuple(factor * size for size in shape))

    assert [host.play([job(index) for index in range(30)]).evictions for _ in range(4)] == [0] * 4


@pytest.mark.parametrize("shape", [(0.7, 1, 0.6, *[0.25] * 13), (0.3, 0.6, 1, 0.3) * 4], ids=["early", "repeated"])
@pytest.mark.parametrize("seed", range(3))
def test_jobs_that_peak_soon_after_their_start_are_no_slower_than_slots_once_learned(shape, seed):
    random, host = Random(seed), Host(pool := 8 << 30)
    tasks = [
        trace.Task(("sort", f"{index}.csv"), random.uniform(45, 80), tuple(size * share for share in shape))
        for index, size in enumerate(random.uniform(1000, 1800) for _ in range(30))
    ]
    host.play(tasks)
    second = host.play(tasks)
    assert second.seconds <= in_slots(tasks, pool) and second.evictions == 0
