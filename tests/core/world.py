"""A host for the core alone: a clock that the test moves, and jobs whose memory the test sets."""

from random import Random

from admitd.core import durable
from admitd.core.guard import Usage
from admitd.core.lifecycle import BOUND
from admitd.core.model import Holder, Job, Owner, State
from admitd.core.policy import Policy, default_guess
from admitd.core.quantities import GIB, MIB
from admitd.core.request import Request
from admitd.core.scheduler import Scheduler


class World:
    def __init__(self, pool=GIB, total=None, **policy):
        settings = {"headroom": 256 * MIB, "default": default_guess(pool), "max_running": 128, "cores": 2} | policy
        self.scheduler = Scheduler(Policy(pool=pool, **settings), Random(1))
        self.books = self.scheduler.books
        self.total = total or 16 * pool
        self.foreign = 0  # memory that something else on the host uses
        self.now = 1000.0
        self.use = {}
        self.busy = set()
        self.asleep = set()
        self.effects = []
        self._last_id = 0

    @property
    def available(self):
        return max(self.total - self.foreign - sum(self.use.values()), 0)

    def draft(self, memory=None, *, uid=1000, parent=None, detached=True, **request):
        self._last_id += 1
        request = Request(memory=memory, **request)
        job = Job(id=self._last_id, owner=Owner(uid, uid), request=request, fixed=memory, detached=detached)
        job.digest, job.parent = durable.digest(request.command), parent and parent.id
        return job

    def ask(self, *arguments, **options):
        return self.ask_together(self.draft(*arguments, **options))[0]

    def ask_together(self, *jobs):
        self.scheduler.enqueue(list(jobs), self.now)
        self.settle()
        return jobs

    def start(self, job, use=0):
        job.enforcement, job.supervised = "sampled", True
        self.scheduler.bind(job, [Holder("boot", job.id, 0)], self.now)
        self.use[job.id] = use
        self.settle()
        return job

    def run(self, *arguments, use=0, **options):
        return self.start(self.ask(*arguments, **options), use)

    def end(self, job, exit_code=0):
        self.use.pop(job.id, None)
        self.scheduler.report(job, exit_code, None, self.now)
        self.scheduler.release(job, self.now)
        self.settle()

    def settle(self):
        """As the daemon does after each change."""
        self.scheduler.schedule(self.available, self.now)
        if self.scheduler.admission.wants_sample:
            self.sample()
        self.effects += self.scheduler.take_effects()

    def sample(self):
        samples = {
            id: Usage(use, self.now if id in self.busy else 0, id in self.asleep) for id, use in self.use.items()
        }
        self.scheduler.observe(samples, self.available, self.now)
        self.effects += self.scheduler.take_effects()

    def advance(self, seconds, step=None):
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.now + (step or seconds), end)
            self.sample()

    def blockers(self, job):
        return self.scheduler.admission.explain(self.books.group(job), self.now).blockers

    def kinds(self, job):
        return {blocker.kind for blocker in self.blockers(job)}

    def jobs(self, *states):
        return [job for job in self.books.jobs.values() if job.state in states]

    @property
    def granted(self):
        return self.jobs(State.RESERVED)

    @property
    def bound(self):
        return self.jobs(*BOUND)
