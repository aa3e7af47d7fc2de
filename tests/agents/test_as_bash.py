"""admit-bash behaves as bash does, and each call that does work is one execution."""

import os
import pty
import shutil
import socket
import subprocess
import sys

import pytest

from admitd.core.commands import describe
from tests.agents import shapes
from tests.harness import PROGRAMS, TIMEOUT, eventually
from tests.run.support import newest

ADMIT_BASH = str(PROGRAMS / "admit-bash")
BASH = shutil.which("bash")
TYPED = """echo "it's $((6 * 7))" | tr a-z A-Z; echo late >&2; (exit 3)"""


def executions(site):
    return [site.show(each["id"]) for each in site.call("List", all=True)["executions"]]


@pytest.fixture
def link(site):
    """A folder that has admit-bash under the name bash."""
    (folder := site.folder / "links").mkdir()
    (folder / "bash").symlink_to(ADMIT_BASH)
    return folder


CALLS = [
    (["-c", 'echo "$0" "$@"; exit 3', "name", "--version", ""], ""),
    (["-c", "-l", "echo $FROM_PROFILE"], ""),
    (["-lc", "shopt login_shell"], ""),
    (["--noprofile", "--norc", "-eo", "pipefail", "step.sh", "-i"], ""),
    (["-O", "extglob", "+o", "braceexpand", "--", "step.sh"], ""),
    (["--login"], "echo $FROM_PROFILE; read -r next\nfrom stdin\necho $next\n"),
    (["-s", "one"], "echo $1"),
    (["-c", "cat; no-such-program"], "input"),
    (["-c", "kill -TERM $$"], ""),
    (["-c", "trap -p; yes | head -1; ls /proc/self/fd"], ""),
    (["missing.sh"], ""),
    (["--no-such-option"], ""),
]


def test_it_gives_what_bash_gives(daemon, call):
    (daemon.folder / ".bash_profile").write_text("FROM_PROFILE=read")
    (daemon.work / "step.sh").write_text('echo "$0 $* $-"; false | true; echo {a,b}')
    for arguments, input in CALLS:
        assert call(ADMIT_BASH, *arguments, input=input) == call(BASH, *arguments, input=input), arguments
    assert [each["command"][1:] for each in executions(daemon)] == [arguments for arguments, _ in CALLS]


def test_an_interactive_command_is_admitted(daemon, call):
    assert call(ADMIT_BASH, "--norc", "-ic", "[[ $- == *i* ]] && echo yes")[:2] == (0, "yes\n")
    assert newest(daemon)["outcome"] == "succeeded"


@pytest.mark.parametrize("option", ["--version", "--help", "-version"])
def test_questions_about_bash_need_no_daemon(call, option):
    assert call(ADMIT_BASH, option) == call(BASH, option)


@pytest.mark.parametrize("arguments", [["-i"], ["--rcfile", "none", "-o", "vi", "-si", "word"]])
def test_a_session_is_plain_bash_and_says_so(call, arguments):
    status, stdout, stderr = call(ADMIT_BASH, *arguments, input="echo $PPID; exit 4\n")
    assert (status, stdout) == (4, f"{os.getpid()}\n")
    assert stderr.startswith("admit: an interactive shell is not admitted")


def test_a_terminal_makes_a_session(site):
    ours, theirs = pty.openpty()
    os.write(ours, b"exit 4\n")
    shell = site.popen([ADMIT_BASH, "--norc"], stdin=theirs, stdout=theirs, stderr=theirs)
    assert shell.wait(TIMEOUT) == 4
    os.close(theirs)
    os.close(ours)


def test_each_harness_gets_its_result_from_one_execution(daemon, call):
    forms = [
        shapes.claude_code(TYPED, folder=daemon.work),
        shapes.sandboxed_claude_code(TYPED, ADMIT_BASH, folder=daemon.work),
        shapes.codex(TYPED),
        shapes.codex_with_snapshot(TYPED, ADMIT_BASH),
        shapes.gemini_cli(TYPED, daemon.work),
    ]
    for argv in forms:
        assert call(ADMIT_BASH, *argv[1:]) == (3, "IT'S 42\n", "late\n")
    assert [describe(tuple(each["command"])).title for each in executions(daemon)] == [TYPED] * len(forms)


def test_a_snapshot_of_one_command_serves_the_next(daemon, call):
    call(ADMIT_BASH, "-c", "greet() { echo hello; }; { declare -f; export -p; } >snapshot")
    assert call(ADMIT_BASH, "-c", f". ./snapshot; greet; exec {ADMIT_BASH} -c 'echo again'")[1] == "hello\nagain\n"
    assert len(executions(daemon)) == 2


def test_it_never_takes_itself_or_a_wrapper_for_bash(daemon, call, link):
    (wrapper := daemon.work / "bash").write_text(f'#!/bin/sh\nexec {ADMIT_BASH} "$@"\n')
    wrapper.chmod(0o755)
    for path in (f"{link}:{daemon.work}:.:{daemon.env['PATH']}", f"{link}"):
        status, stdout, _ = call("bash", "-c", "echo $BASH", env={"PATH": path, "SHELL": ADMIT_BASH})
        assert status == 0 and os.path.samefile(stdout.strip(), BASH)
    assert len(executions(daemon)) == 2


def test_calls_inside_a_command_are_part_of_it(daemon, call, link):
    inner = f'bash -c "echo one"; "$SHELL" -c "echo two"; env -i ADMIT_SOCKET=/none {ADMIT_BASH} -c "echo three"; :'
    env = {"PATH": f"{link}:{daemon.env['PATH']}", "SHELL": ADMIT_BASH}
    assert call("bash", "-c", inner, env=env) == (0, "one\ntwo\nthree\n", "")
    assert len(executions(daemon)) == 1


def test_a_sandbox_inside_a_command_needs_no_socket(daemon, call):
    sandbox = "unshare --user --map-root-user --pid --fork --mount-proc"
    if call(*sandbox.split(), "true")[0]:
        pytest.skip("this host allows no namespaces")
    assert call(ADMIT_BASH, "-c", f"ADMIT_SOCKET=/none {sandbox} admit-bash -c 'echo inside'") == (0, "inside\n", "")


def test_what_outlives_its_command_has_its_own_commands_admitted(daemon, call):
    server = "until [ -e go ]; do sleep 0.02; done; admit-bash -c 'echo later'; touch served"
    call(ADMIT_BASH, "-c", f"({server}) >/dev/null 2>&1 &")
    (daemon.work / "go").touch()
    eventually((daemon.work / "served").exists)
    assert newest(daemon)["command"][-1] == "echo later"


def test_bash_env_hands_over_commands_and_leaves_scripts_alone(daemon, call):
    env = {"SHLVL": "2", "BASH_ENV": ADMIT_BASH}
    arguments = [
        "-eo",
        "pipefail",
        "-c",
        'echo "$0|$1|$2"; bash -c "echo inner"; false | true; echo no',
        "a b",
        "",
        "\n",
    ]
    (daemon.work / "start.sh").write_text("echo started")
    assert call(BASH, "start.sh", env=env) == (0, "started\n", "")
    ours, theirs = socket.socketpair()  # as Node.js gives; without SHLVL, bash would take it for a remote login
    with ours, theirs:
        assert call(BASH, *arguments, env=env, stdin=theirs, input=None) == call(BASH, *arguments)
    assert [each["command"][1:] for each in executions(daemon)] == [arguments]


def test_it_loads_only_its_own_modules_beyond_those_of_admit_run(daemon):
    def loaded(*argv):
        command = [sys.executable, "-X", "importtime", *argv, "-c", "true"]
        report = subprocess.run(command, env=daemon.env, capture_output=True, text=True, check=True, timeout=TIMEOUT)
        return {line.rpartition("|")[2].strip() for line in report.stderr.splitlines() if line.startswith("import ")}

    further = loaded(ADMIT_BASH) - loaded(PROGRAMS / "admit", "run", "--", "bash")
    assert {name for name in further if not name.startswith("admitd.cli.shell")} <= {"admitd.protocol.liveness"}
