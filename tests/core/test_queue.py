import pytest

from admitd.core.effects import Relimit
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World


def order(world, first):
    """The order in which the waiting jobs start, one at a time."""
    world.end(first)
    started = []
    while world.granted:
        started.append(job := world.granted[0])
        world.end(world.start(job))
    return started


def test_owners_take_turns_whatever_their_priorities():
    world = World(max_running=1)
    first = world.run(MIB, uid=1)
    for uid, priority in [(1, 9)] * 3 + [(2, 0)] * 3:
        world.ask(MIB, uid=uid, priority=priority)
    owners = [job.owner.uid for job in order(world, first)]
    assert owners in ([1, 2, 1, 2, 1, 2], [2, 1, 2, 1, 2, 1])


def test_within_an_owner_priority_comes_first_then_tenants_then_age():
    world = World(max_running=1)
    first = world.run(MIB)
    for name, tenant, priority in [("a1", "a", 0), ("a2", "a", 0), ("b1", "b", 0), ("b2", "b", 0), ("urgent", "c", 1)]:
        world.ask(MIB, name=name, tenant=tenant, priority=priority)
    assert [job.request.name for job in order(world, first)] == ["urgent", "a1", "b1", "a2", "b2"]


def test_position_counts_those_ahead():
    world = World(max_running=1)
    world.run(MIB)
    jobs = [world.ask(MIB), world.ask(100 * MIB), world.ask(MIB, priority=1)]
    assert [world.core.position(job) for job in jobs] == [2, 3, 1]


def test_a_large_job_behind_an_endless_stream_of_small_ones_starts_within_the_bound():
    world = World(1000 * MIB)
    running = [world.run(200 * MIB) for _ in range(3)]
    large, asked = world.ask(900 * MIB), world.now
    passed = 0
    while large.state is State.WAITING:
        assert world.now - asked <= 30 + 5, "the bound is the passing time, and the passers' own"
        world.advance(1)
        world.ask(200 * MIB)
        if running:
            world.end(running.pop(0))
        passers = [job for job in world.granted if job is not large]
        running += map(world.start, passers)
        passed += len(passers)
    assert passed >= 25


def test_work_that_fits_goes_on_while_the_first_in_line_waits_for_older_jobs():
    world = World(1000 * MIB)
    world.run(500 * MIB)
    large = world.ask(900 * MIB)
    world.advance(3600)
    assert world.ask(200 * MIB).state is State.RESERVED
    assert large.state is State.WAITING


def test_a_request_that_may_not_pass_is_told_so():
    world = World(1000 * MIB)
    older = world.run(200 * MIB)
    large = world.ask(900 * MIB)
    world.advance(1)
    world.run(200 * MIB)
    world.end(older)
    world.advance(31)
    (blocker,) = world.blockers(world.ask(50 * MIB))
    assert (blocker.kind, blocker.remedy) == ("queue", f"execution {large.id} starts")


def test_four_levels_deep_completes_with_one_slot_and_the_pool_fully_reserved():
    world = World(GIB, max_running=1)
    family = [world.run(GIB, use=10 * MIB)]
    for _ in range(4):
        family.append(world.run(parent=family[-1], use=10 * MIB))
    assert world.core.budget.claimed <= GIB
    for job in reversed(family):
        world.end(job)
    assert {job.attempt.outcome for job in family} == {Outcome.SUCCEEDED}


def test_a_loan_lowers_the_lenders_limit_but_not_to_its_use_and_is_repaid():
    world = World(2 * GIB)
    parent = world.run(GIB, use=400 * MIB)
    child = world.run(GIB, parent=parent)
    assert parent.grant.reserved == 500 * MIB
    assert [effect.job for effect in world.effects if isinstance(effect, Relimit)] == [parent]
    world.end(child)
    assert parent.grant.reserved == GIB


def test_nested_requests_go_ahead_of_top_level_work():
    world = World(GIB)
    parent, other = world.run(100 * MIB, use=90 * MIB), world.run(900 * MIB)
    earlier, nested = world.ask(900 * MIB), world.ask(900 * MIB, parent=parent)
    world.end(other)
    assert (earlier.state, nested.state) == (State.WAITING, State.RESERVED)


def test_when_every_family_waits_on_a_child_the_youngest_request_is_refused():
    world = World(GIB)
    parents = [world.run(512 * MIB, use=400 * MIB) for _ in range(2)]
    older, younger = (world.ask(500 * MIB, parent=parent, detached=False) for parent in parents)
    world.advance(1.5)
    assert (older.state, younger.attempt.outcome) == (State.WAITING, Outcome.REFUSED)
    world.end(parents[1], 125)
    assert older.state is State.RESERVED


@pytest.mark.parametrize("limit", [{"pool": GIB}, {"pool": 4 * GIB, "max_running": 1}], ids=["memory", "slots"])
def test_a_nested_request_after_work_that_needs_its_parents_room_is_refused(limit):
    def ask_after(other, **options):
        job = world.draft(50 * MIB, **options)
        job.pending = [other.id]
        return world.ask_together(job)[0]

    world = World(**limit)
    parent = world.run(600 * MIB, use=10 * MIB)
    first = world.ask(600 * MIB)
    nested = ask_after(ask_after(first), parent=parent, detached=False)
    sibling = world.run(50 * MIB, parent=parent)
    world.advance(5)
    assert nested.state is State.WAITING  # something is still at work
    world.end(sibling)
    world.advance(1.5)
    assert nested.attempt.outcome is Outcome.REFUSED
    assert f"execution {first.id}, which cannot start" in nested.attempt.verdict.reason
    world.end(parent, 125)
    assert first.state is State.RESERVED


def test_a_nested_job_ends_with_a_parent_that_keeps_no_background_which_is_released_after_it():
    world = World(GIB)
    parent = world.run(500 * MIB, keep_background=False)
    child = world.run(100 * MIB, parent=parent, detached=False)
    world.end(parent)
    assert (parent.state, child.attempt.verdict.outcome) == (State.ALLOCATED, Outcome.STOPPED)
    world.end(child, None)
    assert (parent.state, parent.attempt.outcome) == (State.RELEASED, Outcome.SUCCEEDED)
