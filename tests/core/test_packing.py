"""The packing benchmark's mixes on a simulated clock, so that a change to the rules shows at once."""

import heapq
from random import Random

import pytest

from admitd.core.quantities import MIB
from integration.benchmarks.mixes import LINE, MIXES, mostly_small, shrunk
from tests.core.simulation import CORE_SPEED, play
from tests.core.world import World


@pytest.mark.parametrize("name", MIXES)
def test_every_mix_finishes_near_the_line_without_an_eviction(name):
    mix, world = MIXES[name](Random(1)), World(LINE, total=8 * LINE)
    if name == "tenfold":
        play(shrunk(mix), world)
    result = play(mix, world)
    assert result.evictions == 0
    assert result.peak <= 1.1 * LINE


@pytest.mark.parametrize("seed", range(3))
def test_unknown_sizes_pack_three_times_as_tight_as_slots_for_the_largest(seed):
    mix = mostly_small(Random(seed))
    slots = [0.0] * (LINE // (max(job.mebibytes for job in mix) * MIB))
    for job in mix:
        heapq.heapreplace(slots, slots[0] + job.mebibytes * MIB / CORE_SPEED + job.hold)
    assert 3 * play(mix).seconds <= max(slots)
