"""Whatever a process inherits is the same with and without `admit run`."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.harness import PROGRAMS, TIMEOUT, python
from tests.run.support import line, newest


def same(site, command, shell='exec "$@"', **options):
    """The command's output, which must be that of the bare command. `shell` starts it."""
    results = []
    for prefix in ([], [PROGRAMS / "admit", "run", "--"]):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = site.popen([*(["/bin/sh", "-c", shell, "sh"] if shell else []), *prefix, *command], **pipes | options)
        results.append((*process.communicate(timeout=TIMEOUT), process.returncode))
    assert results[1] == results[0]
    return results[1][0]


def test_arguments(shared):
    words = [b"$$", b"${X}", b"%n", b"", b"a\nb", b"\xff\xfe", b"--", b"-m", b"--help", b"\\", b"'\"", "é".encode()]
    assert same(shared, ["printf", r"%s\0", *words]).split(b"\0")[:-1] == words


def test_a_command_line_of_a_megabyte(shared):
    assert same(shared, ["sh", "-c", "echo $#", "sh", *["x" * 1000] * 1000]) == b"1000\n"


def test_environment(shared):
    odd = {b"RAW": b"\xff\xfe", b"\xff": b"1", b"a.b-c": b"x=y", b"EMPTY": b"", b"LINES2": b"a\nb", b"LC_ALL": b"C"}
    environment = {os.fsencode(name): os.fsencode(value) for name, value in shared.env.items()} | odd
    assert b"RAW=\xff\xfe\0" in same(shared, ["/usr/bin/env", "-0"], shell=None, env=environment)


def test_an_empty_environment_gains_nothing(shared):
    found = same(shared, ["env"], shell=None, env={"ADMIT_SOCKET": str(shared.socket)})
    assert found == f"ADMIT_SOCKET={shared.socket}\n".encode()


def test_a_folder_whose_name_is_not_text(shared):
    os.mkdir(folder := bytes(shared.work) + b"/a \xff\n")
    assert same(shared, ["pwd", "-P"], cwd=folder) == folder + b"\n"


def test_a_deleted_folder(shared):
    found = same(shared, ["readlink", "/proc/self/cwd"], 'mkdir gone && cd gone && rmdir ../gone && exec "$@"')
    assert found.endswith(b"/gone (deleted)\n")
    assert newest(shared)["outcome"] == "succeeded"


def test_umask_limits_and_niceness(shared):
    def restrict():
        os.umask(0o027)
        os.nice(3)
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 50))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    script = "umask; nice; cat /proc/self/limits /proc/self/oom_score_adj; grep -E 'Cpus_all|NoNew' /proc/self/status"
    assert same(shared, ["sh", "-c", script], preexec_fn=restrict).startswith(b"0027\n")


@pytest.mark.parametrize(
    ("blocked", "ignored"),
    [
        ([], []),
        ([signal.SIGUSR1, signal.SIGCHLD, signal.SIGTERM], [signal.SIGHUP]),
        ([signal.SIGINT], [signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD, signal.SIGTSTP]),
    ],
)
def test_signal_mask_and_dispositions(shared, blocked, ignored):
    def arrange():
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)

    found = same(shared, ["grep", "-E", "^Sig(Blk|Ign|Pnd)", "/proc/self/status"], shell=None, preexec_fn=arrange)
    assert f"SigBlk:\t{sum(1 << (number - 1) for number in blocked):016x}".encode() in found


@pytest.mark.parametrize("closed", ["", "<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_extra_and_closed_descriptors(shared, closed):
    code = "import os; os.write(7, repr([n for n in range(999) if os.path.lexists(f'/proc/self/fd/{n}')]).encode())"
    found = same(shared, python(code), f'exec "$@" 7>&1 5</dev/null {closed}')
    assert found.endswith(b"5, 7]")


def test_a_descriptor_above_the_limit(shared):
    (shared.work / "script").write_text('exec 200>&1; ulimit -n 50; exec "$@"')
    assert same(shared, python("import os; os.write(200, b'high')"), 'exec bash script "$@"') == b"high"


def test_process_group_and_session(shared):
    process = shared.spawn("run", *python("import os; print(os.getpgrp(), os.getsid(0))"))
    assert process.communicate(timeout=TIMEOUT) == (f"{process.pid} {process.pid}\n", "")


def test_input_that_the_command_does_not_read_is_left(shared):
    (shared.work / "lines").write_text("one\ntwo\n")
    assert same(shared, ["sh", "-c", "read x; echo got $x"], '{ "$@"; cat; } <lines') == b"got one\ntwo\n"


def test_pipelines_end(shared):
    assert same(shared, ["head", "-1"], 'yes | "$@"') == b"y\n"
    assert same(shared, ["yes"], '"$@" | head -1') == b"y\n"
    assert newest(shared)["signal"] == signal.SIGPIPE


def test_a_pipe_closes_when_the_command_closes_it(shared):
    process = shared.spawn("run", "sh", "-c", "exec <&- >&-; exec sleep 600", stdin=subprocess.PIPE)
    assert line(process.stdout) == ""
    with pytest.raises(BrokenPipeError):
        while True:
            os.write(process.stdin.fileno(), b"x" * 4096)
    assert process.poll() is None


def test_time_counts_the_command(shared):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    shared.admit("run", *python("import time\nwhile time.process_time() < 0.3: pass"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime >= 0.29


def test_run_imports_nothing_heavy(shared):
    def imported(*arguments):
        process = shared.popen([sys.executable, "-X", "importtime", *arguments], stderr=subprocess.PIPE, text=True)
        lines = process.communicate(timeout=TIMEOUT)[1].splitlines()
        assert process.returncode == 0
        return {each.rpartition("|")[2].strip() for each in lines}

    added = imported(PROGRAMS / "admit", "run", "-m", "50M", "--timeout", "1m", "true") - imported("-c", "pass")
    heavy = "re json enum typing argparse msgspec rich asyncio socket signal ctypes psutil collections contextlib"
    assert "admitd.cli.foreground" in added
    assert not added & set(heavy.split())
