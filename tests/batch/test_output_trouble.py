"""A slow reader, or a line whose output cannot be kept, harms no other line of a batch."""

import signal
import subprocess

from tests.batch.test_batch import jobs, pids
from tests.harness import TIMEOUT, eventually
from tests.run.support import AMPLE

MEGABYTE = "head -c 1000000 /dev/zero"


def test_lines_do_not_time_out_while_the_reader_is_away(daemon):
    late = f"until [ -e first ]; do sleep 0.02; done; sleep 0.5; {MEGABYTE}; echo said >&2"
    file = jobs(daemon, f"{MEGABYTE}; touch first", late, late)
    batch = daemon.spawn("batch", "--timeout", f"{2 * AMPLE}s", file, stderr=subprocess.STDOUT)
    eventually(lambda: [each["state"] for each in daemon.json("list", "--all")] == ["RELEASED"] * 3)
    printed = batch.communicate(timeout=TIMEOUT)[0]
    assert (batch.returncode, printed.count("\0")) == (0, 3_000_000)
    assert printed.count("\0said\n") == 2 and printed.endswith("3 succeeded\n")


def test_a_reader_that_is_away_holds_back_the_lines_not_yet_begun(daemon):
    batch = daemon.spawn("batch", "-j2", jobs(daemon, *[MEGABYTE] * 8))
    daemon.reaches(2, "RELEASED")
    daemon.admit("run", "sleep", "0.5")
    assert len(daemon.json("list", "--all")) == 3
    assert len(batch.communicate(timeout=TIMEOUT)[0]) == 8_000_000


def test_a_line_whose_output_cannot_be_kept_fails_alone(daemon):
    gated = "until [ -e go ]; do sleep 0.02; done; echo finished"
    jobs(daemon, gated, "head -c 9000000 /dev/zero; touch go", "echo other")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    batch = daemon.popen(["sh", "-c", "ulimit -f 2000; exec admit batch jobs"], **pipes)
    stdout, stderr = batch.communicate(timeout=TIMEOUT)
    assert (batch.returncode, sorted(stdout.split())) == (1, ["finished", "other"])
    assert "line 2 (head" in stderr and "File too large" in stderr
    assert stderr.endswith("2 succeeded, 1 failed; see line 2\n") or "1 failed, 2 succeeded" in stderr


def test_a_batch_that_has_begun_outlasts_a_daemon_that_is_stopped_for_a_while(daemon):
    source = daemon.spawn("batch", "-", stdin=subprocess.PIPE)
    print("echo $$ >>pids; until [ -e go ]; do sleep 0.02; done", file=source.stdin, flush=True)
    pids(daemon, 1)
    daemon.daemon.send_signal(signal.SIGSTOP)
    try:
        print("touch go", file=source.stdin, flush=True)
        daemon.admit("status", status=125)
    finally:
        daemon.daemon.send_signal(signal.SIGCONT)
    assert source.communicate(timeout=TIMEOUT)[1].endswith("2 succeeded\n")
