"""The cause of a kill follows from the evidence alone."""

import pytest

from admitd.core.events.host import ResidueMeasured
from admitd.core.job import causes
from admitd.core.job.causes import Cause, OomCounts
from admitd.core.job.model import Outcome, State
from admitd.core.quantities import MIB
from tests.core.world import World

NOTHING, KILL = OomCounts(), OomCounts(kills=1)
AT_LIMIT, AT_BACKSTOP = OomCounts(kills=1, at_own_limit=1), OomCounts(kills=1, at_backstop=1)


@pytest.mark.parametrize(
    ("elastic", "own", "shared", "unit_oom_killed", "cause"),
    [
        (False, AT_LIMIT, AT_LIMIT, False, Cause.OWN_LIMIT),
        (False, None, AT_LIMIT, True, Cause.OWN_LIMIT),
        (False, KILL, AT_LIMIT, False, Cause.HOST),  # the limit was another job's
        (False, None, AT_BACKSTOP, True, Cause.HOST),
        (False, None, KILL, True, Cause.HOST),
        (True, KILL, AT_BACKSTOP, False, Cause.BACKSTOP),
        (True, None, AT_BACKSTOP, True, Cause.BACKSTOP),
        (True, None, AT_LIMIT, True, Cause.HOST),
        (False, None, NOTHING, True, Cause.OOMD),
        (True, NOTHING, AT_BACKSTOP, True, Cause.OOMD),
        (False, None, AT_LIMIT, False, None),  # the kill was another job's
        (False, OomCounts(at_own_limit=1), AT_LIMIT, False, None),
    ],
)
def test_the_cause(elastic, own, shared, unit_oom_killed, cause):
    assert causes.cause_of_kill(elastic=elastic, own=own, shared=shared, unit_oom_killed=unit_oom_killed) is cause


def test_a_job_that_the_host_killed_is_retried_at_the_same_size():
    world = World()
    job = world.run(100 * MIB, use=20 * MIB, retry=1)
    world.sample()
    verdict = causes.verdict(job, Cause.HOST, world.core.policy.pool)
    assert verdict.outcome is Outcome.OOM_KILLED and "peak of 20M" in verdict.reason
    world.stop(job, verdict)
    world.end(job)
    assert (job.state, job.attempt.number, job.grant.reserved) == (State.RESERVED, 2, 100 * MIB)


def test_what_ended_jobs_left_holds_back_a_fixed_job_but_never_a_lone_elastic_one():
    world = World(pool=500 * MIB)
    world.send(ResidueMeasured(500 * MIB))
    fixed = world.ask(100 * MIB)
    elastic = world.ask()
    world.sample()
    world.start(elastic, 260 * MIB)
    world.advance(120, 1)
    assert (fixed.state, elastic.attempt.verdict, elastic.attempt.paused) == (State.WAITING, None, None)
    assert world.core.budget.backstop > 760 * MIB
    world.send(ResidueMeasured(0))
    world.sample()
    assert fixed.state is State.RESERVED
