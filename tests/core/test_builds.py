"""Branches on the simulated clock: how fast builds end, and how they share a pool with each other and with jobs."""

from random import Random

import pytest

from admitd.core.builds import build
from admitd.core.effects import Hold, Learned, Relimit
from admitd.core.job.model import State
from admitd.core.quantities import GIB, MIB
from tests.core.building import Make, Step, compiler, play, recorded
from tests.core.world import World


def compiles(count, least, most, seed=1):
    random = Random(seed)
    return [(size := random.uniform(least, most), size / 200 * random.uniform(0.7, 1.3)) for _ in range(count)]


def on_two_cores(steps):
    return sum(seconds for _, seconds in steps) / 2


@pytest.mark.parametrize("is_fixed", [True, False])
def test_unlimited_jobs_keep_the_cores_busy_inside_the_line(is_fixed):
    world, steps = World(pool=16 * GIB if is_fixed else 600 * MIB), compiles(24, 60, 160)
    make = Make(world, steps, 600 * MIB if is_fixed else None)
    seconds, peak = play(world, make)
    assert seconds < 1.15 * on_two_cores(steps)
    assert (peak <= 600 * MIB, make.job.pauses) == (True, 0)


def test_a_driver_is_held_before_it_has_started_everything():
    world = World()
    assert play(world, Make(world, compiles(100, 20, 30), 150 * MIB))[1] <= 150 * MIB


def test_with_room_to_spare_nothing_is_held():
    world = World(pool=16 * GIB)
    make = Make(world, compiles(16, 60, 160))
    play(world, make)
    assert make.job.attempt.branches.holds == 0
    assert not any(isinstance(effect, Hold) and effect.pids for effect in world.effects)


@pytest.mark.parametrize("pool", [400, 900])
def test_builds_share_a_pool_without_a_pause(pool):
    world = World(pool=pool * MIB)
    makes = [Make(world, compiles(6, 100, 200, seed), cwd=f"/{seed}", command=("make", f"{seed}")) for seed in range(3)]
    assert play(world, *makes)[1] <= pool * MIB
    assert [make.job.pauses for make in makes] == [0, 0, 0]


def test_a_build_does_not_wait_for_the_room_that_it_once_took():
    world, steps = World(pool=4 * GIB), compiles(10, 150, 160)
    assert play(world, Make(world, steps))[1] > GIB
    world.run(3500 * MIB, use=3500 * MIB)
    again = Make(world, steps)
    assert again.job.state is State.RESERVED
    assert play(world, again)[1] <= 4 * GIB


def test_the_next_run_knows_what_the_branches_need():
    world, steps = World(), compiles(6, 290, 300)
    play(world, Make(world, steps, 450 * MIB))
    again = Make(world, steps, 380 * MIB)
    assert play(world, again)[1] <= 380 * MIB


def test_a_rebuild_keeps_room_for_its_one_large_step_only_while_that_runs():
    world, steps = World(pool=16 * GIB), compiles(20, 130, 180)
    steps.insert(10, (330, 1))
    (first, _), (second, peak) = (play(world, Make(world, steps, 450 * MIB)) for _ in range(2))
    assert second < 1.15 * on_two_cores(steps) < first
    assert peak <= 450 * MIB


@pytest.mark.parametrize("pool", [450 * MIB, 16 * GIB])
def test_a_rebuild_finishes_although_its_steps_have_grown(pool):
    world, steps = World(pool=pool, headroom=0), compiles(8, 130, 160)
    play(world, Make(world, steps, 450 * MIB))
    grown = Make(world, [(2.3 * size, seconds) for size, seconds in steps], 450 * MIB)
    play(world, grown)
    assert grown.overrun == 0


def test_only_the_largest_commands_of_a_kind_are_remembered(monkeypatch):
    monkeypatch.setattr(build, "BUILDS", build.BUILDS._replace(commands=3))
    world = World()
    play(world, Make(world, [(size, 0.5) for size in (20, 90, 30, 80, 70, 40)], 400 * MIB))
    learned = [effect.history for effect in world.effects if isinstance(effect, Learned)]
    assert [sorted(history.commands) for history in learned if history.commands] == [[2, 4, 5]]


def test_steps_that_get_ever_larger_finish_in_both_runs():
    """As cargo's do, where many small crates come before and after the large ones."""
    small = compiles(25, 20, 50)
    world, steps = World(), [*small, (65, 0.5), (117, 0.8), (30, 0.2), (180, 1.5), (120, 1), *small, *small]
    for _ in range(2):
        assert play(world, Make(world, steps, 257 * MIB))[1] <= 257 * MIB


def test_a_few_tiny_steps_do_not_let_a_crowd_of_large_ones_start_in_a_tight_build():
    world = World(pool=16 * GIB)
    steps = [*compiles(8, 30, 40), *[(4, 0.3)] * 6, *compiles(16, 120, 130)]
    assert play(world, Make(world, steps, 300 * MIB))[1] <= 300 * MIB


def test_a_compiler_that_has_only_been_asked_for_its_version_is_still_unknown():
    world = World(pool=16 * GIB)
    steps = [compiler(14, 0.06), *(compiler(*step)._replace(after=[0]) for step in compiles(16, 150, 160))]
    assert play(world, Make(world, steps, 300 * MIB))[1] <= 300 * MIB


def test_a_build_keeps_to_its_quota():
    world = World(pool=4 * GIB, quotas={"user": 500 * MIB})
    assert play(world, Make(world, compiles(12, 100, 160)))[1] <= 500 * MIB


def test_a_launchers_runaway_costs_no_other_job_its_life():
    world = World(pool=GIB)
    other = world.run(use=300 * MIB, command=("server",))
    world.advance(200, step=10)
    launcher = Make(world, [(50, 1), (3000, 6), (50, 1)], jobs=1, launcher=True)
    play(world, launcher)
    assert (launcher.job.attempt.branches.killed, launcher.job.pauses, other.attempt.verdict) == (1, 0, None)


def test_two_large_first_steps_leave_each_other_room_to_finish():
    """Until one of a kind has ended, the second must be held early enough for the first to need most of the room."""
    steps = [(380, 3), (380, 3), *compiles(12, 100, 180)]
    world = World()
    assert play(world, Make(world, steps, 500 * MIB))[1] <= 500 * MIB


@pytest.mark.parametrize(("project", "line"), [("re2", 364), ("googletest", 539), ("leveldb", 392)])
def test_real_compilers_in_a_quarter_of_their_memory_are_nearly_as_quick_as_by_hand(project, line):
    world, steps = World(), recorded(project)
    by_hand, _ = play(spacious := World(pool=16 * GIB), Make(spacious, steps, jobs=2))
    for _ in range(2):
        seconds, peak = play(world, Make(world, steps, line * MIB))
        assert (seconds < 1.15 * by_hand, peak <= line * MIB) == (True, True)


def test_real_crates_finish_in_one_and_a_half_times_the_largest():
    world = World()
    for _ in range(2):
        assert play(world, Make(world, recorded("crates"), 256 * MIB))[1] <= 256 * MIB


@pytest.mark.parametrize("places", [(0, 0, 0), (3, 5, 7, 9, 11)])
def test_nearly_empty_sources_do_not_hide_how_large_the_others_are(places):
    world, steps = World(), [step._replace(after=[]) for step in recorded("googletest")[:15]]
    work = on_two_cores((0, step.curve[-1][0]) for step in steps)
    for place in places:
        steps.insert(place, Step("cc1plus", [], [(0.03, 4)]))
    seconds, peak = play(world, Make(world, steps, 539 * MIB))
    assert (seconds < 1.25 * work, peak <= 539 * MIB) == (True, True)


@pytest.mark.parametrize("before", [0, 8])
def test_the_pool_lends_what_held_branches_keep_from_one_that_needs_nearly_all_of_the_limit(before):
    world = World()
    make = Make(world, [*compiles(before, 100, 150), (480, 3), (480, 3), *compiles(4, 100, 150)], 500 * MIB)
    play(world, make)
    assert (make.overrun, make.job.grant.reserved) == (0, 500 * MIB)
    assert any(isinstance(effect, Relimit) for effect in world.effects)


@pytest.mark.parametrize("memory", [1000 * MIB, None])
def test_with_nothing_to_borrow_the_first_branch_may_need_nine_tenths_of_the_room(memory):
    world = World(pool=1000 * MIB, headroom=0)
    assert play(world, Make(world, [(900, 3), (900, 3)], memory))[1] <= 1000 * MIB


def test_a_loan_lasts_until_the_kernel_has_freed_the_branch_that_it_was_for():
    class SlowToFree(Make):
        freeing = 0

        def advance(self, share):
            before = super().usage().memory
            super().advance(share)
            self.freeing = max(before - super().usage().memory, 0)

        def usage(self):
            return (usage := super().usage())._replace(memory=usage.memory + self.freeing)

    world = World()
    make = SlowToFree(world, [(480, 3), (480, 3)], 500 * MIB)
    assert play(world, make)[1] > 500 * MIB
    assert make.overrun == 0


def test_a_loan_does_not_save_a_branch_that_cannot_fit_alone():
    world = World()
    make = Make(world, [(560, 3), (560, 3)], 500 * MIB)
    with pytest.raises(AssertionError, match=r"limit of 500M.*cc alone reached"):
        play(world, make)
