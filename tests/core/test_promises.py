"""Whatever happens in whatever order, the core keeps its promises."""

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from admitd.core import lifecycle
from admitd.core.effects import Pause, Recorded
from admitd.core.errors import NeverFits
from admitd.core.lifecycle import BOUND, FINAL, FOR_MEMORY, HOLDING
from admitd.core.model import Happening, Outcome, State, Verdict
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
        self.watch_decisions()

    def watch_decisions(self):
        """Some promises are about the moment of a decision, so they are checked as it is recorded."""
        world, books = self.world, self.world.books
        move, record = books.move, books.record

        def checked_move(job, state, detail, now):
            if job.state in BOUND and state not in HOLDING:
                assert (job.id, job.attempt) in self.proved, "released without proof"
            move(job, state, detail, now)
            if state is State.RESERVED and not job.elastic and not job.loans and job.parent is None:
                assert sum(each.claim for each in books.running.values()) <= POOL
                owed = sum(max(each.reserved - world.use.get(each.id, 0), 0) for each in books.running.values())
                assert world.available - owed >= books.policy.headroom, "granted more than the host has"

        def checked_record(job, what, detail, now):
            if what is Happening.PAUSED or (what is Happening.STOPPING and job.verdict.outcome in FOR_MEMORY):
                assert world.use[job.id] > job.reserved, "harmed inside its reservation"
            record(job, what, detail, now)

        books.move, books.record = checked_move, checked_record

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
        name=st.sampled_from([None, "a", "b"]),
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
        parent = self.world.books.jobs[self.pick(list(self.world.use), index)]
        if not parent.leftover:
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
        if id not in self.world.books.paused:
            self.world.use[id] = use * MIB
        if sampled:
            self.world.sample()

    @precondition(lambda self: self.world.use)
    @rule(index=picks, code=st.sampled_from([0, 1, None]))
    def exit(self, index, code):
        self.end(self.world.books.jobs[self.pick(list(self.world.use), index)], code)

    @precondition(lambda self: self.world.use)
    @rule(index=picks, code=st.sampled_from([0, 1]), use=st.sampled_from([1, 200]))
    def exit_and_leave_processes(self, index, code, use):
        world = self.world
        job = world.books.jobs[self.pick(list(world.use), index)]
        if not (job.verdict or job.leftover):
            world.use[job.id], self.reported[job.id] = use * MIB, code
            world.scheduler.report(job, code, None, world.now)
            world.scheduler.leave_behind(job, use * MIB, "a server", world.now)
            world.settle()

    def end(self, job, code):
        self.proved.add((job.id, job.attempt))
        if not job.leftover:
            self.reported[job.id] = code
        self.world.end(job, code)

    @precondition(lambda self: self.world.books.jobs)
    @rule(index=picks)
    def stop(self, index):
        job = self.pick(list(self.world.books.jobs.values()), index)
        self.world.scheduler.stop(job, Verdict(Outcome.STOPPED, "asked to"), self.world.now)
        self.world.settle()

    @precondition(lambda self: self.world.bound)
    @rule(index=picks)
    def lose_sight(self, index):
        self.world.scheduler.doubt(self.pick(self.world.bound, index), "unreadable", self.world.now)
        self.world.settle()

    @rule(use=st.sampled_from([0, 200, 900]))
    def others_use_the_host(self, use):
        self.world.foreign = use * MIB

    @rule(seconds=st.sampled_from([0.01, 1, 11, 31, 61]))
    def time_passes(self, seconds):
        self.world.advance(seconds)

    @invariant()
    def no_budget_is_granted_twice(self):
        holding, memory = [job for job in self.all if job.state in HOLDING], self.world.books.memory
        assert sum(job.reserved for job in holding) == memory.reserved <= POOL
        assert sum(job.claim for job in holding) == memory.claimed
        assert sum(not job.leftover and job.id not in self.nested for job in holding) <= 6
        assert sum(not job.leftover and job.parent is None for job in holding) == self.world.books.slots

    @invariant()
    def nothing_runs_before_it_is_admitted_and_recorded(self):
        recorded = {(each.job.id, each.event.state) for each in self.world.effects if isinstance(each, Recorded)}
        for job in self.all:
            assert (job.id, job.state) in recorded
            assert job.state not in BOUND or (job.id, State.RESERVED) in recorded

    @invariant()
    def a_release_never_claims_success(self):
        for job in self.all:
            assert job.outcome is not Outcome.SUCCEEDED or self.reported[job.id] == 0
            assert job.state not in FINAL or lifecycle.exit_status(job) is not None

    @invariant()
    def only_elastic_jobs_are_paused(self):
        assert all(each.job.elastic for each in self.world.effects if isinstance(each, Pause))

    @invariant()
    def every_wait_has_a_reason(self):
        for job in self.world.jobs(State.WAITING):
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
                self.end(world.books.jobs[id], 0)
            world.advance(2)
        assert not world.books.jobs
        assert (world.books.memory.reserved, world.books.memory.claimed, world.books.slots) == (0, 0, 0)


TestPromises = Host.TestCase
TestPromises.settings = settings(
    max_examples=120, stateful_step_count=50, phases=[Phase.generate]
)  # shrinking takes minutes
