"""`admit batch` on one host."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from admitd.cli.batch.window import AHEAD
from tests.harness import MIB, TIMEOUT, eventually, hog_until_attempt, is_alive

SLEEPER = "echo begun; echo $$ >>pids; exec sleep 600"


def jobs(site, *lines):
    (site.work / "jobs").write_text("".join(f"{line}\n" for line in lines))
    return "jobs"


def pids(site, count):
    def look():
        found = (site.work / "pids").read_text().split() if (site.work / "pids").exists() else []
        return len(found) >= count and [int(pid) for pid in found]

    return eventually(look)


def assert_nothing_left(site, started):
    assert not any(map(is_alive, started))
    eventually(lambda: not any(site.status()["counts"].values()))


def test_output_is_grouped_by_job(daemon):
    line = "echo {0}1; echo {0} >&2; touch {0}; until [ -e {1} ]; do sleep 0.02; done; echo {0}2"
    done = daemon.admit("batch", jobs(daemon, line.format("a", "b"), line.format("b", "a")))
    assert done.stdout in ("a1\na2\nb1\nb2\n", "b1\nb2\na1\na2\n")
    assert re.fullmatch(r"[ab]\n[ab]\nadmit: 2 jobs in \S+: 2 succeeded\n", done.stderr)


def test_failures_are_named_and_do_not_stop_the_rest(daemon):
    lines = "true", "# comment", "exit 3", "kill -9 $$", "no-such-program", "sleep 600", "echo last"
    done = daemon.admit("batch", "--timeout", "3s", jobs(daemon, *lines), status=1)
    assert done.stdout == "last\n"
    assert "line 3 (exit 3): exit code 3" in done.stderr and "killed by signal 9" in done.stderr
    assert done.stderr.endswith("3 failed, 2 succeeded, 1 deadline-exceeded; see lines 3, 4, 5, 6\n")


def test_a_job_that_never_starts_keeps_its_own_outcome(daemon):
    assert "1 blocked" in daemon.admit("batch", "--needs", "gpu", jobs(daemon, "true"), status=1).stderr
    with daemon.client().reserve(memory="1G"):
        assert "1 refused" in daemon.admit("batch", "-m", "9M", "--max-wait", "0", "jobs", status=1).stderr
        late = daemon.admit("batch", "-m", "9M", "--deadline", "0.1", "jobs", status=1)
        assert "1 deadline-exceeded" in late.stderr


def test_what_is_wrong_for_every_line_is_said_once(daemon):
    for options, complaint in [
        (["-m", "2G", jobs(daemon, *["true"] * 20)], "can never fit"),
        (["-j", "0", "jobs"], "1 or more"),
        (["missing"], "No such file or directory: missing"),
        (["."], "is a folder"),
    ]:
        (said,) = daemon.admit("batch", *options, status=125).stderr.splitlines()
        assert complaint in said


def test_one_at_a_time_keeps_the_order_and_quiet_says_nothing(daemon):
    lines = [f"mkdir lock && echo {number} && rmdir lock" for number in range(10)]
    done = daemon.admit("batch", "-q", "-j1", jobs(daemon, *lines))
    assert (done.stdout.split(), done.stderr) == ([str(number) for number in range(10)], "")
    assert "0 jobs" in daemon.admit("batch", jobs(daemon)).stderr


def test_lines_of_stdin_run_as_they_come_and_no_job_eats_them(daemon):
    batch = daemon.spawn("batch", "-", stdin=subprocess.PIPE)
    print("cat; echo first", file=batch.stdin, flush=True)
    assert batch.stdout.readline() == "first\n"
    assert batch.communicate("echo second", TIMEOUT)[0] == "second\n" and batch.returncode == 0


def test_with_a_key_only_new_lines_run(daemon):
    lines = ["echo a >>runs", "echo b >>runs; exit 1"]
    daemon.admit("batch", "--key", "k", jobs(daemon, *lines), status=1)
    again = daemon.admit("batch", "--key", "k", jobs(daemon, *lines, "echo c >>runs"), status=1)
    assert "2 succeeded, 1 failed (2 not run again, because of the key)" in again.stderr
    assert "another command" in daemon.admit("batch", "--key", "k", jobs(daemon, "echo x >>runs"), status=1).stderr
    assert sorted((daemon.work / "runs").read_text().split()) == ["a", "b", "c"]


def test_a_retried_job_shows_only_its_last_attempts_output(daemon):
    line = f"echo attempt; {shlex.join(hog_until_attempt(2, 130))}"
    assert daemon.admit("batch", "-m", "100M", "--retry", "1", jobs(daemon, line)).stdout == "attempt\n"
    assert daemon.show(1)["attempt"] == 2


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGHUP, os.kill)]
)
def test_a_signal_stops_every_job(daemon, number, send):
    batch = daemon.spawn("batch", "-m", "300M", jobs(daemon, *[SLEEPER] * 200))
    started = pids(daemon, 3)
    send(batch.pid, number)
    stdout, stderr = batch.communicate(timeout=TIMEOUT)
    assert (batch.returncode, stdout) == (-number, "begun\n" * 3)
    assert "interrupted after 3 of 200 jobs" in stderr
    assert_nothing_left(daemon, pids(daemon, 3))
    assert pids(daemon, 3) == started


def test_a_killed_batch_takes_its_jobs_with_it(daemon):
    batch = daemon.spawn("batch", "-m", "300M", jobs(daemon, *[SLEEPER] * 10))
    started = pids(daemon, 3)
    batch.kill()
    eventually(lambda: not daemon.json("list"))
    assert_nothing_left(daemon, started)


def test_a_reader_that_leaves_ends_the_batch_as_it_would_any_filter(daemon):
    batch = daemon.spawn("batch", jobs(daemon, SLEEPER, "until [ -s pids ]; do sleep 0.02; done; echo out"))
    batch.stdout.close()
    assert (batch.wait(TIMEOUT), batch.stderr.read()) == (-signal.SIGPIPE, "")
    assert_nothing_left(daemon, pids(daemon, 1))


def test_a_reader_that_stalls_does_not_keep_a_signal_out(daemon):
    flood = "until [ -s pids ]; do sleep 0.02; done; head -c 5000000 /dev/zero"
    batch = daemon.spawn("batch", jobs(daemon, SLEEPER, flood))
    batch.stdout.read(1)
    batch.terminate()
    assert batch.wait(TIMEOUT) == -signal.SIGTERM
    assert_nothing_left(daemon, pids(daemon, 1))


@pytest.mark.parametrize(("redirection", "status"), [(">&-", 0), (">&- 2>&- <&-", 0), (">/dev/full", 125)])
def test_a_closed_or_full_stdout(daemon, redirection, status):
    jobs(daemon, "echo out; echo err >&2")
    shell = daemon.popen(["sh", "-c", f"admit batch jobs {redirection}"], stderr=subprocess.PIPE, text=True)
    said = shell.communicate(timeout=TIMEOUT)[1]
    assert shell.returncode == status and "Traceback" not in said, said


def test_a_hundred_thousand_lines_take_no_more_memory_than_a_hundred(daemon):
    def peak(count):
        batch = daemon.spawn("batch", "-m", "1G", jobs(daemon, *[f"exec sleep 600 # {'x' * 300}"] * count))
        eventually(lambda: [daemon.status()["counts"][name] for name in ("running", "waiting")] == [1, AHEAD])
        with open(f"/proc/{batch.pid}/status") as status:
            found = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) << 10
        batch.terminate()
        assert f"of {count} jobs" in batch.communicate(timeout=TIMEOUT)[1]
        return found

    assert peak(100_000) < peak(100) + 5 * MIB


def test_many_jobs_need_few_descriptors(daemon):
    jobs(daemon, *["true"] * 100)
    shell = daemon.popen(["sh", "-c", "ulimit -n 64; admit batch jobs"], stderr=subprocess.PIPE, text=True)
    assert shell.communicate(timeout=TIMEOUT)[1].endswith("100 succeeded\n")


def test_a_restart_of_the_daemon_loses_no_line(daemon):
    line = "echo $$ >>pids; until [ -e go ]; do sleep 0.02; done"
    batch = daemon.spawn("batch", "-m", "400M", jobs(daemon, *[line] * 6))
    pids(daemon, 2)
    daemon.kill()
    (daemon.work / "go").touch()
    daemon.start()
    assert batch.communicate(timeout=TIMEOUT)[1].endswith("6 succeeded\n")
    assert len(pids(daemon, 6)) == 6


def test_a_terminal_gets_a_bar_and_its_cursor_back(daemon):
    ours, theirs = pty.openpty()
    lines = "printf '[bold]no newline'", "until [ -e go ]; do sleep 0.02; done"
    batch = daemon.spawn(
        "batch", jobs(daemon, *lines), stdout=theirs, stderr=theirs, env=daemon.env | {"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen, suppress(OSError):
        while data := screen.read(1 << 16):
            shown += data
            if b"1/2" in shown and b"1 running, 0 waiting" in shown:
                (daemon.work / "go").touch()
    assert batch.wait(TIMEOUT) == 0
    assert b"[bold]no newline\r\n" in shown and b"1 running, 0 waiting" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_without_dask_the_scheduler_option_gives_the_install_command(site):
    code = "import sys; sys.modules['distributed'] = None; from admitd.cli.main import main; main()"
    command = [sys.executable, "-c", code, "batch", "--scheduler", "tcp://127.0.0.1:1", jobs(site, "true")]
    process = site.popen(command, stderr=subprocess.PIPE, text=True)
    assert "pip install 'admitd[dask]'" in process.communicate(timeout=TIMEOUT)[1] and process.returncode == 125


def test_the_deadline_is_the_whole_batchs(daemon):
    said = daemon.admit("batch", "-j1", "--deadline", "1s", jobs(daemon, *["sleep 600"] * 100), status=1).stderr
    assert "100 deadline-exceeded" in said and len(daemon.json("list", "--all")) <= 1


def test_a_shutdown_lets_the_running_lines_finish(daemon):
    gated = "echo $$ >>pids; until [ -e go ]; do sleep 0.02; done; echo finished"
    batch = daemon.spawn("batch", "-m", "1G", jobs(daemon, *[gated] * 200))
    pids(daemon, 1)
    shutdown = daemon.spawn("shutdown")
    eventually(lambda: daemon.status()["draining"])
    (daemon.work / "go").touch()
    stdout, stderr = batch.communicate(timeout=TIMEOUT)
    assert (batch.returncode, stdout, shutdown.wait(TIMEOUT)) == (125, "finished\n", 0), stderr
    assert "1 succeeded" in stderr and "the daemon" in stderr


def test_an_inherited_descriptor_above_the_limit_does_no_harm(daemon):
    script = f"exec 200</dev/null; ulimit -n 128; exec admit batch -q {jobs(daemon, 'echo ran')}"
    assert daemon.popen(["bash", "-c", script], stdout=subprocess.PIPE).communicate(timeout=TIMEOUT)[0] == b"ran\n"


def test_an_endless_stream_ends_at_the_deadline(daemon):
    source = daemon.popen(["yes", "sleep 600"], stdout=subprocess.PIPE)
    said = daemon.admit("batch", "-j2", "--deadline", "0.5s", "-", stdin=source.stdout, status=1).stderr
    assert "no more lines are read" in said
