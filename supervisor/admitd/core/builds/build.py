"""Which branches of one job run, and which are held. They are members of a Growth, as jobs are of the pool's."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from admitd.core.builds.room import Room
from admitd.core.builds.tuning import BUILDS
from admitd.core.elastic.estimator import Estimate, Estimator, ahead
from admitd.core.elastic.growth import Growth
from admitd.core.elastic.kinds import Kind
from admitd.core.elastic.member import Member, rank_of
from admitd.core.elastic.tuning import TUNING
from admitd.core.history import Run
from admitd.core.policy import default_guess
from admitd.core.readings import BranchUsage, BuildUsage


class Branch(Struct, kw_only=True):
    """One that has outgrown the size up to which branches are left alone."""

    usage: BranchUsage
    kind: Kind
    program: str  # its largest process at its peak
    peak: int = 0
    integral: float = 0  # of its use over the time that it has run
    active: float  # when it last used CPU time
    waiting: float | None  # since when it has waited to be admitted
    member: Member | None = None

    @property
    def held_since(self) -> float | None:
        return self.member.paused if self.member else self.waiting


class Build:
    def __init__(self, kind_of: Callable[[str], Kind], estimator: Estimator, now: float) -> None:
        self.branches: dict[int, Branch] = {}  # by pid, oldest first
        self.rest = 0  # the job's memory outside these branches
        self.is_tight = False  # not all of its branches can run
        self._kind_of, self.estimator = kind_of, estimator
        self._growth = Growth()
        self._room = Room.fixed(0, 0, 0)
        self._unsure: Counter[Kind] = Counter()  # how many more must end before its largest so far is trusted
        self._moved = now  # when a branch was last admitted, or ended

    @classmethod
    def unremembered(cls, now: float) -> "Build":
        """One that knows nothing of earlier runs."""
        return cls(lambda program: Kind((), (hash(program),)), Estimator(), now)

    @property
    def waiting(self) -> list[Branch]:
        return [branch for branch in self.branches.values() if branch.member is None]

    @property
    def running(self) -> list[Branch]:
        return [branch for branch in self.branches.values() if branch.held_since is None]

    @property
    def is_stuck(self) -> bool:
        """All its branches are held."""
        return bool(self.branches) and not self.running

    @property
    def largest(self) -> int:
        """The use of its largest admitted branch."""
        return max((member.use for member in self._growth.members.values()), default=0)

    def least(self, whole: int) -> int:
        """What the job needs to run its branches one at a time. One of unknown size may need most of `whole`."""
        members = [*self._growth.members.values()]
        estimates = [each.estimate for each in members] + [self._estimate(branch) for branch in self.waiting[:1]]
        is_unknown = any(each.probing for each in members) or not all(estimate.peak for estimate in estimates)
        wanted = [int(whole * TUNING.unknown_share) * is_unknown, *(ahead(each.use) for each in members)]
        wanted += (max(estimate.reach, estimate.mean) for estimate in estimates)
        return int((self._outside + max(wanted)) / (1 - BUILDS.margin))

    def holds(self, seen: BuildUsage) -> frozenset[int]:
        """The pids to hold. Drivers are held too once enough branches wait, or `make -j` would start thousands."""
        held = {pid for pid, branch in self.branches.items() if branch.held_since is not None}
        starting = sum(branch.runnable and branch.pid not in self.branches for branch in seen.branches)
        is_crowded = self.waiting or starting * self._guess > self._growth.unkept(self._free(self._room.share))
        if is_crowded and len(self.waiting) + starting > max(self._room.cores, 2):
            held.update(seen.drivers)
        return frozenset(held)

    @property
    def parked(self) -> int:
        """What its held branches use, apart from the largest branch of all."""
        others = sorted(self.branches.values(), key=lambda branch: branch.usage.memory)[:-1]
        return sum(branch.usage.memory for branch in others if branch.held_since is not None)

    @property
    def demand(self) -> int:
        """What the job uses, with what is promised to its branches and kept for one of them to reach its peak."""
        members, free = self._growth.members.values(), self._free(self._room.share)
        needs = (member.use if member.probing else member.estimate.reach - member.held for member in members)
        kept = min(free - self._growth.unkept(free), max(needs, default=0), free)
        return self._outside + sum(member.held for member in members) + max(kept, 0)

    def working(self, now: float) -> list[Branch]:
        return [branch for branch in self.running if now < branch.active + BUILDS.asleep]

    def observe(self, usages: Iterable[BranchUsage], use: int, now: float) -> None:
        """`use` is that of the whole job."""
        seen = {usage.pid: usage for usage in usages}
        for pid in self.branches.keys() - seen.keys():
            self._end(self.branches.pop(pid), now)
        for pid, usage in seen.items():
            if pid not in self.branches and usage.memory >= BUILDS.small:
                kind = self._kind_of(usage.program)
                self.branches[pid] = Branch(usage=usage, kind=kind, program=usage.program, active=now, waiting=now)
            if branch := self.branches.get(pid):
                self._note(branch, usage, now)
        self.rest = max(use - sum(branch.usage.memory for branch in self.branches.values()), 0)

    def skip(self, now: float) -> None:
        """The whole job is paused or suspended, so this time tells nothing about its branches."""
        self._moved = now
        for branch in self.branches.values():
            branch.active = now
            if branch.member:
                branch.member.sampled = now

    def govern(self, room: Room, now: float) -> None:
        self._room, growth = room, self._growth
        self.estimator.reconsider()
        self.estimator.see_running(member.sighting for member in growth.members.values())
        for branch in self.branches.values():
            if member := branch.member:
                member.estimate = self._estimate(branch, member.shown)
                member.rank = member.judge_rank(self._room.pause)
        growth.changed()
        for member, size in list(growth.trims(contended=bool(growth.paused or self.waiting))):
            member.reserved = size
        for member in sorted(growth.members.values(), key=lambda each: each.use) if room.awaited else ():
            member.reserved = max(member.reserved + min(self._free(room.most), 0), min(member.reserved, member.use))
        self._favour_first()
        growth.changed()
        self._steer(now)
        self._admit(now)
        self._break_stall(now)

    def hopeless(self, *, is_over: bool) -> Branch | None:
        """The largest branch, if no wait is left for it, or if it has already taken the job past all bounds."""
        largest = max(self.branches.values(), key=lambda branch: branch.usage.memory, default=None)
        if is_over:
            return largest
        if not (largest and (member := largest.member) and member.is_past_reservation):
            return None
        others = sum(each.use for each in self._growth.members.values()) - member.use
        left = self._room.limit - self._margin // 2 - self._outside - others - member.use
        if member.paused is None or left < -self._margin:
            return largest if left < 0 else None
        step = ahead(member.use) - member.use
        return largest if others < step and left < step and not self._room.awaited else None

    def give_up(self, now: float) -> None:
        """The job was stopped for memory, and its next run should know how far the largest branch got."""
        for branch in sorted(self.branches.values(), key=lambda each: each.peak)[-1:]:
            self._end(branch, now)

    def drop(self, branch: Branch, now: float) -> None:
        """A killed branch teaches nothing, or one runaway would have its relatives run one at a time."""
        self._growth.remove(branch.usage.pid)
        del self.branches[branch.usage.pid]
        self._moved = now

    @property
    def _guess(self) -> int:
        return max(min(default_guess(self._room.share), BUILDS.guess), TUNING.smallest)

    @property
    def _margin(self) -> int:
        return int(self._room.share * BUILDS.margin)

    @property
    def _outside(self) -> int:
        return self.rest + sum(branch.usage.memory for branch in self.waiting)

    def _free(self, room: int) -> int:
        return room - self._margin - self._outside - sum(member.held for member in self._growth.members.values())

    def _estimate(self, branch: Branch, shown: int = 0) -> Estimate:
        return self.estimator.estimate(branch.kind, self._guess, self._room.limit, shown)

    @staticmethod
    def _size(branch: Branch, estimate: Estimate) -> int:
        return max(estimate.mean, ahead(branch.usage.memory))

    def _note(self, branch: Branch, usage: BranchUsage, now: float) -> None:
        if usage.runnable or usage.cpu != branch.usage.cpu or branch.held_since is not None:
            branch.active = now
        branch.usage = usage
        if usage.memory > branch.peak:
            branch.peak = usage.memory
            if usage.program != branch.program:
                branch.program, branch.kind = usage.program, self._kind_of(usage.program)
        if member := branch.member:
            age, member.kind = member.age, branch.kind
            member.observe(usage.memory, usage.cpu, now)
            member.spared_until = 0 if usage.holdable else inf
            branch.integral += usage.memory * (member.age - age)

    def _end(self, branch: Branch, now: float) -> None:
        self._moved = now
        if member := branch.member:
            self._growth.remove(member.id)
            mean = ahead(int(branch.integral / member.age) if member.age else branch.peak)
            cores = branch.usage.cpu / max(member.age, 0.01)
            kind, record = branch.kind, self._record(branch.kind)
            if branch.peak > record * BUILDS.surprise > 0:
                self._unsure[kind] = BUILDS.unsure_for
            elif branch.peak * BUILDS.surprise > record:
                self._unsure[kind] -= 1
            for key, history in self.estimator.learn(kind, Run(branch.peak, mean, member.age, cores)).items():
                if history:  # a build's many small steps must not make its one large step fade
                    self.estimator.histories[key] = replace(history, largest=max(record, branch.peak))

    def _favour_first(self) -> None:
        """A kind may need more than it has shown, and no branch can be evicted to give another that room."""
        members, share = self._growth.members.values(), self._room.share
        unsure = [member for member in members if not member.estimate.peak or self._unsure[member.kind] > 0]
        if (first := max(unsure, key=lambda member: member.held, default=None)) and len(self.branches) > 1:
            record = self._record(first.kind)
            wanted = min(record * BUILDS.next_record or first.use * BUILDS.first_reach, share * BUILDS.first_share)
            first.reserved = max(first.reserved, min(int(wanted), first.held + self._free(share)))

    def _record(self, kind: Kind) -> int:
        history = self.estimator.histories.get(kind.lineage[0])
        return history.largest if history else 0

    def _steer(self, now: float) -> None:
        growth, room = self._growth, self._room
        for member, size, paused, _ in growth.steer(
            self._free(room.share), self._margin // 2, self._room.pause, {}, now
        ):
            member.reserved = size
            if member.forced:
                lacking = ahead(member.use) - member.held
                if lacking <= self._free(room.most):
                    member.reserved = max(size, ahead(member.use))
                elif now >= member.spared_until:
                    paused = (0 if member.paused is None else now - member.paused) < room.awaited
            if paused != (member.paused is not None):
                growth.set_paused(member, now if paused else None)
            growth.changed()

    def _admit(self, now: float) -> None:
        """Where not all can run, more than the cores can serve would only spread the memory over unfinished work."""
        growth, share = self._growth, self._room.share
        waiting = sorted(self.waiting, key=lambda branch: -(branch.usage.memory // self._guess))
        estimates = {branch.usage.pid: self._estimate(branch) for branch in waiting}
        wanted = sum(self._size(branch, estimates[branch.usage.pid]) - branch.usage.memory for branch in waiting)
        self.is_tight = bool(growth.paused) or (bool(waiting) and wanted > growth.unkept(self._free(share)))
        working = self.working(now)
        unknown = [each for each in working if each.member and not each.member.estimate.peak]
        unknown += (each for each in waiting if not estimates[each.usage.pid].peak)
        self.is_tight |= len(unknown) > self._room.cores and len(unknown) * BUILDS.unknown > share
        is_known = not unknown
        places = self._room.cores + is_known - len(working) if self.is_tight else len(waiting)
        for branch in sorted(working, key=lambda each: each.peak)[: max(-places, 0)]:
            member = branch.member
            if member and branch.usage.holdable and branch.peak < max(member.estimate.mean // 2, self._guess):
                growth.remove(member.id)
                branch.member, branch.waiting = None, now
        refused: set[Kind] = set()
        for branch in waiting:
            size = self._size(branch, estimate := estimates[branch.usage.pid])
            if not growth.members:
                is_let_in = max(size, estimate.reach) <= self._free(self._room.most) + branch.usage.memory
                is_let_in |= now - max(branch.waiting or now, self._moved) >= self._room.awaited
            elif places <= 0 or growth.paused or branch.kind in refused:
                is_let_in = False
            else:
                is_let_in = not growth.obstacle(size, estimate, self._free(share) + branch.usage.memory, now)
            if is_let_in or not branch.usage.holdable:
                self._start(branch, estimate, now)
                places -= 1
            else:
                refused.add(branch.kind)
        self.is_tight |= bool(refused)

    def _start(self, branch: Branch, estimate: Estimate, now: float) -> None:
        pid, use = branch.usage.pid, branch.usage.memory
        size = max(min(self._size(branch, estimate), self._free(self._room.most) + use), use)
        member = Member(id=pid, kind=branch.kind, estimate=estimate, group=pid, rank=rank_of(estimate), reserved=size)
        member.observe(use, branch.usage.cpu, now)
        member.spared_until = 0 if branch.usage.holdable else inf
        branch.member, branch.waiting, branch.integral, branch.active, self._moved = member, None, 0, now, now
        self._growth.add(member)
        self._favour_first()
        self._growth.changed()
        self.estimator.see_start(branch.kind, size)

    def _break_stall(self, now: float) -> None:
        """Those that run may be waiting for a held one, as a test's client does for its server."""
        growth, quiet, is_asleep = self._growth, now - self._moved, not self.working(now)
        running = [branch.member for branch in self.running if branch.member]
        is_spinning = quiet >= BUILDS.spinning and all(member.flat >= BUILDS.spinning for member in running)
        if not running or not (is_asleep or is_spinning):
            return
        free = self._free(self._room.most) + sum(member.held - member.use for member in running)
        for member in sorted(growth.paused.values(), key=lambda each: -each.use):
            if (size := ahead(member.use * 5 // 4)) - member.held <= free:
                member.reserved, self._moved = size, now
                growth.set_paused(member, None)
                growth.changed()
                return
        is_overdue = quiet >= self._room.pause * (1 if is_asleep else BUILDS.long_wait)
        for branch in self.waiting:
            estimate = self._estimate(branch)
            alike = (member.peak for member in growth.members.values() if member.kind == branch.kind)
            if max(self._size(branch, estimate), max(alike, default=0)) <= free or is_overdue:
                self._start(branch, estimate, now)
                return
