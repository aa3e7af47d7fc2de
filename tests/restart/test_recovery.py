"""What cannot be proved keeps its budget until someone presents evidence."""

import shlex
import time

import pytest

from tests.harness import MIB
from tests.restart.support import (
    assert_nothing_held,
    await_gone,
    ended,
    error_of,
    kill_all,
    let_go,
    process_backend_only,
    running,
    submit,
)


@pytest.fixture
def doubtful(daemon):
    """A job that has exited with 7 while no daemon ran, and whose receipt cannot be read."""
    job = running(daemon, "job", "exit 7", memory="1G")
    daemon.kill()
    let_go(daemon, "job")
    await_gone(job["holders"])
    output = daemon.state / "jobs" / "1.out"
    output.rename(daemon.work / "receipt")
    output.symlink_to(output)
    return daemon.start().reaches(job["id"], "ATTENTION_REQUIRED")


def evidence(job, **changes):
    return {"id": job["id"], "holder_digest": job["holder_digest"], "outcome": "failed", "ended": time.time()} | changes


def test_budget_is_held_until_the_printed_command_is_run(daemon, doubtful):
    waiter = submit(daemon, ["true"])
    assert "cannot be proved" in daemon.admit("wait", 1, status=125).stderr
    assert error_of(daemon.wire().call("Clear", id=1)) == "StillRunning"
    assert daemon.restart().show(waiter)["state"] == "WAITING"
    line = next(line for line in daemon.admit("show", 1).stdout.splitlines() if "admit recover" in line)
    daemon.admit(*shlex.split(line.partition("admit ")[2]))
    assert ended(daemon, waiter)["outcome"] == "succeeded"
    assert_nothing_held(daemon)


def test_evidence_is_checked_and_written_once(daemon, doubtful):
    wire, good = daemon.wire(), evidence(doubtful)
    assert error_of(wire.call("Recover", **good | {"holder_digest": "0" * 64})) == "Conflict"
    for moment in (0, time.time() + 3600):
        assert error_of(wire.call("Recover", **good | {"ended": moment})) == "InvalidRequest"
    assert error_of(wire.call("Recover", **good | {"outcome": "fine"})) == "InvalidParameter"
    assert "--digest is missing" in daemon.admit("recover", 1, status=125).stderr
    assert daemon.show(1)["state"] == "ATTENTION_REQUIRED"
    first = daemon.client().recover(**good)
    assert (first.state, first.outcome, first.evidence.ended) == ("RELEASED", "failed", good["ended"])
    wire = daemon.restart().wire()
    assert daemon.call("Recover", **good)["execution"]["ended"] == first.ended
    assert error_of(wire.call("Recover", **good | {"outcome": "succeeded"})) == "Conflict"


def test_doubt_ends_when_the_receipt_can_be_read_again(daemon, doubtful):
    (daemon.work / "receipt").rename(daemon.state / "jobs" / "1.out")
    assert daemon.reaches(1, "RELEASED")["exit_code"] == 7


def test_live_holder_is_never_overridden(daemon):
    job = running(daemon, "job")
    assert error_of(daemon.wire().call("Recover", **evidence(job))) == "StillRunning"
    let_go(daemon, "job")
    ended(daemon, job["id"])
    assert error_of(daemon.wire().call("Recover", **evidence(job))) == "WrongState"


@process_backend_only
def test_keeper_killed_unseen_needs_attention_and_does_not_hold_up_a_shutdown(daemon):
    job = running(daemon, "job")
    daemon.kill()
    kill_all(job["holders"][:1])
    assert daemon.start().reaches(job["id"], "ATTENTION_REQUIRED")["memory_reserved"] == 64 * MIB
    await_gone(job["holders"])
    assert "ATTENTION_REQUIRED" in daemon.admit("shutdown").stdout
