"""Whatever happens in whatever order, no item or lock is held twice or lost, and every request for one can end."""

from itertools import pairwise
from random import Random

import msgspec
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from admitd.core.door import Core
from admitd.core.errors import NeverFits
from admitd.core.events.jobs import LeftRunning, Reported
from admitd.core.events.requests import Abandoned, Adopted
from admitd.core.job.lifecycle import HOLDING
from admitd.core.job.model import Job, Outcome, State
from admitd.core.policy import Stock
from admitd.core.quantities import MIB
from tests.core.world import World

picks = st.integers(0, 50)
wants = st.fixed_dictionaries(
    {
        "memory": st.sampled_from([None, MIB, 300 * MIB]),
        "take": st.dictionaries(st.sampled_from(["gpu", "licence"]), st.integers(1, 3)),
        "lock": st.lists(st.sampled_from("ab"), max_size=2).map(tuple),
        "detached": st.booleans(),
    }
)
QUOTA = 700 * MIB


class Host(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()
        self.lineage = {}  # by job: the jobs that it was asked for from
        self.reload("012")

    @property
    def holding(self):
        return self.world.jobs(*HOLDING)

    def pick(self, jobs, index):
        return jobs[index % len(jobs)]

    def ask(self, job, lineage=()):
        self.lineage[job.id] = set(lineage)
        try:
            self.world.ask_together(job)
        except NeverFits:
            assert job.request.take["gpu"] > self.world.core.policy.resources["gpu"].total

    @rule(wanted=wants, uid=st.sampled_from([1, 2]))
    def request(self, wanted, uid):
        self.ask(self.world.draft(uid=uid, **wanted))

    @precondition(lambda self: self.world.bound)
    @rule(wanted=wants, index=picks)
    def request_nested(self, wanted, index):
        parent = self.pick(self.world.bound, index)
        if not parent.attempt.leftover and not parent.attempt.gone:
            job = self.world.draft(uid=parent.owner.uid, parent=parent, **wanted)
            self.ask(job, {parent.id, *self.lineage[parent.id]})

    @precondition(lambda self: self.world.granted)
    @rule(index=picks)
    def bind(self, index):
        self.world.start(self.pick(self.world.granted, index))

    @precondition(lambda self: self.world.use)
    @rule(index=picks, leaves_processes=st.booleans())
    def exit(self, index, leaves_processes):
        job = self.world.core.jobs[self.pick(list(self.world.use), index)]
        if leaves_processes and not (job.attempt.leftover or job.attempt.verdict):
            self.world.send(Reported(job, 0), LeftRunning(job, 0, "a server"))
        else:
            self.world.end(job)

    @precondition(lambda self: self.world.core.jobs)
    @rule(index=picks)
    def kill_client(self, index):
        self.world.send(Abandoned(self.pick(list(self.world.core.jobs.values()), index)))

    @rule()
    def kill_daemon(self):
        world, taken = self.world, self.taken()
        stored = msgspec.msgpack.encode(list(world.core.jobs.values()))
        world.core = Core(world.core.policy, Random(1))
        world.core.handle(Adopted(msgspec.msgpack.decode(stored, type=list[Job])), world.now)
        assert self.taken() == taken

    @rule(items=st.sampled_from(["012", "12", "3"]))
    def reload(self, items):
        resources = {"gpu": Stock(len(items), tuple(items), "GPUS"), "licence": Stock(3)}
        self.world.configure(resources=resources, quotas={"user": QUOTA})

    @rule(seconds=st.sampled_from([0.1, 2, 31]))
    def time_passes(self, seconds):
        self.world.advance(seconds)

    def taken(self):
        core = self.world.core
        return core.in_use("gpu"), core.in_use("licence"), core.locks_held

    def assert_one_line_of_descent(self, jobs):
        for earlier, later in pairwise(jobs):
            assert earlier.id in self.lineage[later.id], "held twice"

    @invariant()
    def nothing_is_held_twice(self):
        for item in "0123":
            self.assert_one_line_of_descent([job for job in self.holding if item in job.grant.names("gpu")])
        commands = [job for job in self.holding if not job.attempt.leftover]
        for uid, name in ((1, "a"), (1, "b"), (2, "a"), (2, "b")):
            self.assert_one_line_of_descent([j for j in commands if j.owner.uid == uid and name in j.request.lock])
        ids = {job.id for job in self.holding}
        assert sum(job.request.take.get("licence", 0) for job in self.holding if not self.lineage[job.id] & ids) <= 3

    @invariant()
    def a_job_has_all_that_it_asked_for_and_stays_inside_the_quota(self):
        for job in self.holding:
            assert len(set(job.grant.names("gpu"))) == job.request.take.get("gpu", 0)
        for uid in (1, 2):
            assert sum(job.grant.reserved for job in self.holding if job.owner.uid == uid) <= QUOTA

    @invariant()
    def every_wait_has_a_reason(self):
        assert all(self.world.blockers(job) for job in self.world.jobs(State.WAITING))

    def teardown(self):
        world = self.world
        outermost = [job for job in world.jobs(State.WAITING) if not self.lineage[job.id]]
        for _ in range(2 * len(self.lineage) + 2):
            for job in world.granted:
                if job.state is State.RESERVED:
                    world.start(job)
            for id in sorted(world.use, reverse=True):
                world.end(world.core.jobs[id])
            world.advance(2)
        assert all(job.attempt.outcome is Outcome.SUCCEEDED for job in outermost)
        assert (dict(world.core.jobs), self.taken()) == ({}, (0, 0, 0))


TestSharing = Host.TestCase
TestSharing.settings = settings(max_examples=80, stateful_step_count=50, phases=[Phase.generate])
