"""A host for the core alone: a clock that the test moves, and jobs whose memory the test sets."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from admitd.core.door import Core
from admitd.core.effects import TimeUp
from admitd.core.events.host import Configured, HostRead, Sampled
from admitd.core.events.jobs import Gone, Reported, StopAsked
from admitd.core.events.requests import Bound, Requested
from admitd.core.job import durable
from admitd.core.job.lifecycle import BOUND
from admitd.core.job.model import Holder, Job, Owner, State
from admitd.core.job.request import Request
from admitd.core.policy import Policy, default_guess
from admitd.core.quantities import GIB, MIB
from admitd.core.readings import Usage


class World:
    def __init__(self, pool=GIB, total=None, resources=(), **policy):
        settings = {"headroom": 256 * MIB, "default": default_guess(pool), "max_running": 128, "cores": 2} | policy
        self.core = Core(Policy(pool=pool, **settings), Random(1), resources)
        self.total = total or 16 * pool
        self.foreign = 0  # memory that something else on the host uses
        self.now = 1000.0
        self.use = {}
        self.busy = set()
        self.swapped = {}
        self.has_swap = False
        self.effects = []
        self._cpu = Counter()
        self._last_id = 0

    @property
    def available(self):
        return max(self.total - self.foreign - sum(self.use.values()) + sum(self.swapped.values()), 0)

    def draft(self, memory=None, *, uid=1000, parent=None, detached=True, **request):
        self._last_id += 1
        request = Request(memory=memory, **request)
        job = Job(id=self._last_id, owner=Owner(uid, uid), request=request, fixed=memory, detached=detached)
        job.digest, job.parent = durable.digest(request.command), parent and parent.id
        return job

    def ask(self, *arguments, **options):
        return self.ask_together(self.draft(*arguments, **options))[0]

    def ask_together(self, *jobs):
        self.send(Requested(jobs))
        return jobs

    def start(self, job, use=0):
        self.use[job.id] = use
        self.send(Bound(job, [Holder("boot", job.id, 0)]))
        return job

    def run(self, *arguments, use=0, **options):
        return self.start(self.ask(*arguments, **options), use)

    def end(self, job, exit_code=0):
        self.use.pop(job.id, None)
        self.swapped.pop(job.id, None)
        self.send(Reported(job, exit_code), Gone(job))

    def learn(self, *stretches, exit_code=0, **request):
        """Run a busy job through its (mebibytes, seconds), alone."""
        job = self.run(**request)
        self.busy.add(job.id)
        for mebibytes, seconds in stretches:
            self.use[job.id] = mebibytes * MIB
            self.sample()
            self.advance(seconds, step=seconds / 20)
        self.end(job, exit_code)

    def configure(self, **policy):
        self.send(Configured(replace(self.core.policy, **policy)))

    def stop(self, job, verdict):
        self.send(StopAsked(job, verdict))

    def send(self, *events):
        """As the daemon does, it admits what fits afterwards."""
        for event in events:
            self._handle(event)
        self._handle(HostRead(self.available))
        if self.core.wants_sample:
            self.sample()

    def sample(self):
        samples = {
            id: Usage(use, self._cpu.get(id, 0), self.swapped.get(id, 0), self.has_swap) for id, use in self.use.items()
        }
        self._handle(Sampled(samples, self.available))

    def advance(self, seconds, step=None):
        end = self.now + seconds
        while self.now < end:
            before, self.now = self.now, min(self.now + (step or seconds), end)
            self._cpu.update(dict.fromkeys(self.busy, self.now - before))
            self.sample()

    def blockers(self, job):
        return self.core.why(job, self.now)

    def kinds(self, job):
        return {blocker.kind for blocker in self.blockers(job)}

    def jobs(self, *states):
        return [job for job in self.core.jobs.values() if job.state in states]

    @property
    def granted(self):
        return self.jobs(State.RESERVED)

    @property
    def bound(self):
        return self.jobs(*BOUND)

    def _handle(self, event):
        self.effects += (effects := self.core.handle(event, self.now))
        for effect in effects:
            if isinstance(effect, TimeUp):
                self._handle(StopAsked(effect.job, effect.verdict))
