"""A new resource gets fair order, protection from starvation, nesting and reasons with no further code."""

import pytest

from admitd.core.errors import NeverFits
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import MIB
from admitd.core.resources.base import Resource
from tests.core.world import World


class Licences(Resource):
    kind = "licence"

    def demand(self, job):
        return {"cad": job.request.tasks} if job.request.tasks else {}

    def capacity(self, key):
        return 4


@pytest.fixture
def world():
    return World(resources=[Licences])


def test_a_wait_is_explained_and_the_impossible_is_refused(world):
    holder = world.run(MIB, tasks=3)
    (blocker,) = world.blockers(world.ask(MIB, tasks=2))
    assert (blocker.kind, blocker.needed, blocker.available) == ("licence", 2, 1)
    assert blocker.remedy == f"execution {holder.id} ends"
    with pytest.raises(NeverFits, match="5 of licence cad can never fit: there are 4"):
        world.ask(MIB, tasks=5)


def test_owners_take_turns(world):
    running, owners = world.run(MIB, tasks=4, uid=1), []
    for uid in (1, 1, 1, 2, 2, 2):
        world.ask(MIB, tasks=4, uid=uid)
    while world.core.waiting:
        world.end(running)
        owners.append((running := world.start(*world.granted)).owner.uid)
    assert owners == [1, 2, 1, 2, 1, 2]


def test_a_request_for_all_is_not_starved_and_holds_up_nobody_who_needs_none(world):
    running = [world.run(MIB, tasks=1) for _ in range(3)]
    large, asked = world.ask(MIB, tasks=4), world.now
    while large.state is State.WAITING:
        assert world.now - asked <= world.core.policy.passing + 5
        world.advance(1)
        world.ask(MIB, tasks=1)
        world.end(world.run(MIB))
        world.end(running.pop(0))
        running += [world.start(job) for job in world.granted if job is not large]


def test_a_nested_job_is_lent_its_parents_and_gives_them_back(world):
    parent = world.run(MIB, tasks=4)
    first, second = (world.ask(MIB, tasks=3, parent=parent, detached=False) for _ in range(2))
    outsider = world.ask(MIB, tasks=1)
    world.start(first)
    world.advance(5, step=1)
    assert second.state is State.WAITING
    world.end(first)
    world.end(world.start(second))
    assert outsider.state is State.WAITING
    world.end(parent)
    assert outsider.state is State.RESERVED


def test_families_that_wait_for_each_others_are_not_left_in_a_deadlock(world):
    parents = [world.run(MIB, tasks=2) for _ in range(2)]
    world.run(MIB)  # a bystander's end would free none
    older, younger = (world.ask(MIB, tasks=3, parent=parent, detached=False) for parent in parents)
    world.advance(1.5)
    assert (older.state, younger.attempt.outcome) == (State.WAITING, Outcome.REFUSED)
