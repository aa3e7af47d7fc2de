"""Resources that the config declares, and locks."""

import pytest

from admitd.core.errors import NeverFits
from admitd.core.events.jobs import LeftRunning, Reported
from admitd.core.job.model import Outcome, State
from admitd.core.policy import Stock
from admitd.core.quantities import MIB
from tests.core.world import World


def gpus(*items):
    return {"gpu": Stock(len(items), items, "GPUS"), "licence": Stock(2)}


@pytest.fixture
def world():
    world = World()
    world.configure(resources=gpus("0", "1", "2", "3"))
    return world


def test_each_job_is_told_its_own_items_and_a_wait_names_the_holders(world):
    first, second = world.run(MIB, take={"gpu": 1}), world.run(MIB, take={"gpu": 2, "licence": 1})
    assert [job.grant.variables for job in (first, second)] == [{"GPUS": "0"}, {"GPUS": "1,2"}]
    third = world.ask(MIB, take={"gpu": 2})
    (blocker,) = world.blockers(third)
    assert (blocker.message, blocker.remedy) == ("needs 2 of gpu, and 1 of 4 are free", "execution 1 or 2 ends")
    world.end(first)
    assert third.grant.names("gpu") == ("0", "3")


def test_the_members_of_a_group_get_different_items_and_cannot_share_a_lock(world):
    jobs = world.ask_together(*(world.draft(MIB, take={"gpu": 2}) for _ in range(2)))
    assert [job.grant.names("gpu") for job in jobs] == [("0", "1"), ("2", "3")]
    with pytest.raises(NeverFits, match="a group cannot share it"):
        world.ask_together(*(world.draft(MIB, lock=("a",)) for _ in range(2)))


@pytest.mark.parametrize(
    ("take", "words"), [({"gpus": 1}, "no resource 'gpus'; it has gpu, licence"), ({"gpu": 5}, "there are 4")]
)
def test_what_does_not_exist_is_refused_at_once(world, take, words):
    with pytest.raises(NeverFits, match=words):
        world.ask(MIB, take=take)


def test_nothing_is_held_while_a_request_waits_for_the_rest(world):
    world.run(1000 * MIB)
    world.ask(100 * MIB, take={"gpu": 4}, lock=("a",))
    assert world.ask(MIB, take={"gpu": 4}, lock=("a",)).state is State.RESERVED


def test_a_lock_is_per_user(world):
    world.run(MIB, lock=("deploy",), uid=1)
    assert world.ask(MIB, lock=("deploy",), uid=2).state is State.RESERVED
    (blocker,) = world.blockers(world.ask(MIB, lock=("deploy",), uid=1))
    assert blocker.message == "execution 1 holds the lock 'deploy'"


@pytest.mark.parametrize(
    ("streams", "everything"),
    [
        ([{"take": {"gpu": 1}}] * 4, {"take": {"gpu": 4}}),
        ([{"lock": ("a",)}, {"lock": ("b",)}], {"lock": ("b", "a")}),
        ([{"take": {"licence": 2}}, {"memory": 600 * MIB}], {"take": {"licence": 1}, "memory": 600 * MIB}),
    ],
)
def test_a_request_for_all_is_not_starved_by_streams_that_are_never_idle_together(world, streams, everything):
    running = [world.run(**{"memory": MIB} | each) for each in streams]
    large, asked = world.ask(**{"memory": MIB} | everything), world.now
    while large.state is State.WAITING:
        assert world.now - asked <= world.core.policy.passing + 10
        world.advance(1)
        oldest = running.pop(0)
        world.ask(oldest.fixed, take=oldest.request.take, lock=oldest.request.lock)
        world.end(oldest)
        running += [world.start(job) for job in world.granted if job is not large]


def test_a_request_that_waits_for_a_lock_does_not_take_the_first_place_for_memory(world):
    world.run(MIB, lock=("long",))
    running = [world.run(300 * MIB) for _ in range(3)]
    world.ask(900 * MIB, lock=("long",))
    large, asked = world.ask(800 * MIB), world.now
    while large.state is State.WAITING:
        assert world.now - asked <= world.core.policy.passing + 10
        world.advance(1)
        world.ask(300 * MIB)
        world.end(running.pop(0))
        running += [world.start(job) for job in world.granted if job is not large]


def test_nested_jobs_use_their_parents_lock_and_items_one_at_a_time(world):
    world.run(MIB, take={"gpu": 3})
    wants = {"take": {"gpu": 1}, "lock": ("a",)}
    parent = world.run(MIB, **wants)
    first, second = (world.ask(MIB, parent=parent, detached=False, **wants) for _ in range(2))
    assert (first.grant.names("gpu"), second.state) == (("3",), State.WAITING)
    world.end(world.start(first))
    assert second.grant.names("gpu") == ("3",)


def test_a_loan_that_outlives_the_job_in_between_goes_back_to_the_first_holder(world):
    top = world.run(MIB, lock=("a",))
    middle = world.run(MIB, lock=("a",), parent=top)
    last = world.run(MIB, lock=("a",), parent=middle)
    outsider = world.ask(MIB, lock=("a",))
    for job in (middle, last, top):
        assert outsider.state is State.WAITING
        world.end(job)
    assert outsider.state is State.RESERVED


def test_what_a_command_leaves_running_keeps_its_items_and_gives_up_its_locks(world):
    job = world.run(MIB, take={"gpu": 4}, lock=("a",))
    for_items, for_lock = world.ask(MIB, take={"gpu": 1}), world.ask(MIB, lock=("a",))
    world.send(Reported(job, 0), LeftRunning(job, MIB, "a server"))
    assert (for_items.state, for_lock.state) == (State.WAITING, State.RESERVED)
    world.end(job)
    assert for_items.state is State.RESERVED


def test_a_reload_that_shrinks_a_resource_harms_no_running_job(world):
    holder = world.run(MIB, take={"gpu": 3})
    too_many, fewer = world.ask(MIB, take={"gpu": 4}), world.ask(MIB, take={"gpu": 2})
    world.configure(resources=gpus("2", "3"))
    assert (too_many.attempt.outcome, fewer.state) == (Outcome.REFUSED, State.WAITING)
    world.end(one := world.run(MIB, take={"gpu": 1}))
    nested = world.run(MIB, take={"gpu": 3}, parent=holder)
    assert (one.grant.names("gpu"), nested.grant.names("gpu")) == (("3",), ("0", "1", "2"))
    world.end(nested)
    world.end(holder)
    assert (holder.attempt.outcome, fewer.grant.names("gpu")) == (Outcome.SUCCEEDED, ("2", "3"))


def test_a_nested_job_is_lent_items_of_a_resource_that_a_reload_has_removed(world):
    holder = world.run(MIB, take={"gpu": 2})
    world.configure(resources={})
    first, second = (world.ask(MIB, take={"gpu": 1}, parent=holder) for _ in range(2))
    assert [job.grant.variables for job in (first, second)] == [{"GPUS": "0"}, {"GPUS": "1"}]


def test_a_retry_that_no_longer_fits_is_refused(world):
    job = world.run(10 * MIB, take={"gpu": 4}, retry=1)
    world.configure(resources=gpus("0"))
    world.use[job.id] = 20 * MIB
    world.sample()
    world.end(job, 137)
    world.advance(1)
    assert (job.state, job.attempt.outcome) == (State.CANCELLED, Outcome.REFUSED)


def test_nested_requests_for_each_others_locks_do_not_wait_forever(world):
    a, b = (world.run(MIB, lock=(name,)) for name in "ab")
    older = world.ask(MIB, lock=("b",), parent=a, detached=False)
    younger = world.ask(MIB, lock=("a",), parent=b, detached=False)
    world.advance(1.5)
    assert f"execution {a.id} holds the lock 'a'" in younger.attempt.verdict.reason
    world.end(b, 125)
    assert older.state is State.RESERVED
