"""Gives each job that has branches its room, and turns what its Build decides into effects."""

from collections.abc import Mapping
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from admitd.core.builds.build import Branch, Build
from admitd.core.builds.room import Room
from admitd.core.builds.tuning import BUILDS
from admitd.core.effects import Changed, Hold, KillBranch, Learned, Relimit
from admitd.core.elastic.estimator import Estimator, ahead
from admitd.core.elastic.kinds import Kind, kind_of_branch
from admitd.core.elastic.member import LASTING, Member
from admitd.core.elastic.tuning import TUNING
from admitd.core.job.lifecycle import BOUND, FOR_MEMORY
from admitd.core.job.model import Branches, Job, Outcome
from admitd.core.quantities import MIB, format_size
from admitd.core.readings import BuildUsage, Usage
from admitd.core.resources.memory import Memory
from admitd.core.resources.quota import Quota
from admitd.core.scheduling.registry import Registry


class _Governed(Struct):
    build: Build
    held: frozenset[int] = frozenset()  # the pids of branches and drivers
    seen: frozenset[int] = frozenset()  # those of all its branches at the last sample
    drivers: tuple[int, ...] = ()
    killed: frozenset[int] = frozenset()  # those that may not have died yet
    is_near: bool = False
    room: Room | None = None  # as it was last given with a Hold
    is_parallel: bool = False  # it has had several branches at once


class Governor:
    def __init__(self, registry: Registry, memory: Memory, quota: Quota) -> None:
        self._registry, self._memory, self._quota = registry, memory, quota
        self._jobs: dict[int, _Governed] = {}
        self._leader = 0  # of the builds that share the pool
        self.bursts_until = 0.0  # a driver is starting branches for which there is no room

    @property
    def slack(self) -> int | None:
        """The least of those builds that hold branches, or could fill their room between two calm looks at the host."""
        return min((each.build.slack for each in self._jobs.values() if each.held or each.is_near), default=None)

    def observe(self, samples: Mapping[int, Usage], now: float) -> Mapping[int, Usage]:
        """Call before the guard. Returns the samples for it, without the memory that no job is to be stopped for."""
        jobs, corrected = self._registry.jobs, {}
        for id, usage in samples.items():
            if (job := jobs.get(id)) and (usage.build or job.attempt.branches) and job.state in BOUND:
                if job.attempt.verdict or job.attempt.gone or job.attempt.leftover:
                    self._let_go(job)
                elif usage.memory is not None and (freed := self._govern(job, usage, now)):
                    corrected[id] = usage._replace(memory=max(usage.memory - freed, 0))
        return {**samples, **corrected} if corrected else samples

    def conclude(self, job: Job, now: float) -> None:
        """Remember what the job's branches needed."""
        self._let_go(job)
        if governed := self._jobs.pop(job.id, None):
            if job.attempt.outcome in FOR_MEMORY:
                governed.build.give_up(now)
            elif job.attempt.outcome is Outcome.SUCCEEDED:  # no sample has seen its last branches end
                governed.build.observe((), 0, now)
            known = self._memory.estimator
            for key, history in governed.build.estimator.histories.items():
                if known.histories.get(key) != history:
                    known.forget(key)
                    known.histories[key] = history
                    self._registry.effects.append(Learned(key, history))

    def _begin(self, job: Job, now: float) -> _Governed:
        estimator = Estimator()
        self._jobs[job.id] = _Governed(Build(cache(partial(self._recall, job, estimator)), estimator, now))
        job.attempt.branches = job.attempt.branches or Branches()
        self._registry.effects.append(Changed(job))  # so that the next daemon looks for what is stopped
        return self._jobs[job.id]

    def _recall(self, job: Job, estimator: Estimator, program: str) -> Kind:
        kind, known = kind_of_branch(job, program), self._memory.estimator.histories
        for key in kind.lineage:
            if key in known and key not in estimator.histories:
                estimator.histories[key] = replace(known[key], largest=int(known[key].largest * BUILDS.fading))
        return kind

    def _govern(self, job: Job, usage: Usage, now: float) -> int:
        governed, seen = self._jobs.get(job.id) or self._begin(job, now), usage.build or BuildUsage()
        build = governed.build
        dying = {branch.pid: branch.memory for branch in seen.branches if branch.pid in governed.killed}
        governed.killed, freed = frozenset(dying), sum(dying.values())
        use = max((usage.memory or 0) - freed, 0)
        build.observe((branch for branch in seen.branches if branch.pid not in dying), use, now)
        if seen.suspended or job.attempt.paused is not None:
            build.skip(now)
            governed.is_near = False
            self._registry.effects += (
                [Hold(job, governed.held, governed.room)] if governed.held and seen.suspended else []
            )
            return freed
        governed.is_parallel |= len(build.branches) > 1
        member = self._memory.growth.members.get(job.id) if job.elastic else None
        takes_part = job.request.launcher or (governed.is_parallel and usage.build is not None)
        policy = self._registry.policy
        if member and takes_part:
            room = self._room_in_pool(job, member, build, use, now)
        elif job.elastic:
            room = Room.fixed(policy.pool, policy.cores, policy.pause, self._past_the_pool)
        else:
            size = min(job.fixed or 0, job.grant.reserved)
            backing = job.grant.reserved - size + max(self._memory.growth.unkept(self._free_for(job, use)), 0)
            room = Room.fixed(size, policy.cores, policy.pause, backing)
        build.govern(room, now)
        if not job.elastic:
            self._borrow(job, build, room, use)
        if use > room.limit and self._memory.totals.available >= policy.floor:
            # Held branches grow no further, and the build works them off one by one, so nobody is stopped for them.
            job.attempt.peak = max(job.attempt.peak, use)
            allowed = room.limit if job.elastic else job.grant.reserved
            excused = max(min(use - allowed, build.parked), 0)
            freed, use = freed + excused, use - excused
        if job.request.launcher and (
            branch := build.hopeless(is_over=use > (policy.pool if job.elastic else job.grant.reserved))
        ):
            job.attempt.peak = max(job.attempt.peak, usage.memory or 0)
            self._kill(job, governed, branch, room, now)
            freed, use = freed + branch.usage.memory, use - branch.usage.memory
        self._hold(job, governed, seen, room, now)
        is_active = use > job.attempt.use + TUNING.stir // 2 or build.is_working
        is_active |= usage.build is not None and usage.cpu > job.attempt.cpu and not job.request.launcher
        governed.is_near = is_active and room.share - use < 2 * TUNING.burst * policy.cores * TUNING.calm_tick
        if member:
            fits = use <= room.limit + policy.tolerance // 2 or build.is_stuck
            self._count_as_fixed(member, takes_part and (job.request.launcher or fits))
            if takes_part and build.is_stuck:
                self._reserve(job, use)
            elif takes_part and member.fixed:
                learned = 0 if job.request.launcher else min(job.grant.protected, job.grant.reserved)
                self._reserve(job, max(min(max(build.demand, ahead(use), learned), room.most), min(use, room.limit)))
        return freed

    def _room_in_pool(self, job: Job, member: Member, build: Build, use: int, now: float) -> Room:
        """Builds that are short of memory get equal shares, and leave one for the jobs that wait.

        Room is kept for the one with the largest branch, so that this branch at least can finish.
        """
        registry, growth = self._registry, self._memory.growth
        self._count_as_fixed(member, True)
        free = self._free_for(job, use)
        builds = {
            id: each.build
            for id, each in self._jobs.items()
            if id in growth.members and registry.jobs[id].elastic and (each.is_parallel or growth.members[id].fixed)
            if each.room and (each.build.is_tight or each.build.is_working)
        }
        rivals = {id: growth.members[id].held for id in builds if id != job.id}
        builds[job.id] = build
        leader = self._leader = max(  # a close rival does not take over, or both would grow as if they led
            builds, key=lambda id: (builds[id].largest * (1 + TUNING.step * (id == self._leader)), -id)
        )
        ending = [
            other
            for id, other in growth.members.items()
            if id != job.id and other.rank != LASTING and other.held > TUNING.smallest
            if id == leader or not (other.paused is not None or (id in builds and builds[id].is_stuck))
        ]
        limit = max(member.held + free, 0)
        most = max(member.held + growth.unkept(free), min(member.reserved, limit)) if ending else limit
        whole = most + sum(rivals.values())
        if leader != job.id:
            most = max(most - max(builds[leader].least(whole) - rivals[leader], 0), 0)
        tight = [held for id, held in rivals.items() if builds[id].is_tight]
        share = (most + sum(tight)) // (1 + len(tight) + bool(registry.queue or growth.paused))
        share = max(share, build.least(whole if leader == job.id else 0))
        cores = max(registry.policy.cores // (1 + len(tight)), 1)
        patience = registry.policy.pause * (BUILDS.long_wait if any(other.is_working for other in ending) else 1)
        backing = limit - most + (0 if self._quota.demand(job) else self._past_the_pool)
        return Room(
            min(share, most),
            most,
            limit,
            cores,
            registry.policy.pause,
            backing + max(most - share, 0),
            patience if ending else 0,
        )

    def _free_for(self, job: Job, use: int) -> int:
        """The totals still have the job's use at the last sample, and the host's figure is from this one."""
        totals, quota = self._memory.totals, self._quota
        quotas = (quota.capacity(account) - sum(quota.holders(account).values()) for account in quota.demand(job))
        return min(totals.pool_room, totals.host_room + (use - job.attempt.use) * job.elastic, *quotas)

    @property
    def _past_the_pool(self) -> int:
        """What elastic jobs can use beyond the pool before the kernel's limit, or the host's floor, is reached."""
        policy = self._registry.policy
        return min(policy.backstop_margin, policy.headroom - policy.floor)

    def _borrow(self, job: Job, build: Build, room: Room, use: int) -> None:
        """Where held branches leave the largest too little of a fixed job's limit, the pool lends what they use."""
        size = job.grant.reserved
        if use + 3 * build.margin < room.limit or build.largest > room.limit:  # an ended one may still count in `use`
            size = room.limit
        elif use + build.margin > room.limit and room.limit == job.fixed:
            size = max(size, room.limit + min(build.parked, room.backing) // MIB * MIB)
        if size != job.grant.reserved:
            job.grant.reserved = size
            self._memory.recount(job)
            self._registry.effects += Changed(job), Relimit(job)

    def _count_as_fixed(self, member: Member, is_fixed: bool) -> None:
        """While its branches keep a job inside its reservation, the pool neither pauses it nor keeps room for it."""
        if member.fixed != is_fixed and member.paused is None:
            self._memory.growth.remove(member.id)
            member.fixed = is_fixed
            self._memory.growth.add(member)

    def _reserve(self, job: Job, size: int) -> None:
        size = max(size, sum(job.grant.loans.values()))
        if not size <= job.grant.reserved <= size + size // 32:
            job.grant.reserved = size
            self._memory.recount(job)
            self._registry.effects.append(Changed(job))

    def _hold(self, job: Job, governed: _Governed, seen: BuildUsage, room: Room, now: float) -> None:
        build, record = governed.build, job.attempt.branches or Branches()
        holds = build.holds(seen)
        held = holds.difference(seen.drivers)
        pids = frozenset(branch.pid for branch in seen.branches) - governed.killed
        if held and not record.holds:  # so that the next daemon looks for what is stopped
            self._registry.effects.append(Changed(job, urgent=True))
        record.holds += len(held - governed.held)
        record.running, record.held = len(pids - held), len(held)
        largest = max(build.branches.values(), key=lambda branch: branch.peak, default=None)
        if largest and largest.peak > record.largest:
            record.largest, record.program = largest.peak, largest.program
        if governed.is_parallel:
            record.serial_peak = max(record.serial_peak, build.rest + (largest.usage.memory if largest else 0))
        if holds == held and build.is_tight and (pids - governed.seen or governed.held.intersection(seen.drivers)):
            self.bursts_until = now + BUILDS.burst
        governed.seen = pids
        has_moved = not governed.room or abs(room.share - governed.room.share) > room.share // 8
        has_moved |= seen.drivers != governed.drivers
        governed.drivers = seen.drivers
        if holds or governed.held or has_moved:  # it is repeated, because others can continue what is held
            governed.held, governed.room = holds, room
            self._registry.effects.append(Hold(job, holds, room))

    def _let_go(self, job: Job) -> None:
        if record := job.attempt.branches:
            record.running = record.held = 0
        if governed := self._jobs.get(job.id):
            governed.is_near = False
            if governed.room:
                governed.held, governed.room = frozenset(), None
                self._registry.effects.append(Hold(job, governed.held))

    def _kill(self, job: Job, governed: _Governed, branch: Branch, room: Room, now: float) -> None:
        pid, record = branch.usage.pid, job.attempt.branches or Branches()
        limit = f"the {format_size(room.limit)} that the pool can give" if job.elastic else format_size(room.limit)
        line = (
            f"killed {branch.program} at a peak of {format_size(branch.peak)}, because it cannot fit in {limit} "
            f"with the rest of execution {job.id}. Make it smaller, or raise {'[memory] pool' if job.elastic else '-m'}"
        )
        governed.build.drop(branch, now)
        governed.killed |= {pid}
        record.killed += 1
        if record.killed <= BUILDS.notes:
            job.attempt.notes.append(line)
        self._registry.effects += KillBranch(job, pid, line), Changed(job)
