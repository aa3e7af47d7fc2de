"""Which branches of one job run, and which are held. It is the banker's rule, over the same estimates as for jobs."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from admitd.core.builds.room import Room
from admitd.core.builds.tuning import BUILDS
from admitd.core.elastic.estimator import Estimate, Estimator, ahead, factor_after
from admitd.core.elastic.kinds import Kind
from admitd.core.elastic.member import UNSURE
from admitd.core.elastic.order import Claim, Order
from admitd.core.elastic.tuning import TUNING
from admitd.core.history import History, Run
from admitd.core.readings import BranchUsage, BuildUsage


class Branch(Struct, kw_only=True):
    """One that has outgrown the size up to which branches are left alone."""

    usage: BranchUsage
    kind: Kind
    program: str  # its largest process at its peak
    command: int
    peak: int = 0
    age: float = 0  # the time that it has run
    integral: float = 0  # of its use over that time
    idle: float = 0  # for how much of that time it has now used no CPU
    rise: int = 0  # between the last two samples, and so what it may take before the next
    plateau: int = 0
    flat: float = 0  # and for how much it has not grown past `plateau`
    held_since: float | None = None
    spared: int = 0  # it may run up to this size out of turn, because the others may be waiting for it

    @property
    def use(self) -> int:
        return self.usage.memory

    @property
    def is_working(self) -> bool:
        return self.held_since is None and self.idle < BUILDS.asleep


class Build:
    def __init__(self, kind_of: Callable[[str], Kind], estimator: Estimator, now: float) -> None:
        self.branches: dict[int, Branch] = {}  # by pid, oldest first
        self.rest = 0  # the job's memory outside these branches
        self.demand = 0  # what the job uses, with what its running branches are expected to take
        self.slack = 0  # how much it may grow before that could change which branches run
        self._kind_of, self.estimator = kind_of, estimator
        self._room = Room.fixed(0, 0, 0)
        self._use = 0
        self._spare = 0  # what is left of its share for new branches
        self._wary_until = now  # until then, no more branches work at once than there are cores
        self._sampled = now
        self._moved = now  # when a branch last ended, or was let go out of turn

    @classmethod
    def unremembered(cls, now: float) -> "Build":
        """One that knows nothing of earlier runs."""
        return cls(lambda program: Kind((), (hash(program),)), Estimator(), now)

    @property
    def held(self) -> list[Branch]:
        return [branch for branch in self.branches.values() if branch.held_since is not None]

    @property
    def is_working(self) -> bool:
        return any(branch.is_working for branch in self.branches.values())

    @property
    def is_tight(self) -> bool:
        """Not all of its branches can run."""
        return bool(self.held)

    @property
    def is_stuck(self) -> bool:
        """All its branches are held."""
        return 0 < len(self.branches) == len(self.held)

    @property
    def largest(self) -> int:
        return max((branch.use for branch in self.branches.values()), default=0)

    @property
    def parked(self) -> int:
        """What its held branches use, apart from the largest branch of all."""
        others = sorted(self.branches.values(), key=lambda branch: branch.use)[:-1]
        return sum(branch.use for branch in others if branch.held_since is not None)

    @property
    def margin(self) -> int:
        return int(self._room.share * BUILDS.margin)

    def least(self, whole: int) -> int:
        """What the job needs to run its branches one at a time. One of unknown size may need most of `whole`."""
        wanted = [ahead(self.largest)]
        for branch in self._unfinished():
            wanted.append(self._estimate(branch.kind).peak or int(whole * TUNING.unknown_share))
        return int((self._use - self.largest + max(wanted)) / (1 - BUILDS.margin))

    def holds(self, seen: BuildUsage) -> frozenset[int]:
        """The pids to hold. Drivers are held too once enough branches wait, or `make -j` would start thousands."""
        held = {branch.usage.pid for branch in self.held}
        starting = sum(branch.runnable and branch.pid not in self.branches for branch in seen.branches)
        is_crowded = held or starting * self._guess > self._spare
        if is_crowded and len(held) + starting >= max(self._room.cores, 2):
            held.update(seen.drivers)
        return frozenset(held)

    def observe(self, usages: Iterable[BranchUsage], use: int, now: float) -> None:
        """`use` is that of the whole job."""
        seen = {usage.pid: usage for usage in usages}
        for pid in self.branches.keys() - seen.keys():
            self._end(self.branches.pop(pid), now)
        for pid, usage in seen.items():
            if branch := self.branches.get(pid):
                self._note(branch, usage, 0 if branch.held_since is not None else now - self._sampled)
            elif usage.memory >= BUILDS.small:
                kind, size = self._kind_of(usage.program), usage.memory
                self.branches[pid] = Branch(
                    usage=usage, kind=kind, program=usage.program, command=usage.command, peak=size
                )
        self.branches = {pid: self.branches[pid] for pid in seen if pid in self.branches}
        self.rest = max(use - (inside := sum(branch.use for branch in self.branches.values())), 0)
        self._use, self._sampled = self.rest + inside, now

    def skip(self, now: float) -> None:
        """The whole job is paused or suspended, so this time tells nothing about its branches."""
        self._moved = now
        for branch in self.branches.values():
            branch.idle = branch.flat = 0

    def govern(self, room: Room, now: float) -> None:
        """Branches take their turns in the finishing order, and each leaves room for those before it to finish."""
        if room.share != self._room.share:
            self.estimator.reconsider()
        self._room, free, margin = room, room.share - self._use, self.margin
        branches, largest = self._unfinished(), self.largest
        estimates = {kind: self._estimate(kind) for kind in {branch.kind for branch in branches}}
        reaches = {kind: self._reach(kind, largest) for kind in estimates}
        claims, wants = [], []
        expected = [self._learned(branch) for branch in branches]
        if any(0 < size < branch.peak for size, branch in zip(expected, branches, strict=True)):
            expected = [0] * len(branches)  # all may have grown
        usual = {kind: self._usual(kind) for kind in estimates if self._history(kind).runs}
        for place, (branch, learned) in enumerate(zip(branches, expected, strict=True)):
            (reach, least), mean = reaches[branch.kind], estimates[branch.kind].mean
            # The small ones keep the order in which their driver started them.
            due = reach + place if branch.use <= TUNING.smallest else 0
            if learned:
                reach, mean = max(learned, least), learned * usual[branch.kind].mean // usual[branch.kind].peak
            need = reach - branch.use * (not due)
            claims.append(Claim(UNSURE, due or need, need, place, branch.use))
            wants.append(max(mean - branch.use, 0))
        claims.sort()
        order, promised = Order(claims), 0
        self._spare = free - max(order.kept.size, margin) - sum(wants)
        self.slack = max(free - max(order.kept.size, margin), margin)
        unknown = sum(self._history(branch.kind).longest < BUILDS.probe for branch in branches)
        if self._spare < 0:
            self._wary_until = now + BUILDS.wary
        places = room.cores if now < self._wary_until or unknown * BUILDS.unknown > room.share else len(claims)
        for claim in claims:
            branch = branches[claim.id]
            step = 0 if branch.held_since is None else BUILDS.step
            if claim is claims[0]:
                runs = self._may_lead(branch, step, now)
            else:
                runs = (
                    places > 0
                    and max(step, branch.rise) <= free - max(order.kept_before(claim).size, margin) - promised
                )
                promised += wants[claim.id] * runs
            runs |= branch.use < branch.spared or not branch.usage.holdable
            if runs != (branch.held_since is None):
                branch.held_since, branch.idle, branch.flat = None if runs else now, 0, 0
            places -= branch.is_working
        self._break_stall(now)
        self.demand = self._use + max(min(order.kept.size + promised, free), 0)

    def hopeless(self, *, is_over: bool) -> Branch | None:
        """The largest branch, if it runs with no room left, or if it has already taken the job past all bounds."""
        largest = max(self.branches.values(), key=lambda branch: branch.use, default=None)
        is_spent = self._use - self.parked > self._room.limit - self.margin // 2
        is_growing = largest and largest.is_working and largest.use == largest.peak
        return largest if is_over or (is_spent and is_growing) else None

    def give_up(self, now: float) -> None:
        """The job was stopped for memory, and its next run should know how far the largest branch got."""
        for branch in sorted(self.branches.values(), key=lambda each: each.peak)[-1:]:
            self._end(branch, now)

    def drop(self, branch: Branch, now: float) -> None:
        """A killed branch teaches nothing, or one runaway would have its relatives run one at a time."""
        del self.branches[branch.usage.pid]
        self._use, self._moved = self._use - branch.use, now

    @property
    def _guess(self) -> int:
        return max(min(self._room.share // 8, BUILDS.guess), TUNING.smallest)

    def _unfinished(self) -> list[Branch]:
        """All but those that have been idle for long, such as servers. They keep what they have, and need no more."""
        return [branch for branch in self.branches.values() if branch.idle <= self._room.pause]

    def _history(self, kind: Kind) -> History:
        return self.estimator.histories.get(kind.lineage[0]) or History()

    def _usual(self, kind: Kind) -> Run:
        """The median of the latest runs, without very brief ones such as those of nearly empty source files."""
        runs = self._history(kind).runs
        least = max(run.seconds or 0 for run in runs) * BUILDS.brief
        runs = tuple(sorted((run for run in runs if (run.seconds or 0) >= least), key=lambda run: run.peak))
        return runs[len(runs) // 2]

    def _estimate(self, kind: Kind) -> Estimate:
        estimate = self.estimator.estimate(kind, self._guess, self._room.share)
        return estimate._replace(mean=self._usual(kind).mean) if estimate.peak else estimate

    def _reach(self, kind: Kind, largest: int) -> tuple[int, int]:
        """What a branch may turn out to need. None can be evicted, so the others must leave it that much in time.

        The second figure is the least to keep whatever is expected, so that a loan can make up the rest at worst.
        """
        room, history, estimate = self._room, self._history(kind), self._estimate(kind)
        largest = max(largest, history.largest)
        if history.completed:
            # The further the largest stands out from the usual ones, the further the next may stand out from it.
            factor = max(min(largest / self._usual(kind).peak, TUNING.factor_unseen), factor_after(history.completed))
            waiting = sum(branch.use for branch in self.held if branch.use <= TUNING.smallest)
            busy = waiting + room.cores * estimate.mean * BUILDS.busy_share
            affordable = min(max(room.share * BUILDS.later_share, room.share - busy), room.share * BUILDS.most_share)
            likely, worst = min(largest * factor, affordable), largest * TUNING.factor_unseen
        else:
            likely = min(largest * BUILDS.first_reach, room.share * BUILDS.first_share)
            worst = largest * BUILDS.worst_reach
        least = min(worst, room.share - self.margin) - room.backing
        return int(max(estimate.peak, likely, least)), int(least)

    def _learned(self, branch: Branch) -> int:
        """What its own command is expected to reach, or 0 if that has not run before."""
        peak = self._history(branch.kind).commands.get(branch.command)
        return int(peak * TUNING.margin) + BUILDS.step if peak else 0

    def _may_lead(self, branch: Branch, step: int, now: float) -> bool:
        """The first in the order may take all that the job can get, and waits only for other jobs to release more."""
        if branch.use <= TUNING.smallest:
            step = (self._learned(branch) or self._estimate(branch.kind).peak or self._guess) - branch.use
        has_waited = now - max(branch.held_since or now, self._moved) >= self._room.awaited
        if has_waited and self._room.awaited:
            branch.spared = self._room.limit
        return has_waited or self._use + step + self.margin // 2 <= self._room.most

    def _note(self, branch: Branch, usage: BranchUsage, passed: float) -> None:
        is_active = usage.runnable or usage.cpu != branch.usage.cpu or usage.memory > branch.use
        branch.idle = 0 if is_active else branch.idle + passed
        branch.rise = max(usage.memory - branch.use, 0)
        branch.usage, branch.age, branch.flat = usage, branch.age + passed, branch.flat + passed
        branch.integral += usage.memory * passed
        if usage.memory > branch.plateau * (1 + TUNING.rise) + TUNING.noise:
            branch.plateau, branch.flat = usage.memory, 0
        if usage.memory > branch.peak:
            branch.peak, branch.command = usage.memory, usage.command
            if usage.program != branch.program:
                branch.program, branch.kind = usage.program, self._kind_of(usage.program)
            if 0 < self._history(branch.kind).largest * BUILDS.outgrown < branch.peak:
                self.estimator.forget(branch.kind.lineage[0])

    def _end(self, branch: Branch, now: float) -> None:
        self._moved = now
        mean = int(branch.integral / branch.age) if branch.age else branch.peak
        run = Run(branch.peak, mean, branch.age, branch.usage.cpu / max(branch.age, 0.01))
        before = self._history(branch.kind)
        record, commands = max(before.largest, branch.peak), dict(before.commands)
        if command := branch.command:
            commands[command] = max(int(commands.get(command, 0) * BUILDS.fading), branch.peak)
        if len(commands) > BUILDS.commands:
            del commands[min(commands, key=commands.__getitem__)]
        for key, history in self.estimator.learn(branch.kind, run).items():
            if history:  # a build's many small steps must not make its one large step fade
                self.estimator.histories[key] = replace(history, largest=record, commands=commands)

    def _break_stall(self, now: float) -> None:
        """Those that run may be waiting for a held one, as a test's client does for its server."""
        running = [branch for branch in self.branches.values() if branch.held_since is None]
        quiet, is_asleep = now - self._moved, not self.is_working
        is_spinning = all(branch.flat >= BUILDS.spinning for branch in running if branch.is_working)
        if not running or not (is_asleep or (is_spinning and quiet >= BUILDS.spinning)):
            return
        free = self._room.most - self.margin - self._use
        is_overdue = quiet >= self._room.pause * (1 if is_asleep else BUILDS.long_wait)
        for branch in sorted(self.held, key=lambda each: -each.use):
            alike = max((each.peak for each in running if each.kind == branch.kind), default=0)
            size = max(alike, self._estimate(branch.kind).mean, branch.use + BUILDS.step)
            if size - branch.use <= free or is_overdue:
                branch.spared = self._room.limit if is_overdue else branch.use + free
                branch.held_since, branch.idle, branch.flat, self._moved = None, 0, 0, now
                return
