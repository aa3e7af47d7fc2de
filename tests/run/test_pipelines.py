"""Jobs at the two ends of a pipe run together. Each here fills nearly half of the pool, and the pipe between them."""

import os
import shlex
import subprocess
from contextlib import ExitStack

import pytest

from admitd.client.pipes import about_streams
from admitd.core.errors import NeverFits
from tests.harness import TIMEOUT, python

HOLD = "import sys; held = b'x' * (55 << 20); "
PRODUCE = python(HOLD + "sys.stdout.write('x\\n' * 500_000)")
CONSUME = python(HOLD + "print(len(sys.stdin.read()))")

SHAPES = {
    "a pipe": "A | B",
    "filters": "A | grep x | cat | B",
    "stderr": "A 2>&1 >/dev/null | B",
    "a process substitution": "B < <(A | grep x)",
    "a FIFO": "mkfifo first; A >first & B <first; wait",
    "FIFOs and a filter": "mkfifo first second; A >first & grep x <first >second & B <second; wait",
    "a third job": "A | admit run -- cat | B",
}


def shell(site, shape, first, second):
    script = f"set -o pipefail; A() {{ {first}; }}; B() {{ {second}; }}; {shape}"
    process = site.popen(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return process.communicate(timeout=TIMEOUT)


def admitted(command, *options):
    return shlex.join(["admit", "run", *options, "--", *command])


@pytest.fixture
def small(site):
    return site.start(memory={"pool": "140M"})


def test_a_pipeline_never_waits_for_itself_however_well_it_is_known(small):
    for _ in range(3):
        assert shell(small, "A | B", admitted(PRODUCE), admitted(CONSUME))[0] == "1000000\n"
    assert [small.show(id)["outcome"] for id in range(1, 7)] == ["succeeded"] * 6


@pytest.mark.parametrize("shape", SHAPES)
def test_both_ends_run_where_only_one_job_may(site, shape):
    site.start(queue={"max_running": 1})
    produce = admitted(PRODUCE) + (" >&2" if shape == "stderr" else "")
    assert shell(site, SHAPES[shape], produce, admitted(CONSUME))[0] == "1000000\n"


def test_both_ends_may_be_admit_bash(site):
    site.start(queue={"max_running": 1})
    first, second = (shlex.join(["admit-bash", "-c", shlex.join(each)]) for each in (PRODUCE, CONSUME))
    assert shell(site, "A | grep x | B", first, second)[0] == "1000000\n"


def test_fixed_sizes_that_can_never_fit_together_are_refused_at_once(small):
    _, errors = shell(small, "A | B", admitted(PRODUCE, "-m", "90M"), admitted(CONSUME, "-m", "90M"))
    assert "at the other end of its pipe, can never fit" in errors


def test_python_client_joins_a_pipeline_through_a_filter(small):
    producer = small.spawn("run", "-m", "90M", "--", *PRODUCE)
    between = small.popen(["grep", "x"], stdin=producer.stdout, stdout=subprocess.PIPE)
    small.reaches(1, "ALLOCATED")
    with pytest.raises(NeverFits, match="execution 1 at the other end"):
        small.client().run(CONSUME, stdin=between.stdout, memory="90M", max_wait=TIMEOUT)


def test_python_client_feeds_a_pipeline(small):
    consumer = small.spawn("run", "-m", "90M", "--", *CONSUME, stdin=subprocess.PIPE)
    small.reaches(1, "ALLOCATED")
    with pytest.raises(NeverFits, match="execution 1 at the other end"):
        small.client().run(PRODUCE, stdout=consumer.stdin.fileno(), memory="90M", max_wait=TIMEOUT)


def test_files_and_closed_streams_are_no_pipes(tmp_path):
    with ExitStack() as files:
        null, file = files.enter_context(open(os.devnull)), files.enter_context(open(tmp_path / "file", "w"))
        assert about_streams(null.fileno(), file.fileno(), 1 << 20) == {}


def test_a_daemon_that_does_not_take_the_pipes_still_runs_the_command(daemon, monkeypatch):
    monkeypatch.setattr("admitd.client.session.about_streams", lambda *_: {"reads": 1, "writes": 2})
    assert daemon.client().run(["echo", "ran"], capture_output=True).stdout == b"ran\n"
