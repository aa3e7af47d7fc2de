"""What has ended leaves nothing in the core, however long other work runs or waits."""

import gc

from admitd.core.job.endings import ABANDONED
from admitd.core.job.model import Job
from admitd.core.quantities import GIB, MIB
from admitd.core.scheduling.queue import SERVED_KEPT
from tests.core.world import World


def test_a_cancelled_waiter_is_not_kept_by_the_job_it_was_to_follow():
    world = World()
    first = world.run(MIB)
    for _ in range(10):
        waiter = world.draft(MIB, name="follower")
        waiter.pending = [first.id]
        world.ask_together(waiter)
        world.stop(waiter, ABANDONED)
    world.effects.clear()
    assert [each for each in gc.get_objects() if isinstance(each, Job) and each.request.name == "follower"] == [waiter]


def test_tenants_are_forgotten_although_the_queue_never_empties():
    world = World()
    world.run(MIB)
    world.ask(GIB)
    for tenant in range(SERVED_KEPT + 10):
        world.end(world.run(MIB, tenant=str(tenant)))
    assert len(world.core._registry.queue._served) == SERVED_KEPT
