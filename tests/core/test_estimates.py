"""What a job is expected to need, and what is remembered of its run."""

import pytest

from admitd.core.effects import Learned
from admitd.core.elastic.estimator import best_peak, with_margin
from admitd.core.events.host import Remembered
from admitd.core.events.jobs import Gone, Reported
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World


def reserved_for(world, **request):
    job = world.ask(**request)
    world.send(Gone(job))
    return job.grant.reserved


def test_an_unknown_job_reserves_the_default():
    assert World(4 * GIB).ask(command=("make",)).grant.reserved == 256 * MIB


def test_a_size_is_the_largest_of_the_last_five_peaks_with_a_margin():
    world = World(4 * GIB)
    for peak in (900, 100, 300, 100, 100, 100):
        world.learn((peak, 1), name="build")
    assert reserved_for(world, name="build") == 330 * MIB + 16 * MIB


def test_sizes_are_found_by_name_then_command_then_subcommand():
    world = World(4 * GIB)
    world.learn((500, 1), command=("cargo", "build"))
    world.learn((100, 1), command=("cargo", "fmt"))
    world.learn((50, 1), name="lint", command=("ruff",))
    assert reserved_for(world, command=("cargo", "fmt", "--check")) == 116 * MIB
    assert 500 * MIB < reserved_for(world, command=("sh", "-c", "cd x && cargo build -j2")) < 550 * MIB
    assert reserved_for(world, name="lint", command=("cargo", "build")) == with_margin(50 * MIB)
    assert reserved_for(world, uid=2, command=("cargo", "build")) == 256 * MIB


def test_programs_behind_the_same_wrapper_or_preamble_have_their_own_sizes():
    world = World(4 * GIB)
    world.learn((700, 5), command=("nice", "-n", "10", "make"))
    world.learn((700, 5), command=("bash", "-c", "source ./env.sh && ./big"))
    assert reserved_for(world, command=("nice", "-n", "10", "cargo", "build")) == 256 * MIB
    assert reserved_for(world, command=("bash", "-c", "source ./env.sh && ls")) == 256 * MIB
    assert reserved_for(world, command=("timeout", "5m", "make")) > 700 * MIB


def test_a_script_is_as_heavy_as_its_heaviest_program_and_teaches_none_of_them():
    world = World(4 * GIB)
    world.learn((700, 5), command=("make",))
    world.learn((100, 5), command=("pytest",))
    script = ("sh", "-c", "make && pytest | tail")
    assert reserved_for(world, command=script) > 700 * MIB
    world.learn((900, 5), command=script)
    assert reserved_for(world, command=("pytest", "-x")) == 116 * MIB
    assert reserved_for(world, command=("tail", "log")) < 16 * MIB


def test_a_repeat_is_known_although_its_temporary_paths_differ():
    world = World(4 * GIB)
    world.learn((608, 5), command=("bash", "-c", "./suite > /tmp/tmp.a8Zk2LqP0x && pwd -P >| /tmp/claude-1f3a-cwd"))
    again = ("bash", "-c", "./suite > /tmp/tmp.Qm71xxB0aa && pwd -P >| /tmp/claude-77c2-cwd")
    assert reserved_for(world, command=again) == with_margin(608 * MIB)


def test_a_run_that_failed_early_does_not_lower_a_size():
    world = World(4 * GIB)
    world.learn((500, 1), name="build")
    for _ in range(5):
        world.learn((1, 1), exit_code=1, name="build")
    assert reserved_for(world, name="build") == with_margin(500 * MIB)


@pytest.mark.parametrize(("peak", "expected"), [(700, with_margin(700 * MIB)), (1, 64 * MIB)])
def test_a_failed_run_is_a_lower_bound(peak, expected):
    world = World()
    for _ in range(3):
        world.learn((peak, 1), exit_code=1, command=("suite",))
    assert reserved_for(world, command=("suite",)) == expected


def test_all_that_is_learned_is_in_the_effects():
    before, after = World(), World()
    before.learn((400, 1), command=("work", "1"))
    for index in range(2, 9):
        before.learn((60, 1), command=("work", str(index)))
    after.send(Remembered({each.key: each.history for each in before.effects if isinstance(each, Learned)}))
    for world in (before, after):
        world.run(700 * MIB)
        assert "expected to reach" in world.blockers(world.ask(command=("work", "9")))[0].message


def test_mapped_files_do_not_inflate_a_peak():
    assert (best_peak(100 * MIB, 130 * MIB), best_peak(10 * MIB, 4 * GIB)) == (130 * MIB, 10 * MIB)


@pytest.mark.parametrize(("resident", "peak"), [(250, 250), (380, 200)])
def test_a_job_that_kept_to_its_limit_is_not_said_to_have_reached_it(resident, peak):
    world = World()
    job = world.run(300 * MIB, use=200 * MIB)
    world.sample()
    world.send(Reported(job, 0, max_rss=resident * MIB), Gone(job))
    assert job.attempt.peak == peak * MIB


def test_waiting_jobs_are_sized_again_as_their_siblings_finish():
    world = World(GIB)
    jobs = [world.ask(command=("convert", f"{index}.png")) for index in range(20)]
    at_first = len(world.granted)
    world.start(jobs[0], use=MIB)
    world.sample()
    world.end(jobs[0])
    assert jobs[at_first].grant.reserved == 17 * MIB


def test_running_siblings_are_evidence():
    world = World(16 * GIB)
    world.run(use=2 * GIB, command=("align", "1.fq"))
    world.advance(15, step=1)
    assert 2 * GIB < world.ask(command=("align", "2.fq")).grant.reserved < 2.2 * GIB


def test_a_runaway_does_not_size_its_relatives():
    world = World(GIB)
    world.learn((20, 1), command=("python3", "-c", "small"))
    runaway = world.run(use=2 * GIB, command=("python3", "-c", "leak"))
    world.sample()
    world.end(runaway)
    assert runaway.attempt.outcome is Outcome.MEMORY_LIMIT
    world.run(500 * MIB)
    assert world.ask(command=("python3", "-c", "other")).state is State.RESERVED
