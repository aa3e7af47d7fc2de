"""A keyed batch runs each command once, and never passes off a line whose output nobody got as a success."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.batch.test_batch import jobs
from tests.batch.test_output_trouble import MEGABYTE
from tests.harness import TIMEOUT, eventually

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def is_all_confirmed(site):
    with closing(sqlite3.connect(site.state / "ledger.db")) as ledger:
        return "output_with" not in str(ledger.execute("SELECT * FROM executions").fetchall())


def is_remembered_as_lost(site):
    """The first line is not run again by itself, fails the next batch, and gives its output when it is resumed."""
    ended = site.show(1)
    assert (ended["outcome"], ended["exit_code"], ended["exit_status"]) == ("failed", 0, 125)
    again = site.admit("batch", "--key", "k", "jobs", status=1)
    assert "its output was lost" in again.stderr and "admit resume 1" in again.stderr
    assert (site.work / "runs").read_text() == "\n"
    return len(site.admit("resume", 1).stdout) == 1_000_000


@pytest.mark.parametrize("leftover", ["", "sleep 600 >/dev/null 2>&1 &"])
def test_output_that_could_not_be_kept(daemon, leftover):
    jobs(daemon, f"echo >>runs; {MEGABYTE}; {leftover} true")
    batch = daemon.popen(["sh", "-c", "ulimit -f 500; exec admit batch --key k jobs"], **PIPES)
    assert batch.communicate(timeout=TIMEOUT)[1].count("its output was lost") == 1 and batch.returncode == 1
    daemon.admit("stop", 1)
    assert is_remembered_as_lost(daemon)


def test_output_that_could_not_be_written(daemon):
    with open("/dev/full", "w") as full:
        daemon.admit("batch", "--key", "k", jobs(daemon, f"echo >>runs; {MEGABYTE}"), stdout=full, status=125)
    assert is_remembered_as_lost(daemon)


def test_output_that_waited_for_its_reader_when_the_batch_was_interrupted(daemon):
    batch = daemon.spawn("batch", "--key", "k", "-j1", jobs(daemon, f"echo >>runs; {MEGABYTE}"))
    assert os.read(batch.stdout.fileno(), 1)
    batch.send_signal(signal.SIGINT)
    assert batch.wait(TIMEOUT) == -signal.SIGINT
    assert is_remembered_as_lost(daemon)


def test_lines_whose_output_was_written_stay_succeeded(daemon):
    batch = daemon.spawn("batch", "--key", "k", "-j1", jobs(daemon, "echo one", "touch up; sleep 600"))
    eventually((daemon.work / "up").exists)
    batch.send_signal(signal.SIGINT)
    assert batch.communicate(timeout=TIMEOUT)[0] == "one\n"
    assert daemon.show(1)["outcome"] == "succeeded"


@pytest.mark.parametrize(
    ("before", "after", "runs"),
    [
        ("ab", "#ab", "ab"),
        ("ab", "###abc", "abc"),
        ("##ab", "ba", "ab"),
        ("a#a", "aaa", "aaa"),
        ("#a#a", "aaaaa", "aaaaa"),
    ],
)
def test_a_line_that_has_moved_is_not_run_again(daemon, before, after, runs):
    for letters in (before, after, after):
        lines = [each if each == "#" else f"echo {each} >>runs" for each in letters]
        daemon.admit("batch", "--key", "it's", "-", input="\n".join(lines), status=None)
    assert "".join(sorted((daemon.work / "runs").read_text().split())) == runs
    daemon.admit("batch", "--key", "it's", jobs(daemon, *lines))


def test_moved_lines_are_found_among_many_keys(daemon):
    lines = [f"echo {number} >>runs" for number in range(120)]
    daemon.admit("batch", "--key", "k", jobs(daemon, *lines))
    assert "(120 not run again" in daemon.admit("batch", "--key", "k", jobs(daemon, *["#"] * 200, *lines)).stderr


def test_output_that_waited_for_its_reader_when_the_batch_was_killed(daemon):
    batch = daemon.spawn("batch", "--key", "k", jobs(daemon, f"echo >>runs; {MEGABYTE}"))
    assert os.read(batch.stdout.fileno(), 1)
    daemon.admit("batch", "--key", "k", "jobs")  # while the first lives, it may yet print it
    batch.kill()
    batch.wait(TIMEOUT)
    daemon.restart()
    daemon.admit("batch", "--key", "k", "jobs", status=1)
    assert is_remembered_as_lost(daemon)


def test_such_a_line_can_be_resumed_at_once(daemon):
    batch = daemon.spawn("batch", "--key", "k", jobs(daemon, MEGABYTE))
    assert os.read(batch.stdout.fileno(), 1)
    batch.kill()
    batch.wait(TIMEOUT)
    assert len(daemon.admit("resume", 1).stdout) == 1_000_000


def test_a_killed_batch_loses_no_line_that_it_had_printed_or_that_was_silent(daemon):
    lines = ["echo one", "true"]
    batch = daemon.spawn("batch", "--key", "k", "-j1", jobs(daemon, *lines, "sleep 600"))
    daemon.reaches(3, "ALLOCATED")
    eventually(lambda: is_all_confirmed(daemon))
    batch.kill()
    batch.wait(TIMEOUT)
    assert "(2 not run again" in daemon.admit("batch", "--key", "k", jobs(daemon, *lines)).stderr


def test_nor_does_one_that_has_ended(daemon):
    printed = daemon.admit("batch", "--key", "k", jobs(daemon, *(f"echo {number}" for number in range(30)))).stdout
    assert len(printed.split()) == 30
    assert "30 succeeded (30 not run again" in daemon.admit("batch", "--key", "k", "jobs").stderr
