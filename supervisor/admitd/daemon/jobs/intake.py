"""Turns a request into a queued execution. Every check comes before anything is stored."""

import asyncio
import secrets
from collections import Counter
from contextlib import suppress
from operator import attrgetter

from msgspec.structs import replace

from admitd.core.commands import describe, quoted
from admitd.core.effects import Recorded
from admitd.core.errors import InvalidRequest, LimitReached, NotPermitted, ShuttingDown
from admitd.core.events.durable import Ticketed
from admitd.core.events.jobs import OutputLost
from admitd.core.events.requests import Requested
from admitd.core.job import durable, endings
from admitd.core.job.lifecycle import FINAL, has_result
from admitd.core.job.model import Attempt, Job, Outcome, Owner, Ticket, Verdict
from admitd.core.job.request import Request, check_bytes, validate
from admitd.core.quantities import MIB, format_size
from admitd.daemon import settings
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.callers import Callers
from admitd.daemon.jobs.claims import Claims
from admitd.daemon.jobs.watch import Watch
from admitd.daemon.rpc.peer import Peer
from admitd.daemon.storage.spool import Spool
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
            request = replace(request, keep_background=engine.config.launch.keep_background)
        engine.backend.check(request, detached=detached)
        if detached or request.worktree:
            self.check_unconfined(peer, "a detached job" if detached else "git, for --worktree,")
        share = request.memory_percent and max(int(engine.core.policy.pool * request.memory_percent / 100), MIB)
        title = describe(request.command).title
        job = Job(
            id=0,
            owner=peer.owner,
            request=request,
            title=None if title == quoted(request.command) else title,
            attempt=Attempt(queued=engine.now(), notes=engine.backend.detached_caveats() if detached else []),
            detached=detached,
            boot_id=processes.boot_id(),
            fixed=int(share) if share else request.memory,
        )
        job = await self._claims.resolve(job, peer)
        return self.related(replace(job, digest=durable.digest(request.command, request.cwd, job.places.commit)), peer)

    def related(self, draft: Job, peer: Peer) -> Job:
        """With its caller, and the execution that the caller is part of."""
        self._claims.check_view(draft, peer)
        caller = peer.process if draft.request.attached and not draft.detached else None
        parent = None if draft.processless else self._watch.enclosing(peer)
        return replace(
            draft, caller=caller, parent=parent.id if parent and parent.id in self._engine.core.running else None
        )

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
        if (job := records.by_key(uid, request.tenant, request.key)) and durable.holds_key(job):
            durable.check_same_request(job, draft)
            self.notice_lost_output(job)
            return job, True
        return None

    def notice_lost_output(self, job: Job) -> None:
        """A caller that was killed could not report what it had yet to pass on."""
        with suppress(OSError):
            if job.attempt.output_with and not processes.living(job.attempt.output_with):
                self._engine.send(OutputLost(job, durable.UNCONFIRMED))

    def check_room(self, jobs: list[Job]) -> None:
        engine, limits = self._engine, self._engine.config.limits
        if self.closed and jobs[0].parent is None:
            raise ShuttingDown("the daemon is shutting down; try again when it has exited")
        if len(engine.core.jobs) + len(jobs) > limits.live:
            raise LimitReached(f"there are {len(engine.core.jobs)} live executions ([limits] live); let some end first")
        if self._held[jobs[0].owner.uid] + sum(map(_weight, jobs)) > limits.requests:
            raise LimitReached(
                f"your live requests take {format_size(limits.requests)} ([limits] requests); let some end first"
            )
        engine.core.check_possible(jobs)

    def accept(self, drafts: list[Job], peer: Peer) -> list[Job]:
        engine = self._engine
        self.check_room(drafts)
        ordered = [self.after_others(draft, peer) for draft in drafts]
        jobs = [replace(draft, id=engine.records.new_id()) for draft, _ in ordered]
        engine.send(Requested(jobs))
        for job, (_, verdict) in zip(jobs, ordered, strict=True):
            self.entered(job, verdict)
        return jobs

    def after_others(self, draft: Job, peer: Peer) -> tuple[Job, Verdict | None]:
        """With what it is still to run after; and a verdict if one of those has already failed."""
        if not draft.request.after:
            return draft, None
        others = [self._engine.records.get(id, peer) for id in dict.fromkeys(draft.request.after)]
        ancestors = [] if draft.detached else self._engine.core.ancestors(draft)
        if {other.id for other in others} & {above.id for above in ancestors}:
            raise InvalidRequest("after: a job's parent waits for it, so it cannot run after that parent; submit it")
        failed = [other for other in others if has_result(other) and other.attempt.outcome is not Outcome.SUCCEEDED]
        draft = replace(draft, pending=[other.id for other in others if not has_result(other)])
        return draft, endings.failed_dependency(failed[0]) if failed else None

    def entered(self, job: Job, verdict: Verdict | None) -> None:
        """The job has just been queued, for the first time or again."""
        engine = self._engine
        engine.records.index(job)
        self.weigh(job)
        if verdict:
            engine.stop(job, verdict)
        elif ticket := self.ticket_for(job, job.request.needs):
            engine.send(Ticketed(job, ticket))
        self._callers.attach(job)

    def ticket_for(self, job: Job, needs: tuple[str, ...]) -> Ticket | None:
        if not needs:
            return None
        return durable.ticket_for(job, needs, self.granted(job, job.owner, needs), secrets.token_hex(4))

    def granted(self, job: Job, owner: Owner, needs: tuple[str, ...]) -> set[str]:
        return settings.granted(self._engine.config, owner, job.request.tenant, needs)


def plain(request: Request) -> Request:
    """Without the fields that a method adds."""
    return Request(**dict(zip(Request.__struct_fields__, _own_fields(request), strict=True)))


_own_fields = attrgetter(*Request.__struct_fields__)
