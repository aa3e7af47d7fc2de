"""Questions to the history: Find and GetUsage."""

from admitd.core.errors import Conflict, NoSuchExecution
from admitd.daemon.rpc.connection import Call
from admitd.daemon.services import Daemon
from admitd.ledger import usage
from admitd.ledger.summaries import Filter
from admitd.protocol import methods

DAY = 86400
_CHOICES = 20


async def find(daemon: Daemon, call: Call, parameters: methods.Find) -> methods.Found:
    """Names are each user's own, so the operator too reaches another user's job only by its id."""
    engine, name = daemon.engine, parameters.name
    wanted = Filter(owner=call.peer.uid, name=name)
    live = [job for job in engine.core.jobs.values() if wanted.passes(job)]
    live = [job for job in live if not job.attempt.leftover] or live
    if len(live) > 1:
        choices = ", ".join(f"{job.id} ({job.state})" for job in live[:_CHOICES]) + ", ..." * (len(live) > _CHOICES)
        raise Conflict(f"{len(live)} live executions are named {name!r}: {choices}; give one of these ids")
    ids = [job.id for job in live] or await engine.records.search(wanted, 0, 1, ended_too=True, newest=True)
    if not ids:
        raise NoSuchExecution(f"{name!r} is not an id, nor the name of an execution of yours; see `admit list`")
    return methods.Found(ids[0])


async def get_usage(daemon: Daemon, call: Call, parameters: methods.GetUsage) -> methods.UsageReply:
    engine, viewer = daemon.engine, None if call.peer.is_operator else call.peer.uid
    await daemon.sampler.refresh()
    now, unstored = engine.now(), engine.records.in_memory()
    since = now - DAY if parameters.since is None else min(parameters.since, now)
    found = await engine.ledger.scan(lambda db: usage.report(db, unstored, since, now, parameters.by, viewer))
    found.pool = engine.core.policy.pool
    return methods.UsageReply(found)
