import pytest

from admitd.core.errors import NeverFits
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World


def test_promised_memory_counts_before_it_is_used():
    world = World(4 * GIB, total=GIB + 256 * MIB)
    world.run(600 * MIB)
    second = world.ask(600 * MIB)
    (blocker,) = world.blockers(second)
    assert (blocker.kind, blocker.needed, blocker.available) == ("memory", 600 * MIB, 424 * MIB)


def test_used_memory_is_not_counted_twice():
    world = World(4 * GIB, total=GIB + 256 * MIB)
    world.run(600 * MIB, use=600 * MIB)
    assert world.ask(400 * MIB).state is State.RESERVED


def test_stale_credit_admits_nothing():
    world = World(4 * GIB, total=GIB + 256 * MIB)
    first = world.run(600 * MIB, use=600 * MIB)
    world.sample()
    world.use[first.id] = 0
    assert world.ask(600 * MIB).state is State.WAITING


def test_a_wait_names_every_blocker():
    world = World(GIB, total=GIB + 256 * MIB, max_running=1)
    world.run(900 * MIB)
    assert world.kinds(world.ask(900 * MIB)) == {"pool", "memory", "slots"}


def test_what_can_never_fit_is_refused_with_the_figures():
    with pytest.raises(NeverFits, match=r"2G of memory .* the pool is 1G"):
        World(GIB).ask(2 * GIB)


def test_a_group_is_granted_whole_or_not_at_all():
    world = World(GIB)
    blocking = world.run(300 * MIB)
    group = world.ask_together(world.draft(400 * MIB), world.draft(400 * MIB))
    assert [job.state for job in group] == [State.WAITING] * 2
    world.end(blocking)
    assert [job.state for job in group] == [State.RESERVED] * 2


def test_the_guesses_of_a_group_shrink_to_what_its_fixed_members_leave():
    world = World(GIB)
    group = world.ask_together(world.draft(1000 * MIB), world.draft())
    assert [job.grant.reserved for job in group] == [1000 * MIB, 24 * MIB]


def test_an_elastic_job_on_an_idle_host_starts_in_what_room_there_is():
    world = World(4 * GIB, total=8 * GIB)
    world.foreign = 8 * GIB - 356 * MIB
    assert world.ask().grant.reserved == 100 * MIB


def test_a_fixed_foreground_job_gives_up_on_an_idle_host_and_a_detached_one_does_not():
    world = World(4 * GIB, total=8 * GIB)
    world.foreign = 7 * GIB
    foreground, detached = world.ask(2 * GIB, detached=False), world.ask(2 * GIB)
    patient = world.ask(2 * GIB, detached=False, max_wait=600)
    world.advance(59)
    assert foreground.state is State.WAITING
    world.advance(2)
    assert (foreground.state, foreground.attempt.verdict.exit_status) == (State.CANCELLED, 75)
    assert detached.state is patient.state is State.WAITING


def test_an_unbound_reservation_lapses():
    world = World()
    job = world.ask(GIB, detached=False)
    world.advance(61)
    assert (job.state, job.attempt.outcome, world.core.budget.claimed) == (State.CANCELLED, Outcome.REFUSED, 0)
