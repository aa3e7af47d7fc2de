"""Turns a request into a queued execution. Every check comes before anything is stored."""

import asyncio
import secrets
from collections import Counter
from operator import attrgetter

from admitd.core import durable, endings
from admitd.core.effects import Recorded
from admitd.core.errors import InvalidRequest, LimitReached, NotPermitted, ShuttingDown
from admitd.core.lifecycle import FINAL, has_result
from admitd.core.model import Job, Outcome, Owner, Verdict
from admitd.core.quantities import MIB, format_size
from admitd.core.request import Request, check_bytes, validate
from admitd.daemon import settings
from admitd.daemon.callers import Callers
from admitd.daemon.claims import Claims
from admitd.daemon.engine import Engine
from admitd.daemon.peer import Peer
from admitd.daemon.spool import Spool
from admitd.daemon.watch import Watch
from admitd.host import processes, sandbox
from admitd.protocol.methods import Inheritance


def _weight(job: Job) -> int:
    """About what its request takes of the daemon's memory."""
    request = job.request
    return sum(map(len, request.command)) + 64 * (len(request.command) + len(request.after)) + len(request.cwd or "")


class Intake:
    def __init__(self, engine: Engine, watch: Watch, callers: Callers, claims: Claims, spool: Spool) -> None:
        self._engine, self._watch, self._callers, self._claims, self._spool = engine, watch, callers, claims, spool
        self._weights: dict[int, int] = {}
        self._held: Counter[int] = Counter()  # by uid
        self.closed = False  # the daemon is shutting down
        engine.on(Recorded, lambda effect: self.weigh(effect.job))

    def weigh(self, job: Job) -> None:
        if job.state in FINAL:
            self._held[job.owner.uid] -= self._weights.pop(job.id, 0)
        elif job.id not in self._weights:
            self._weights[job.id] = _weight(job)
            self._held[job.owner.uid] += self._weights[job.id]

    async def draft(self, peer: Peer, request: Request, *, detached: bool = False) -> Job:
        """The execution that the request would become."""
        engine = self._engine
        validate(request)
        if request.keep_background is None:
            request.keep_background = engine.config.launch.keep_background
        engine.backend.check(request, detached=detached)
        if detached or request.worktree:
            self.check_unconfined(peer, "a detached job" if detached else "git, for --worktree,")
        job = Job(id=0, owner=peer.owner, request=request, detached=detached, boot_id=processes.boot_id())
        if request.memory_percent:
            job.fixed = max(int(engine.books.policy.pool * request.memory_percent / 100), MIB)
        else:
            job.fixed = request.memory
        await self._claims.resolve(job, peer)
        job.digest = durable.digest(request.command, request.cwd, job.commit)
        self.relate(job, peer)
        return job

    def relate(self, job: Job, peer: Peer) -> None:
        """Tie the job to its caller, and to the execution that the caller is part of."""
        self._claims.check_view(job, peer)
        job.caller = peer.process if job.request.attached and not job.detached else None
        parent = None if job.processless else self._watch.enclosing(peer)
        job.parent = parent.id if parent and parent.id in self._engine.books.running else None

    def check_unconfined(self, peer: Peer, what: str) -> None:
        if peer.uid != self._engine.uid != 0:
            raise NotPermitted(f"{what} would run as uid {self._engine.uid}, not as you; use `admit run`")
        if found := sandbox.confinements(peer.pid, self._engine.backend.launcher):
            raise NotPermitted(
                f"{what} would run outside your sandbox ({', '.join(found)}); a plain `admit run` stays inside it"
            )

    async def store_spec(self, job: Job, inherit: Inheritance) -> str:
        check_bytes("environment", *inherit.environment)
        self.check_room([job])
        return await asyncio.to_thread(self._spool.write_spec, job.request, inherit)

    async def writable(self) -> None:
        """Raises while the ledger cannot be written."""
        if self._engine.ledger.writer.error:
            await self._engine.synced()

    def earlier(self, draft: Job) -> tuple[Job, bool] | None:
        """The execution that already answers this request, and whether it was another call's."""
        records, request, uid = self._engine.records, draft.request, draft.owner.uid
        if job := records.by_token(uid, request.token, stored=draft.detached):
            return job, False
        if job := records.by_key(uid, request.tenant, request.key):
            if job.state in FINAL and not job.has_run and not job.ticket and (job.request.command or job.verdict):
                return None  # nothing ever happened under this key
            durable.check_same_request(job, draft)
            return job, True
        return None

    def check_room(self, jobs: list[Job]) -> None:
        engine, limits = self._engine, self._engine.config.limits
        if self.closed and jobs[0].parent is None:
            raise ShuttingDown("the daemon is shutting down; try again when it has exited")
        if len(engine.books.jobs) + len(jobs) > limits.live:
            raise LimitReached(
                f"there are {len(engine.books.jobs)} live executions ([limits] live); let some end first"
            )
        if self._held[jobs[0].owner.uid] + sum(map(_weight, jobs)) > limits.requests:
            raise LimitReached(
                f"your live requests take {format_size(limits.requests)} ([limits] requests); let some end first"
            )
        engine.scheduler.check_possible(jobs)

    def accept(self, jobs: list[Job], peer: Peer) -> None:
        engine, now = self._engine, self._engine.now()
        self.check_room(jobs)
        verdicts = [self.wait_for_others(job, peer) for job in jobs]
        for job in jobs:
            job.id = engine.records.new_id()
        engine.scheduler.enqueue(jobs, now)
        for job, verdict in zip(jobs, verdicts, strict=True):
            self.entered(job, verdict)
        engine.settle()

    def wait_for_others(self, job: Job, peer: Peer) -> Verdict | None:
        """Sets what the job is still to run after. A verdict if one of those has already failed."""
        others = [self._engine.records.get(id, peer) for id in dict.fromkeys(job.request.after)]
        ancestors = self._engine.books.ancestors(job) if others and not job.detached else []
        if {other.id for other in others} & {above.id for above in ancestors}:
            raise InvalidRequest("after: a job's parent waits for it, so it cannot run after that parent; submit it")
        job.pending = [other.id for other in others if not has_result(other)]
        failed = [other for other in others if has_result(other) and other.outcome is not Outcome.SUCCEEDED]
        return endings.failed_dependency(failed[0]) if failed else None

    def entered(self, job: Job, verdict: Verdict | None) -> None:
        """The job has just been queued, for the first time or again."""
        engine = self._engine
        engine.records.index(job)
        if verdict := verdict or self.lacks(job, job.request.needs):
            engine.scheduler.stop(job, verdict, engine.now())
        self._callers.attach(job)

    def lacks(self, job: Job, needs: tuple[str, ...]) -> Verdict | None:
        return durable.block(job, needs, self.granted(job, job.owner, needs), secrets.token_hex(4)) if needs else None

    def granted(self, job: Job, owner: Owner, needs: tuple[str, ...]) -> set[str]:
        return settings.granted(self._engine.config, owner, job.request.tenant, needs)


def plain(request: Request) -> Request:
    """Without the fields that a method adds."""
    return Request(**dict(zip(Request.__struct_fields__, _own_fields(request), strict=True)))


_own_fields = attrgetter(*Request.__struct_fields__)
