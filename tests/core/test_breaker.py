"""The breaker's rules, on a simulated clock."""

import msgspec
import pytest

from admitd.core.breaker.circuit import MAX_SCOPES
from admitd.core.breaker.scopes import Scope, reported_name
from admitd.core.effects import Probe
from admitd.core.errors import InvalidRequest, LimitReached
from admitd.core.events.durable import ManagerFailed, Probed, ScopeReported, ScopeReset, ScopesRestored
from admitd.core.events.jobs import Gone, Reported, Seen
from admitd.core.job.model import Outcome, State, Verdict
from admitd.core.quantities import MIB
from tests.core import world as hosts

QUOTA = "quota:api"


class World(hosts.World):
    def __init__(self, **policy):
        super().__init__(**{"max_running": 200, "lapse": 1e6} | policy)

    def pass_time(self, seconds=0.01):
        self.advance(seconds)

    def ask(self, uses=(QUOTA,), uid=1, program=None, parent=None):
        parent = self.core.jobs.get(parent)
        job = super().ask(MIB, uses=uses, uid=uid, program=program, parent=parent, command=("work",), detached=False)
        self.pass_time()
        return job

    def start(self, job):
        super().start(job)
        self.pass_time()
        return job

    def end(self, job, exit_code=1):
        if job.state is State.RESERVED:
            self.start(job)
        super().end(job, exit_code)
        self.pass_time()
        return job

    def report(self, job, name=QUOTA, *, inside=False, ok=False, retry_after=0):
        self.send(ScopeReported(job, name, inside, ok, retry_after))
        self.pass_time()
        return self.core.scopes.get((job.owner.uid, reported_name(job, name, inside=inside)))

    def take_effects(self):
        effects, self.effects = self.effects, []
        return effects

    def trip(self, **report):
        return [self.report(self.end(self.ask()), **report) for _ in range(3)][-1]

    def cool_down(self, scope):
        self.pass_time(scope.until - self.now + 0.001)

    def fail_exec(self, job):
        self.send(Reported(self.start(job), 126, exec_failed=True))
        self.end(job)

    def fail_unit(self, job):
        self.send(ManagerFailed(job))
        self.stop(job, Verdict(Outcome.REFUSED, "no unit"))
        self.pass_time()

    def why(self, job):
        (blocker,) = self.blockers(job)
        return f"{blocker.message} / {blocker.remedy}"


@pytest.fixture
def world():
    return World()


def granted(jobs):
    return [job for job in jobs if job.state is State.RESERVED]


def test_three_distinct_failures_open_a_scope_for_its_owner_and_users_only(world):
    first = world.end(world.ask())
    assert [world.report(first).phase for _ in range(5)] == ["closed"] * 5
    assert world.report(world.end(world.ask())).phase == "closed"
    assert world.report(world.end(world.ask())).phase == "open"
    held, others = world.ask(), [world.ask(uses=()), world.ask(uses=("quota:other",)), world.ask(uid=2)]
    assert granted([held, *others]) == others
    assert "quota:api is open" in world.why(held) and "cooldown ends in 2m" in world.why(held)


def test_failures_count_for_two_minutes(world):
    for _ in range(6):
        assert world.report(world.end(world.ask())).phase == "closed"
        world.pass_time(61)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("ended", [0, 1, 2])
def test_a_whole_cohort_opens_it_whether_reported_before_or_after_the_end(world, ended, order):
    jobs = [world.start(world.ask()) for _ in range(2)]
    for job in jobs[:ended]:
        world.end(job)
    assert [world.report(jobs[index]).phase for index in order] == ["closed", "open"]


def test_a_cohort_with_a_survivor_does_not(world):
    jobs = [world.start(world.ask()) for _ in range(3)]
    world.end(jobs[0])
    world.end(jobs[2], 0)
    assert [world.report(job).phase for job in jobs[:2]] == ["closed", "closed"]


def test_exit_codes_and_a_jobs_own_word_hold_up_nothing_else(world):
    for _ in range(10):
        job = world.start(world.ask(program="tool"))
        assert world.report(job, inside=True, retry_after=600).name == f"invocation:{job.id}"
        world.end(job)
    assert granted([world.ask(program="tool")])


def test_a_report_must_name_what_the_job_uses(world):
    job = world.ask()
    for name in ("host", "quota:other", "installation:tool"):
        with pytest.raises(InvalidRequest):
            world.report(job, name)
    assert world.report(job, ok=True) is None
    assert not world.core.scopes


def test_one_canary_goes_after_the_cooldown_and_its_success_releases_all(world):
    scope = world.trip()
    jobs = [world.ask() for _ in range(100)]
    world.pass_time(118)
    assert not granted(jobs) and world.core.next_due() == scope.until
    world.cool_down(scope)
    assert granted(jobs) == jobs[:1]
    world.end(jobs[0], 0)
    assert granted(jobs) == jobs[1:] and scope.phase == "closed"


def test_the_cooldown_doubles_with_jitter_up_to_fifteen_minutes(world):
    scope, waits = world.trip(), []
    for _ in range(6):
        waits.append(scope.until - world.now)
        world.cool_down(scope)
        world.end(world.ask())
    for wait, base in zip(waits, (120, 240, 480, 900, 900, 900), strict=True):
        assert base - 1 <= wait <= min(1.1 * base, 900)
    assert waits[0] > 120


def test_a_retry_after_outlasts_the_cooldown_even_if_it_comes_late(world):
    straggler = world.ask()
    scope = world.trip(retry_after=3600)
    assert scope.until > world.now + 3599
    world.cool_down(scope)
    assert world.report(straggler, retry_after=50).phase == "open"
    assert not granted([world.ask()])


def test_the_probe_comes_before_the_canary():
    world = World(probes=frozenset({QUOTA}))
    scope, job = world.trip(), world.ask()
    for failure, phase in (("exited with 1", "open"), (None, "half-open")):
        world.cool_down(scope)
        world.pass_time(5)
        assert sum(isinstance(effect, Probe) for effect in world.take_effects()) == 1
        assert not granted([job]) and "probe" in world.why(job)
        world.send(Probed(scope.key, failure))
        assert scope.phase == phase
    world.pass_time()
    assert granted([job])


def test_a_slow_canary_is_left_to_run_and_the_next_waits_for_proof_of_its_stop(world):
    scope = world.trip()
    canary, second = world.ask(), world.ask()
    world.cool_down(scope)
    world.start(canary)
    world.pass_time(400)
    assert canary.attempt.verdict is None and f"admit stop {canary.id}" in world.why(second)
    world.stop(canary, Verdict(Outcome.STOPPED, "by hand"))
    world.send(Seen(canary, "unreadable"))
    world.pass_time(1000)
    assert not granted([second])
    world.send(Gone(canary))
    world.pass_time()
    assert granted([second]) and scope.cooldown == 120


def test_a_reset_keeps_the_record_of_a_canary_that_may_still_run(world):
    scope = world.trip()
    world.cool_down(scope)
    canary = world.start(world.ask())
    world.send(ScopeReset(scope))
    assert (scope.phase, scope.failures, scope.canary) == ("closed", {}, canary.id)
    world.cool_down(world.trip())
    waiter = world.ask()
    assert f"last canary, execution {canary.id}, ends" in world.why(waiter)
    world.end(canary, 0)
    assert granted([waiter]) and scope.phase == "half-open"


def test_a_canarys_status_counts_even_when_the_next_has_begun(world):
    scope = world.trip()
    jobs = [world.ask() for _ in range(4)]
    world.cool_down(scope)
    world.end(jobs[0], exit_code=None)
    assert granted(jobs) == [jobs[1]]
    world.send(Reported(jobs[0], 0))
    world.pass_time()
    assert granted(jobs) == jobs[1:]


def test_what_a_canary_nests_is_not_held_up_by_it(world):
    world.cool_down(world.trip())
    canary = world.start(world.ask())
    child, stranger = world.ask(parent=canary.id), world.ask()
    assert granted([child, stranger]) == [child]


def test_a_grant_from_before_the_opening_does_not_launch_beside_the_canary(world):
    early = world.ask()
    scope = world.trip()
    assert world.core.breaker_blockers(early, world.now)
    world.cool_down(scope)
    assert world.core.breaker_blockers(early, world.now)


def test_an_installation_opens_on_failed_execs_and_closes_on_a_good_one(world):
    for _ in range(3):
        world.fail_exec(world.ask(uses=(), program="tool@1"))
    scope = world.core.scopes[1, "installation:tool@1"]
    jobs = [world.ask(uses=(), program="tool@1") for _ in range(3)]
    assert not granted(jobs) and granted([world.ask(uses=(), program="tool@2")])
    world.cool_down(scope)
    world.fail_exec(jobs[0])
    assert scope.phase == "open"
    world.cool_down(scope)
    world.start(jobs[1])
    assert not granted(jobs)
    world.pass_time(2)
    assert granted(jobs) == [jobs[2]]


def test_the_host_needs_failures_of_two_installations(world):
    for _ in range(5):
        world.fail_unit(world.ask(program="one"))
    assert world.core.scopes[None, "host"].phase == "closed"
    world.fail_unit(world.ask(program="two"))
    assert "host is open" in world.why(world.ask(uses=(), uid=7))


def test_a_probe_that_a_restart_cut_short_runs_again():
    before, after = World(probes=frozenset({QUOTA})), World(probes=frozenset({QUOTA}))
    before.cool_down(scope := before.trip())
    after.now = before.now
    after.send(ScopesRestored([msgspec.json.decode(msgspec.json.encode(scope), type=Scope)]))
    assert not granted([after.ask()])
    assert any(isinstance(effect, Probe) for effect in after.take_effects())


def test_scopes_are_bounded_and_only_quiet_closed_ones_are_evicted():
    world = World(cooldown=900)
    opened = world.trip()

    def fail(number, uid=1):
        return world.report(world.end(world.ask(uses=(f"model:{number}",), uid=uid)), f"model:{number}")

    for number in range(MAX_SCOPES - 1):
        fail(number)
    with pytest.raises(LimitReached):
        fail("more")
    fail("more", uid=2)
    world.pass_time(121)
    fail("more")
    assert {name for uid, name in world.core.scopes if uid == 1} == {opened.name, "model:more"}
