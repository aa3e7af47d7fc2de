"""The circuit breaker: ListScopes, ReportScope and ResetScope."""

from admitd.core.breaker.scopes import HOST, Phase, Scope, reported_name
from admitd.core.errors import InvalidRequest, WrongState
from admitd.core.events.durable import ScopeReported, ScopeReset
from admitd.daemon.rpc.connection import Call
from admitd.daemon.services import Daemon
from admitd.protocol import methods
from admitd.protocol.methods import Parameters, Scopes
from admitd.protocol.types import BreakerScope


def _reply(scopes: list[Scope]) -> Scopes:
    return Scopes(
        [
            BreakerScope(
                name=scope.name,
                owner=scope.key[0],
                state=scope.phase,
                reason=scope.reason,
                failures=len(scope.failures),
                until=scope.until if scope.phase is Phase.OPEN else None,
                canary=scope.canary,
            )
            for scope in scopes
        ]
    )


async def list_scopes(daemon: Daemon, call: Call, parameters: Parameters) -> Scopes:
    peer, scopes = call.peer, daemon.engine.core.scopes
    return _reply([scope for (uid, _), scope in scopes.items() if peer.is_operator or uid in (None, peer.uid)])


async def report_scope(daemon: Daemon, call: Call, parameters: methods.ReportScope) -> Scopes:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    call.peer.require_owner(job)
    if job.grant.time is None and not job.has_run:
        raise WrongState(f"execution {job.id} has not run, so it is no evidence", job.id)
    around = daemon.watch.enclosing(call.peer)
    inside = around is not None and (around is job or job in engine.core.ancestors(around))
    engine.send(ScopeReported(job, parameters.scope, inside, parameters.ok, parameters.retry_after))
    name = reported_name(job, parameters.scope, inside=inside)
    scope = engine.core.scopes.get((job.owner.uid, name)) or Scope(owner=job.owner, name=name)
    await engine.synced()
    return _reply([scope])


async def reset_scope(daemon: Daemon, call: Call, parameters: methods.ResetScope) -> Scopes:
    engine, peer, name = daemon.engine, call.peer, parameters.scope
    uid = peer.uid if parameters.owner is None else parameters.owner
    if name == HOST or uid != peer.uid:
        peer.require_operator("reset the host's breaker, or another user's")
    owners = {uid, None} if peer.is_operator and parameters.owner is None else {uid}
    scopes = [scope for key, scope in engine.core.scopes.items() if key[0] in owners and name in (None, key[1])]
    if name and name != HOST and not scopes:
        raise InvalidRequest(f"you have no scope {name!r}; see `admit breaker list`")
    for scope in scopes:
        engine.send(ScopeReset(scope))
    await engine.synced()
    return _reply(scopes)
