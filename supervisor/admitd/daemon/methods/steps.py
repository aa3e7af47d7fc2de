"""Steps and repairs: BeginStep, EndStep and Repair."""

from admitd.core import durable
from admitd.core.errors import Blocked, Conflict, LimitReached, WrongState
from admitd.core.model import Happening, Job, Outcome
from admitd.core.quantities import MIB
from admitd.daemon import views
from admitd.daemon.connection import Call
from admitd.daemon.parts import Daemon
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
    return f"{durable.digest(step.command, step.cwd)} {job.attempt} {step.inputs or ''}"


async def _note(daemon: Daemon, job: Job, name: str, status: str) -> None:
    engine = daemon.engine
    durable.add_step(job, name, status, engine.now())
    engine.books.record(job, Happening.STEP, f"{name} {status}", engine.now())
    engine.settle()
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
            if saved_use[:1] == [str(job.attempt)]:
                message = f"step {name!r} of execution {job.id} has just been used with other input or variables"
                raise Conflict(f"{message}; give this one its own name", job.id)
            engine.ledger.save_step(job.id, name, SavedStep(digest, saved.output))
        await _note(daemon, job, name, "replayed")
        return StepAnswer(True, saved.output)
    if engine.ledger.step_totals(job.id)[0] >= MAX_STEPS:
        raise LimitReached(f"execution {job.id} has recorded {MAX_STEPS} steps; make them larger", job.id)
    if verdict := daemon.intake.lacks(job, parameters.needs):
        engine.scheduler.stop(job, verdict, engine.now())
        if job.verdict and job.verdict.outcome is Outcome.BLOCKED:
            job.verdict = verdict  # it names the latest ticket
        await _note(daemon, job, name, "blocked")
        raise Blocked(f"step {name!r} is blocked: {verdict.reason}", job.id)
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
    ticket = durable.repair(job, parameters.ticket, parameters.grant)
    detail = f"uid {call.peer.uid} granted {', '.join(ticket.shortfall)} on ticket {ticket.id}"
    engine.books.record(job, Happening.REPAIRED, detail, engine.now())
    engine.settle()
    await engine.synced()
    return One(views.execution(engine, job, call.peer))
