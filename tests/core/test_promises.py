"""Whatever happens in whatever order, the core keeps its promises."""

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from admitd.core.effects import Pause, Recorded
from admitd.core.elastic.tuning import TUNING
from admitd.core.errors import NeverFits
from admitd.core.events.jobs import LeftRunning, Reported, Seen
from admitd.core.job import lifecycle
from admitd.core.job.lifecycle import BOUND, FINAL, FOR_MEMORY, HOLDING
from admitd.core.job.model import Happening, Outcome, State, Verdict
from admitd.core.quantities import GIB, MIB
from tests.core.world import World

POOL = GIB
sizes = st.none() | st.sampled_from([1, 50, 200, 400, 600, 1024, 1100]).map(lambda count: count * MIB)
picks = st.integers(0, 50)


class Host(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World(POOL, total=POOL + 512 * MIB, max_running=6)
        self.all = []
        self.proved = set()  # the attempts whose processes the test has declared gone
        self.reported = {}
        self.nested = set()  # they were admitted without a slot, though they may outlive their parents
        self.world.learn((100, 70), (500, 5), name="late")
        self.world.effects.clear()
        self.watch_decisions()

    def watch_decisions(self):
        """Some promises are about the moment of a decision, so they are checked as it is recorded."""
        world, registry = self.world, self.world.core._registry
        move, record = registry.move, registry.record

        def checked_move(job, state, detail, now):
            if job.state in BOUND and state not in HOLDING:
                assert (job.id, job.attempt.number) in self.proved, "released without proof"
            move(job, state, detail, now)
            if state is State.RESERVED and not job.elastic and not job.grant.loans and job.parent is None:
                pooled = [each for each in registry.running.values() if not each.grant.short_lane]
                assert sum(each.claim for each in pooled) <= POOL
                owed = sum(max(each.grant.reserved - world.use.get(each.id, 0), 0) for each in pooled)
                assert world.available - owed >= registry.policy.headroom, "granted more than the host has"

        def checked_record(job, what, detail, now):
            if what is Happening.PAUSED:
                assert job.elastic and world.use[job.id] > job.grant.reserved, "paused inside its reservation"
            if what is Happening.STOPPING and job.attempt.verdict.outcome in FOR_MEMORY:
                is_past = world.use[job.id] > job.grant.reserved
                if not job.elastic:
                    assert is_past, "a fixed job was killed for another's sake"
                elif job.attempt.peak <= job.grant.protected:
                    assert is_past and world.available < registry.policy.floor, "killed inside its learned size"
            record(job, what, detail, now)

        registry.move, registry.record = checked_move, checked_record

    def pick(self, jobs, index):
        return jobs[index % len(jobs)]

    def ask(self, *drafts):
        try:
            self.all += self.world.ask_together(*drafts)
        except NeverFits:
            assert sum(job.fixed or 16 * MIB for job in drafts) > POOL
        else:
            assert sum(job.fixed or 0 for job in drafts) <= POOL, "what can never fit was queued"

    @rule(
        size=sizes,
        uid=st.sampled_from([1, 2]),
        priority=st.integers(0, 1),
        tenant=st.sampled_from([None, "t"]),
        name=st.sampled_from([None, "a", "late", "late"]),
        command=st.sampled_from([(), ("ls",), ("work", "1"), ("work", "2")]),
        retry=st.integers(0, 1),
        max_wait=st.sampled_from([None, None, 0, 20]),
    )
    def request(self, size, **options):
        self.ask(self.world.draft(size, **options))

    @rule(group=st.lists(sizes, min_size=2, max_size=3))
    def request_group(self, group):
        self.ask(*map(self.world.draft, group))

    @precondition(lambda self: self.world.use)
    @rule(index=picks, size=sizes, detached=st.booleans())
    def request_nested(self, index, size, detached):
        parent = self.world.core.jobs[self.pick(list(self.world.use), index)]
        if not parent.attempt.leftover:
            job = self.world.draft(size, parent=parent, uid=parent.owner.uid, detached=detached)
            self.nested.add(job.id)
            self.ask(job)

    @precondition(lambda self: self.world.granted)
    @rule(index=picks, use=st.sampled_from([0, 10, 100]))
    def bind(self, index, use):
        self.world.start(self.pick(self.world.granted, index), use * MIB)

    @precondition(lambda self: self.world.use)
    @rule(index=picks, use=st.sampled_from([0, 30, 150, 350, 700, 1200]), sampled=st.booleans())
    def change_use(self, index, use, sampled):
        id = self.pick(list(self.world.use), index)
        if self.world.core.jobs[id].attempt.paused is None:
            self.world.use[id] = use * MIB
        if sampled:
            self.world.sample()

    @precondition(lambda self: self.world.use)
    @rule(index=picks, code=st.sampled_from([0, 1, None]))
    def exit(self, index, code):
        self.end(self.world.core.jobs[self.pick(list(self.world.use), index)], code)

    @precondition(lambda self: self.world.use)
    @rule(index=picks, code=st.sampled_from([0, 1]), use=st.sampled_from([1, 200]))
    def exit_and_leave_processes(self, index, code, use):
        world = self.world
        job = world.core.jobs[self.pick(list(world.use), index)]
        if not (job.attempt.verdict or job.attempt.leftover):
            world.use[job.id], self.reported[job.id] = use * MIB, code
            world.send(Reported(job, code), LeftRunning(job, use * MIB, "a server"))

    def end(self, job, code):
        self.proved.add((job.id, job.attempt.number))
        if not job.attempt.leftover:
            self.reported[job.id] = code
        self.world.end(job, code)

    @precondition(lambda self: self.world.core.jobs)
    @rule(index=picks)
    def stop(self, index):
        job = self.pick(list(self.world.core.jobs.values()), index)
        self.world.stop(job, Verdict(Outcome.STOPPED, "asked to"))

    @precondition(lambda self: self.world.bound)
    @rule(index=picks)
    def lose_sight(self, index):
        self.world.send(Seen(self.pick(self.world.bound, index), "unreadable"))

    @rule(use=st.sampled_from([0, 200, 900]))
    def others_use_the_host(self, use):
        self.world.foreign = use * MIB

    @rule(seconds=st.sampled_from([0.01, 1, 11, 31, 61]))
    def time_passes(self, seconds):
        self.world.advance(seconds)

    @precondition(lambda self: self.world.core.paused)
    @rule(busy=st.booleans())
    def nothing_ever_ends(self, busy):
        """Every pause ends all the same, once the bound for a working sibling has passed."""
        world, began = self.world, self.world.now
        world.busy = set(world.use) if busy else set()
        while stuck := [job for job in world.bound if job.attempt.paused is not None and job.attempt.paused <= began]:
            assert world.now - began < 5 * TUNING.sibling_wait, f"{stuck} stay paused"
            world.advance(max(world.now - began, 30) / 2)

    @invariant()
    def no_budget_is_granted_twice(self):
        holding, policy = [job for job in self.all if job.state in HOLDING], self.world.core.policy
        pooled = [job for job in holding if not job.grant.short_lane]
        assert sum(job.grant.reserved for job in pooled if not job.attempt.leftover) <= POOL + policy.tolerance // 2
        assert sum(job.grant.reserved for job in pooled if not job.elastic) <= POOL
        assert sum(job.claim for job in pooled) == self.world.core.budget.claimed
        assert sum(job.grant.reserved for job in holding if job.grant.short_lane) <= policy.short_lane
        assert sum(not job.attempt.leftover and job.id not in self.nested for job in holding) <= 6

    @invariant()
    def nothing_runs_before_it_is_admitted_and_recorded(self):
        recorded = {(each.job.id, each.event.state) for each in self.world.effects if isinstance(each, Recorded)}
        for job in self.all:
            assert (job.id, job.state) in recorded
            assert job.state not in BOUND or (job.id, State.RESERVED) in recorded

    @invariant()
    def a_release_never_claims_success(self):
        for job in self.all:
            assert job.attempt.outcome is not Outcome.SUCCEEDED or self.reported[job.id] == 0
            assert job.state not in FINAL or lifecycle.exit_status(job) is not None

    @invariant()
    def only_elastic_jobs_are_paused(self):
        assert all(each.job.elastic for each in self.world.effects if isinstance(each, Pause))

    @invariant()
    def every_wait_and_every_pause_has_a_reason(self):
        paused = [job for job in self.world.bound if job.attempt.paused is not None]
        for job in self.world.jobs(State.WAITING) + paused:
            blockers = self.world.blockers(job)
            assert blockers
            assert all(blocker.message and blocker.remedy for blocker in blockers)

    def teardown(self):
        """Every wait can end: once running work ends and the host is left alone, the queue empties."""
        world = self.world
        world.foreign = 0
        for _ in range(4 * len(self.all) + 4):
            for job in world.granted:
                if job.state is State.RESERVED:
                    world.start(job)
            for id in sorted(world.use, reverse=True):
                self.end(world.core.jobs[id], 0)
            world.advance(2)
        assert not world.core.jobs
        assert (world.core.budget.claimed, world.core._scheduler.slots.taken) == (0, 0)


TestPromises = Host.TestCase
TestPromises.settings = settings(
    max_examples=120, stateful_step_count=50, phases=[Phase.generate]
)  # shrinking takes minutes
