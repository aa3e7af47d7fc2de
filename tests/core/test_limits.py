"""Time limits that pass while the core gets no sample."""

import pytest

from admitd.core.events.requests import Abandoned
from admitd.core.job.model import Outcome
from tests.core.world import World


@pytest.mark.parametrize(
    ("after", "unwatched", "outcome"),
    [(59, False, Outcome.STOPPED), (61, False, Outcome.DEADLINE_EXCEEDED), (61, True, Outcome.STOPPED)],
)
def test_a_callers_end_that_is_heard_of_before_the_limit_is_looked_at(after, unwatched, outcome):
    world = World()
    job = world.run(timeout=60, detached=False)
    world.now += after
    world.send(Abandoned(job, unwatched))
    assert job.attempt.verdict.outcome is outcome
