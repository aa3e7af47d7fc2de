"""The finishing order, pauses and their bounds, paging out and eviction."""

import pytest

from admitd.core.effects import PageOut
from admitd.core.errors import NeverFits
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World

LATE_PEAK = (100, 75), (700, 10)


def grow(world, job, mebibytes):
    """As a real process does: in steps, and only while it is not paused. Returns whether it got there."""
    while world.use[job.id] < mebibytes * MIB and job.attempt.paused is None and not job.attempt.verdict:
        world.use[job.id] = min(world.use[job.id] + 8 * MIB, mebibytes * MIB)
        world.advance(0.01)
    return world.use[job.id] >= mebibytes * MIB


def test_a_reservation_follows_use_up_and_back_down():
    world = World(4 * GIB)
    job = world.run(use=GIB)
    world.sample()
    assert job.grant.reserved > GIB
    world.use[job.id] = 100 * MIB
    world.advance(12, step=1)
    assert 100 * MIB < job.grant.reserved < 130 * MIB


def test_jobs_of_unknown_size_leave_room_for_the_largest_to_finish_until_they_settle():
    world = World(1600 * MIB)
    jobs = [world.ask() for _ in range(16)]
    granted = world.granted
    assert sum(job.grant.reserved for job in granted[1:]) <= 0.4 * 1600 * MIB
    assert "of unknown size" in world.blockers(jobs[-1])[0].message
    for job in granted:
        world.start(job, use=85 * MIB)
    world.advance(11, step=1)
    assert world.granted


@pytest.mark.parametrize("is_learned", [False, True])
def test_the_oldest_job_on_its_first_rise_is_paused_for_a_learned_peak_but_not_for_an_assumed_one(is_learned):
    world = World()
    world.learn((100, 75), (700 if is_learned else 300, 10), command=("build", "a.c"))
    oldest = world.run(command=("other",))
    build = world.run(use=100 * MIB, command=("build", "a.c" if is_learned else "b.c"))
    world.busy = {oldest.id, build.id}
    assert grow(world, oldest, 450) != is_learned
    assert not grow(world, oldest, 600)
    assert f"execution {build.id} to reach its peak" in world.blockers(oldest)[0].message


@pytest.mark.parametrize("is_learned", [False, True])
def test_a_job_that_drifts_on_its_plateau_is_paused_for_a_learned_peak_but_not_for_an_assumed_one(is_learned):
    world = World()
    world.learn((100, 75), (700 if is_learned else 300, 10), command=("build", "a.c"))
    build = world.run(use=100 * MIB, command=("build", "a.c" if is_learned else "b.c"))
    plateau = 290 if is_learned else 390  # nearly all that the build's peak leaves
    level = world.run(use=plateau * MIB, command=("other",))
    world.busy = {level.id, build.id}
    world.advance(20, step=1)
    assert grow(world, level, plateau * 112 // 100) != is_learned
    assert not grow(world, level, plateau * 125 // 100)
    assert f"execution {build.id} to reach its peak" in world.blockers(level)[0].message


def test_room_for_a_rising_job_to_double_is_kept_from_guesses_but_not_from_fixed_requests():
    world = World()
    world.learn((200, 10), command=("build", "a.c"))
    world.run(400 * MIB)
    rising = world.run(command=("other",))
    assert grow(world, rising, 220)
    guess = world.ask(command=("build", "b.c"))
    assert "jobs that are expected to grow" in world.blockers(guess)[0].message
    assert world.ask(300 * MIB).state is State.RESERVED


def test_jobs_that_outgrow_their_learned_sizes_run_side_by_side_once_a_sibling_has_shown_the_new_size():
    world, commands = World(2 * GIB), [("convert", f"{index}.png") for index in range(5)]
    for command in commands:
        world.learn((20, 1), command=command)
    first, *others = (world.run(use=100 * MIB, command=command) for command in commands)
    assert grow(world, first, 350)
    world.end(first)
    for size in range(108, 351, 8):
        world.use |= {job.id: size * MIB for job in others}
        world.advance(0.01)
    assert [job.pauses for job in others] == [0] * 4


def race(world, jobs, mebibytes):
    """All grow at once, and the first three times as fast as the others. Returns those that got there."""
    for _ in range(mebibytes // 8):
        for job in jobs:
            if job.attempt.paused is None:
                world.use[job.id] = min(world.use[job.id] + (24 if job is jobs[0] else 8) * MIB, mebibytes * MIB)
        world.advance(0.01)
    assert not any(job.attempt.verdict for job in jobs)
    return [job for job in jobs if world.use[job.id] == mebibytes * MIB]


def test_jobs_wait_inside_their_learned_sizes_while_a_sibling_that_has_outgrown_its_own_needs_the_room():
    world, commands = World(), [("convert", f"{index}.png") for index in range(7)]
    for command in commands:
        world.learn((120, 1), command=command)
    jobs = [world.run(use=10 * MIB, command=command) for command in commands]
    assert race(world, jobs, 480) == jobs[:1] and not jobs[0].pauses


def test_a_crowd_of_brief_jobs_whose_sizes_have_changed_does_not_rely_on_the_first_new_size():
    world, commands = World(2 * GIB), [("convert", f"{index}.png") for index in range(10)]
    for command in commands:
        world.learn((20, 1), command=command)
    first, *jobs = (world.run(use=100 * MIB, command=command) for command in commands)
    world.use[first.id] = 350 * MIB
    world.sample()
    world.end(first)
    assert race(world, jobs, 900) == jobs[:1]


def test_a_learned_size_stays_in_doubt_while_a_sibling_that_left_its_own_behind_is_running():
    world, commands = World(2 * GIB), [("convert", f"{index}.png") for index in range(3)]
    for command in commands:
        world.learn((100, 1), command=command)
    world.learn((600, 1), command=("convert", "large.png"))
    far, near, within = (world.run(use=100 * MIB, command=command) for command in commands)
    assert grow(world, far, 300) and grow(world, near, 140)
    world.advance(0.1)
    assert [world.core.outgrows_at(job) > 600 * MIB for job in (far, near, within)] == [True, True, False]


def test_a_learned_peak_is_not_given_to_a_job_that_may_never_end():
    world = World()
    world.learn(*LATE_PEAK, command=("build",))
    build, other = world.run(use=100 * MIB, command=("build",)), world.run(command=("other",))
    world.busy = {build.id, other.id}
    assert not grow(world, other, 600)
    assert f"execution {build.id} to reach its peak" in world.blockers(other)[0].message
    world.advance(75, step=1)
    assert grow(world, build, 700) and not build.pauses
    world.end(build)
    world.sample()
    assert grow(world, other, 600) and not other.attempt.verdict


def test_the_flat_stretch_before_a_late_peak_is_shared_with_a_job_that_ends_first():
    world = World()
    world.learn(*LATE_PEAK, command=("build",))
    world.learn((600, 20), command=("other",))
    build = world.run(use=100 * MIB, command=("build",))
    other = world.run(command=("other",))
    assert grow(world, other, 600) and world.use[build.id] + world.use[other.id] == 700 * MIB


def test_late_peaks_overlap_only_as_far_as_each_can_be_had_by_waiting():
    world = World(2 * GIB)
    world.learn(*LATE_PEAK, name="build")
    for _ in range(20):
        world.ask(name="build")
    jobs = [world.start(job, 100 * MIB) for job in world.granted]
    assert len(jobs) > 2 * GIB // (700 * MIB) + 3
    while jobs:
        world.busy = set(world.use)
        world.advance(75, step=1)
        done = [job for job in jobs if grow(world, job, 700)]
        assert done and sum(world.use.values()) <= 2 * GIB * 1.03
        for job in done:
            world.end(job)
            jobs.remove(job)
            assert job.attempt.outcome is Outcome.SUCCEEDED
        world.sample()
        jobs += [world.start(job, 100 * MIB) for job in world.granted]
    assert not world.core.jobs


@pytest.mark.parametrize(("before", "least", "most"), [(0.1, 680, 730), (40, 370, 470), (79, 110, 150)])
def test_the_earlier_its_peak_the_more_a_job_starts_with(before, least, most):
    world = World(2 * GIB)
    world.learn((100, before), (700, 1), (100, 80 - before), name="build")
    whole = world.run(2 * GIB)
    job, _ = world.ask(name="build"), world.ask(name="build")
    world.end(whole)
    assert least * MIB <= job.grant.reserved <= most * MIB


def test_room_that_a_job_has_yet_to_grow_into_is_kept_from_requests_until_its_peak_is_over():
    world = World()
    world.learn((600, 10), (100, 80), command=("build",))
    world.learn((500, 5), command=("other",))
    build = world.run(use=10 * MIB, command=("build",))
    world.busy = {build.id}
    other = world.ask(command=("other",))
    world.advance(1)
    assert build.grant.reserved < 100 * MIB and "jobs that are expected to grow" in world.blockers(other)[0].message
    assert grow(world, build, 600) and other.state is State.WAITING
    world.use[build.id] = 100 * MIB
    world.advance(15, step=1)
    assert other.state is State.RESERVED


def test_the_first_in_the_order_is_not_paused_for_room_that_a_later_job_does_not_use_yet():
    world = World()
    world.learn((400, 10), command=("first",))
    world.learn((500, 20), command=("later",))
    first, later = world.run(command=("first",)), world.run(use=10 * MIB, command=("later",))
    world.busy = {first.id, later.id}
    assert grow(world, first, 600) and not first.pauses


def test_a_brief_job_does_not_count_on_the_end_of_a_long_one():
    world = World()
    world.learn((600, 7200), command=("long",))
    world.learn((50, 30), (300, 10), name="brief")
    world.run(use=600 * MIB, command=("long",))
    for _ in range(10):
        world.ask(name="brief")
    assert grow(world, world.start(world.granted[0]), 300)


@pytest.mark.parametrize("busy", [False, True])
def test_a_job_is_not_paused_for_a_small_one_that_never_ends(busy):
    world = World()
    small = world.run(use=5 * MIB, command=("server",))
    world.busy = {small.id} if busy else set()
    world.advance(15, step=1)
    job = world.run(command=("large",))
    assert grow(world, job, 1040) and not job.pauses
    assert not grow(world, job, 1200) and job.attempt.verdict.outcome is Outcome.MEMORY_LIMIT
    assert not small.attempt.verdict


def stuck_behind(world, **holder):
    """An elastic job that needs what a job of 600M holds."""
    other, job = world.run(600 * MIB, use=600 * MIB, **holder), world.run(command=("grower",))
    world.busy = {other.id, job.id}
    assert not grow(world, job, 700) and job.attempt.paused
    return other, job


def test_a_pause_ends_at_its_bound_whatever_the_others_do():
    world = World()
    other, job = stuck_behind(world)
    assert "1m at most" in world.blockers(job)[0].remedy
    world.advance(59, step=1)
    assert job.attempt.paused
    world.advance(2, step=1)
    assert not job.attempt.paused and not grow(world, job, 700)
    assert (job.attempt.verdict.outcome, other.attempt.verdict) == (Outcome.EVICTED, None)


def test_the_bound_is_the_work_that_an_eviction_would_lose():
    world = World()
    other, job = world.run(600 * MIB, use=600 * MIB), world.run(use=100 * MIB)
    world.busy = {other.id, job.id}
    world.advance(1000, step=5)
    grow(world, job, 700)
    world.advance(990, step=5)
    assert job.attempt.paused
    world.advance(20, step=5)
    assert not job.attempt.paused


def test_a_pause_goes_on_for_a_job_that_is_expected_to_end_until_that_is_far_past_its_time():
    world = World()
    world.learn((600, 500), name="holder")
    _, job = stuck_behind(world, name="holder")
    world.advance(1500, step=5)
    assert job.attempt.paused
    world.advance(100, step=5)
    assert not job.attempt.paused


def test_a_job_that_should_work_and_stands_idle_is_not_waited_for():
    """It may be waiting for a lock that the paused job holds."""
    world = World()
    world.learn((600, 5000), name="holder")
    other, job = stuck_behind(world, name="holder")
    world.busy.remove(other.id)
    world.advance(65, step=1)
    assert not job.attempt.paused


def test_a_paused_job_gets_its_room_before_a_request_does():
    world = World()
    other, job = stuck_behind(world)
    request = world.ask(600 * MIB)
    world.end(other)
    world.sample()
    assert not job.attempt.paused and request.state is State.WAITING


def test_a_job_that_waits_only_for_a_larger_unknown_one_holds_back_no_other_request():
    world = World()
    first, second = world.run(command=("one",)), world.run(command=("two",))
    grow(world, first, 450)
    assert not grow(world, second, 440)
    assert world.ask(50 * MIB).state is State.RESERVED


def test_paused_time_does_not_count_toward_the_timeout():
    world = World()
    world.learn((600, 500), name="holder")
    other, job = world.run(600 * MIB, use=600 * MIB, name="holder"), world.run(timeout=10)
    world.busy.add(other.id)
    grow(world, job, 500)
    world.advance(100, step=1)
    assert job.attempt.paused and not job.attempt.verdict
    world.end(other)
    world.advance(8, step=1)
    assert not job.attempt.verdict
    world.advance(3, step=1)
    assert job.attempt.verdict.outcome is Outcome.DEADLINE_EXCEEDED


def at_the_line(world):
    """A learned job, an old one and a young one. The old one must go on, and the pool is too small for all."""
    world.learn((200, 5), name="learned")
    old = world.run(use=100 * MIB, command=("old",))
    world.busy.add(old.id)
    world.advance(100, step=1)
    young = world.run(use=200 * MIB, command=("young",))
    world.advance(20, step=1)
    learned = world.run(use=200 * MIB, name="learned")
    while not grow(world, old, 700) and not old.attempt.verdict:
        world.advance(10, step=1)
    return learned, old, young


def test_the_victim_is_the_one_that_loses_least_work_and_is_not_inside_a_learned_size():
    learned, old, young = at_the_line(World())
    assert (learned.attempt.verdict, old.attempt.verdict) == (None, None)
    assert young.attempt.verdict.outcome is Outcome.EVICTED


def test_with_swap_a_job_is_paged_out_instead_and_comes_back_when_there_is_room():
    world = World()
    world.has_swap = True
    jobs = _, old, _ = at_the_line(world)
    (paged,) = (effect.job for effect in world.effects if isinstance(effect, PageOut))
    world.swapped[paged.id] = world.use[paged.id]
    world.advance(10, step=1)
    assert paged.attempt.paused and not any(job.attempt.verdict for job in jobs)
    world.end(old)
    world.sample()
    assert not paged.attempt.paused and paged.grant.reserved >= 200 * MIB


def test_a_retry_gets_twice_the_room_and_retries_are_counted():
    world = World(GIB)
    job = world.ask(100 * MIB, retry=2)
    sizes = []
    while job.state is State.RESERVED:
        sizes.append(job.grant.reserved // MIB)
        world.start(job, use=900 * MIB)
        world.sample()
        world.end(job, None)
    assert (sizes, job.attempt.outcome) == ([100, 200, 400], Outcome.MEMORY_LIMIT)


def test_the_backstop_is_what_fixed_jobs_leave_and_a_margin():
    world = World(4 * GIB)
    world.run(GIB)
    assert 3 * GIB + world.core.policy.tolerance < world.core.budget.backstop < 3.5 * GIB


def test_a_paused_parent_runs_again_when_nothing_else_is_left_to_free_room():
    world = World(4 * GIB, total=GIB + 256 * MIB)
    other, parent = world.run(600 * MIB, use=600 * MIB), world.run(use=10 * MIB)
    world.ask(2 * GIB, parent=parent)
    world.use[parent.id] = 450 * MIB
    world.sample()
    assert parent.attempt.paused is not None
    world.foreign = 600 * MIB
    world.end(other)
    world.sample()
    assert parent.attempt.paused is None


def pipeline(world, memory=None):
    first = world.ask(memory, command=("produce",), writes=("p",), detached=False)
    return first, world.ask(memory, command=("consume",), reads=("p",), detached=False)


def test_partners_never_wait_for_each_other_however_well_they_are_known():
    world = World(max_running=1)
    for _ in range(3):
        jobs = [world.start(job) for job in pipeline(world)]
        assert all(grow(world, job, 470) for job in jobs)
        for job in jobs:
            world.end(job)


def test_partners_are_paused_together():
    world = World()
    other = world.run(500 * MIB)
    first, second = map(world.start, pipeline(world))
    assert not grow(world, first, 600) and second.attempt.paused
    world.end(other)
    world.sample()
    assert not (first.attempt.paused or second.attempt.paused)


def test_partners_that_can_never_fit_together_are_refused_at_once():
    with pytest.raises(NeverFits, match="with execution 1 at the other end of its pipe"):
        pipeline(World(), 600 * MIB)


def test_many_writers_of_one_pipe_are_not_one_family():
    world = World()
    world.run(100 * MIB, reads=("p",), detached=False)
    writers = [world.ask(600 * MIB, writes=("p",), detached=False) for _ in range(3)]
    assert [job.state for job in writers] == [State.RESERVED, State.WAITING, State.WAITING]
