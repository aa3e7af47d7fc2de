"""Steps and repairs: BeginStep, EndStep and Repair."""

from admitd.core.errors import Blocked, Conflict, LimitReached, WrongState
from admitd.core.events.durable import Repaired, Stepped, Ticketed
from admitd.core.job import durable
from admitd.core.job.model import Job
from admitd.core.quantities import MIB
from admitd.daemon.rpc import views
from admitd.daemon.rpc.connection import Call
from admitd.daemon.services import Daemon
from admitd.host.descriptors import reads_stdout_of
from admitd.ledger.store import SavedStep
from admitd.protocol import methods
from admitd.protocol.methods import Nothing, One, StepAnswer

MAX_STEPS = 10_000
MAX_OUTPUT = 16 * MIB  # for all the steps of one execution


def _own_job(daemon: Daemon, call: Call) -> Job:
    job = daemon.watch.enclosing(call.peer)
    if job is None:
        raise WrongState("a step belongs to a job; call it from a command that `admit run` or `admit submit` started")
    call.peer.require_owner(job)
    return job


def _digest(job: Job, step: methods.BeginStep | methods.EndStep) -> str:
    """The command and folder, which never change; then the attempt, and the inputs that the step had in it."""
    return f"{durable.digest(step.command, step.cwd)} {job.attempt.number} {step.inputs or ''}"


async def _note(daemon: Daemon, job: Job, name: str, status: str) -> None:
    engine = daemon.engine
    engine.send(Stepped(job, name, status))
    await engine.synced()


async def begin_step(daemon: Daemon, call: Call, parameters: methods.BeginStep) -> StepAnswer:
    engine, name = daemon.engine, parameters.name
    await engine.synced()
    job = _own_job(daemon, call)
    if saved := engine.ledger.step(job.id, name):
        saved_command, *saved_use = saved.digest.split(" ", 2)
        if saved_command != durable.digest(parameters.command, parameters.cwd):
            message = f"step {name!r} of execution {job.id} succeeded with another command, or in another folder"
            raise Conflict(f"{message}; give this one its own name", job.id)
        if saved.digest != (digest := _digest(job, parameters)):
            if saved_use[:1] == [str(job.attempt.number)]:
                message = f"step {name!r} of execution {job.id} has just been used with other input or variables"
                raise Conflict(f"{message}; give this one its own name", job.id)
            engine.ledger.save_step(job.id, name, SavedStep(digest, saved.output))
        logged = saved.output is None and job.detached and reads_stdout_of(job.attempt.holders[0].pid, call.peer.pid)
        await _note(daemon, job, name, "replayed")
        return StepAnswer(True, saved.output, logged)
    if engine.ledger.step_totals(job.id)[0] >= MAX_STEPS:
        raise LimitReached(f"execution {job.id} has recorded {MAX_STEPS} steps; make them larger", job.id)
    if ticket := daemon.intake.ticket_for(job, parameters.needs):
        engine.send(Ticketed(job, ticket))
        await _note(daemon, job, name, "blocked")
        raise Blocked(f"step {name!r} is blocked: {durable.blocked(job, ticket).reason}", job.id)
    await _note(daemon, job, name, "started")
    return StepAnswer(False)


async def end_step(daemon: Daemon, call: Call, parameters: methods.EndStep) -> Nothing:
    ledger, job, output = daemon.engine.ledger, _own_job(daemon, call), parameters.output
    if parameters.succeeded:
        if output and ledger.step_totals(job.id)[1] + len(output) > MAX_OUTPUT:
            output = None
        ledger.save_step(job.id, parameters.name, SavedStep(_digest(job, parameters), output))
    await _note(daemon, job, parameters.name, "succeeded" if parameters.succeeded else "failed")
    return Nothing()


async def repair(daemon: Daemon, call: Call, parameters: methods.Repair) -> One:
    call.peer.require_operator("repair a blocked run")
    engine, id = daemon.engine, parameters.ticket.partition("-")[0]
    job = engine.records.find(int(id)) if id.isascii() and id.isdecimal() and len(id) < 18 else None
    if job is None:
        raise Conflict(f"{parameters.ticket!r} is no ticket of this daemon; `admit show ID` prints a blocked run's")
    engine.send(Repaired(job, parameters.ticket, parameters.grant, call.peer.uid))
    await engine.synced()
    return One(views.execution(engine, job, call.peer))
