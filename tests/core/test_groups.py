import pytest
from msgspec.structs import replace

from admitd.core.events.host import Configured
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import GIB, MIB
from tests.core.world import World


@pytest.mark.parametrize("step", [1, -1])
def test_a_group_that_also_holds_a_path_waits_for_its_memory_and_reserves_no_more(step):
    world = World(max_running=2)
    first = world.run(600 * MIB)
    path, work = world.draft(path="/out"), world.draft(600 * MIB)
    world.ask_together(*[path, work][::step])
    assert (path.state, work.state) == (State.WAITING, State.WAITING)
    assert world.kinds(path) == {"pool"}
    world.end(first)
    assert [(job.state, job.grant.reserved) for job in (path, work)] == [
        (State.RESERVED, 0),
        (State.RESERVED, 600 * MIB),
    ]


@pytest.mark.parametrize("change", [{"pool": GIB // 2}, {"max_running": 1}])
def test_a_group_that_a_new_policy_rules_out_is_refused(change):
    world = World()
    world.run(GIB)
    group = world.ask_together(world.draft(400 * MIB), world.draft(400 * MIB))
    world.send(Configured(replace(world.core.policy, **change)))
    assert [job.attempt.outcome for job in group] == [Outcome.REFUSED] * 2
