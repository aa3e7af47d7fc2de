"""What keeps a keyed batch true: ListKeys, ConfirmOutput and ReportLostOutput."""

from admitd.core.errors import WrongState
from admitd.core.events.jobs import OutputHeld, OutputLost
from admitd.core.job import durable
from admitd.core.text import printable
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call
from admitd.daemon.services import Daemon
from admitd.ledger import keys
from admitd.protocol import methods

PAGE = 100


async def list_keys(daemon: Daemon, call: Call, parameters: methods.ListKeys) -> methods.Keys:
    engine, wanted = daemon.engine, (call.peer.uid, parameters.tenant, parameters.prefix, parameters.after)
    await engine.synced()
    ids = await engine.ledger.scan(lambda db: keys.search(db, *wanted, PAGE))
    jobs = {job.request.key: job for job in map(engine.records.find, ids) if job and job.request.key}
    used = {key: durable.digest(job.request.command) for key, job in jobs.items() if durable.holds_key(job)}
    return methods.Keys(used, next(reversed(jobs), None) if len(ids) == PAGE else None)


async def confirm_output(daemon: Daemon, call: Call, parameters: methods.ConfirmOutput) -> methods.Nothing:
    engine = daemon.engine
    for job in filter(None, map(engine.records.find, parameters.ids)):
        if job.attempt.output_with and job.attempt.output_with == call.peer.process:
            engine.send(OutputHeld(job, None))
    await engine.synced()
    return methods.Nothing()


async def report_lost_output(daemon: Daemon, call: Call, parameters: methods.ReportLostOutput) -> methods.One:
    engine = daemon.engine
    job = engine.records.get(parameters.id, call.peer)
    call.peer.require_owner(job)
    if job.attempt.number == parameters.attempt:  # a later attempt has output of its own
        if job.attempt.started is None:
            raise WrongState(f"execution {job.id} has not run, so it has no output", job.id)
        engine.send(OutputLost(job, printable(parameters.why)))
    await engine.synced()
    return methods.One(views.execution(engine, job, call.peer))
