"""Steering by hand: SetPriority and Pause."""

from admitd.core.events.controls import Reprioritised, Suspended
from admitd.core.job.model import State
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call
from admitd.daemon.services import Daemon
from admitd.protocol import methods
from admitd.protocol.methods import One

STARTING = 10.0  # how long a pause waits for a job that has been granted to start


async def set_priority(daemon: Daemon, call: Call, parameters: methods.SetPriority) -> One:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    engine.send(Reprioritised(job, parameters.priority))
    await engine.synced()
    return One(views.execution(engine, job, call.peer))


async def pause(daemon: Daemon, call: Call, parameters: methods.Pause) -> One:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    await daemon.binder.finished(job)
    await engine.until(call, lambda: not (job.detached and job.state is State.RESERVED), [job.id], STARTING)
    engine.send(Suspended(job, "its owner" if job.owner.uid == call.peer.uid else "the operator", parameters.undo))
    await engine.synced()
    return One(views.execution(engine, job, call.peer))
