"""A simulated host: it does for the core what the daemon does, and skips the stretches in which nothing can happen."""

from collections import deque
from random import Random
from typing import NamedTuple

from admitd.core.door import Core
from admitd.core.effects import Pause, Recorded, Resume, Stop
from admitd.core.errors import InvalidRequest
from admitd.core.events import Event
from admitd.core.events.host import PressureRead, Sampled
from admitd.core.events.jobs import Gone, Reported
from admitd.core.events.requests import Bound, Requested
from admitd.core.job import durable
from admitd.core.job.model import Holder, Job, Outcome, Owner, State
from admitd.core.job.request import MAX_ATTEMPTS, Request
from admitd.core.policy import Policy, default_guess, default_headroom, default_slots
from admitd.core.quantities import format_size
from admitd.core.readings import Usage
from admitd.simulation.process import NEVER, Process
from admitd.simulation.trace import Task

SAMPLE_COST = 50e-6  # what the daemon spends on one job in a sample
OVERLOOKED = 512  # growth by less than the pool divided by this is left for the next sample
UNLIMITED_CORES = 64
_OWNER = Owner(1000, 1000)


class Pass(NamedTuple):
    seconds: float
    peak: int
    pauses: int
    evictions: int
    seconds_lost: float
    use: list[tuple[float, int]]  # over time, at each sample


class Host:
    """What the core has learned stays from one `play` to the next."""

    def __init__(self, pool: int, cores: int | None = None) -> None:
        self._cores, headroom = cores, default_headroom(pool + pool // 7)
        self._total = pool + headroom
        policy = Policy(
            pool=pool,
            headroom=headroom,
            default=default_guess(pool),
            max_running=default_slots(cores or UNLIMITED_CORES),
            cores=cores or UNLIMITED_CORES,
        )
        self.core, self.now = Core(policy, Random(0)), 1.0
        self._tasks: dict[int, Task] = {}  # of the live jobs
        self._evicted: dict[int, int] = {}  # how often, by job
        self._processes: dict[int, Process] = {}
        self._granted: deque[Job] = deque()
        self._stopped: deque[Job] = deque()
        self._last_id = self._pauses = 0
        self._has_news = False  # a job has come or gone since the last sample

    def play(self, tasks: list[Task]) -> Pass:
        pool, began, use, evictions, lost = self.core.policy.pool, self.now, [], 0, 0.0
        if (largest := max(tasks, key=lambda task: task.peak)).peak > pool:
            raise InvalidRequest(
                f"`{' '.join(largest.command)[:80]}` reaches {format_size(largest.peak)}, so it can never finish in "
                f"{format_size(pool)}; give a larger --pool"
            )
        arrivals, self._pauses = deque(sorted(tasks, key=lambda task: task.arrives)), 0
        while arrivals or self.core.jobs:
            use.append((self.now - began, self._use()))
            self._sample()
            while self._stopped:
                process = self._processes[self._stopped.popleft().id]
                evictions, lost = evictions + 1, lost + process.done
                self._end(process, killed=True)
            for process in [each for each in self._processes.values() if each.left <= 1e-9]:
                self._end(process, killed=False)
            while arrivals and began + arrivals[0].arrives <= self.now:
                self._request(arrivals.popleft())
            self._admit()
            if arrivals or self.core.jobs:
                self._advance(self._next_step(began + arrivals[0].arrives - self.now if arrivals else NEVER))
        return Pass(self.now - began, max(size for _, size in use), self._pauses, evictions, lost, use)

    def _send(self, event: Event) -> None:
        for effect in self.core.handle(event, self.now):
            if isinstance(effect, Recorded) and effect.event.state is State.RESERVED:
                self._granted.append(effect.job)
            elif isinstance(effect, Pause | Resume):
                self._processes[effect.job.id].paused = isinstance(effect, Pause)
                self._pauses += isinstance(effect, Pause)
            elif isinstance(effect, Stop):
                self._stopped.append(effect.job)

    def _request(self, task: Task, least: int = 0, evictions: int = 0) -> None:
        self._last_id += 1
        request = Request(command=task.command, name=task.name)
        job = Job(id=self._last_id, owner=_OWNER, request=request, digest=durable.digest(task.command), least=least)
        self._tasks[job.id], self._evicted[job.id] = task, evictions
        self._send(Requested([job]))
        self._has_news = True

    def _end(self, process: Process, *, killed: bool) -> None:
        job = process.job
        del self._processes[job.id]
        task, evictions = self._tasks.pop(job.id), self._evicted.pop(job.id) + 1
        self._send(Reported(job, None if killed else 0, 9 if killed else None, cpu=process.done * process.cores))
        self._send(Gone(job))
        self._has_news = True
        if job.attempt.outcome is not Outcome.SUCCEEDED:
            # As under --retry. One that has spent its attempts is given its true peak, as its owner would in the end.
            least = task.peak if evictions >= MAX_ATTEMPTS else 2 * max(job.attempt.peak, job.grant.reserved)
            self._request(task, min(least, self.core.policy.pool), evictions)

    def _admit(self) -> None:
        if self._has_news and (self.core.has_candidates or self.core.paused):
            self._sample()
        self._has_news = False
        while self._granted:
            job = self._granted.popleft()
            self._processes[job.id] = Process(self._tasks[job.id], job)
            self._send(Bound(job, [Holder("", job.id, 0)]))

    def _sample(self) -> None:
        if self._cores:
            waiting = max(self._demand() / self._cores - 1, 0)
            self._send(PressureRead({"cpu": min(100 * waiting, 100)}))
        samples = {id: Usage(each.use(), each.done * each.cores) for id, each in self._processes.items()}
        self._send(Sampled(samples, self._total - sum(each.memory or 0 for each in samples.values())))

    def _use(self, later: float = 0) -> int:
        return sum(each.use(0 if each.paused else later) for each in self._processes.values())

    def _demand(self) -> float:
        return sum(each.cores for each in self._processes.values() if not each.paused)

    def _speed(self) -> float:
        return min(self._cores / max(self._demand(), 1e-9), 1) if self._cores else 1

    def _advance(self, seconds: float) -> None:
        self.now += seconds
        done = seconds * self._speed()
        for process in self._processes.values():
            process.done = process.done if process.paused else min(process.done + done, process.task.seconds)

    def _next_step(self, to_arrival: float) -> float:
        """The time until the next moment at which a sample could change anything."""
        core, now, speed = self.core, self.now, self._speed()
        running = [each for each in self._processes.values() if not each.paused]
        due = min(
            (core.next_due() or NEVER) - now, to_arrival, min((each.left for each in running), default=NEVER) / speed
        )
        if self._stopped:
            return 0
        # The policy's spans grow with a job's age, so the samples that judge them can thin out as it does.
        attempts = (each.job.attempt for each in self._processes.values())
        ages = [each.ran_for(now) if each.paused is None else now - each.paused for each in attempts]
        calm = max(
            min(ages, default=NEVER) / (4 if core.paused else 2), 0.25 if core.has_candidates or core.paused else 1
        )
        calm = min(calm, due, min((each.time_to_summit() for each in running), default=NEVER) / speed)
        if calm == NEVER:
            raise InvalidRequest("the simulation is stuck: requests wait, and nothing runs")
        return max(min(self._noticed(self._to_first_strain(running, calm * speed) / speed), calm), 1e-6)

    def _to_first_strain(self, running: list[Process], most: float) -> float:
        """Until one passes its estimate, or all pass their reservations by half of the spare room or by a little."""
        outgrowing = [each for each in running if each.time_to(each.job.grant.reserved) < most]
        share = max(self.core.calm_room // 2, self.core.policy.pool // OVERLOOKED) // max(len(outgrowing), 1)
        sizes = ((each, each.job.claim + share) for each in outgrowing)
        times = (each.time_to(min(size, self.core.outgrows_at(each.job) or size)) for each, size in sizes)
        return min(times, default=NEVER)

    def _noticed(self, after: float) -> float:
        """When the daemon would next sample, had it sampled just before that moment."""
        if after == NEVER:
            return NEVER
        speed = self._speed()
        before, pace = self._use(after * speed), self.core.pace(self.now).after(after, lambda at: self._use(at * speed))
        cost, age = SAMPLE_COST * (len(self._processes) + 2), pace.tick
        while not pace.is_due(age, cost, self._use((after + age) * speed) - before):
            age = max(age + pace.tick, 1.5 * age)
        # A trace has only a job's mean CPU use, but jobs that allocate at the same moment must share the cores.
        growth, most = self._use((after + age) * speed) - before, pace.burst * age
        return after + age * min(most / max(growth, 1), 1)
