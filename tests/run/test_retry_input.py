"""A retry gets the whole of its input, from whichever descriptor, or there is no retry."""

import os
import socket
import subprocess

import pytest

from tests.harness import TIMEOUT, python
from tests.run.support import line, newest


def reading(expression):
    """A command that prints what it reads, and is then killed for memory in its first attempt."""
    return python(
        f"import os, socket, time; print('started', flush=True); print({expression}, flush=True)\n"
        "if not os.path.exists('tried'): open('tried', 'w'); held = b'x' * (90 << 20); time.sleep(600)"
    )


def start(site, expression, **options):
    return site.spawn("run", "-m", "50M", "--retry", "1", "--", *reading(expression), **options)


def outcome(process):
    printed = process.communicate(timeout=TIMEOUT)[0]
    return process.returncode, [each for each in printed.split() if each != "started"]


@pytest.mark.parametrize(("mode", "expected"), [("rb", (0, ["b'cd'", "b'cd'"])), ("r+b", (137, ["b'cd'"]))])
def test_a_file_is_rewound_unless_the_job_may_have_written_to_it(shared, mode, expected):
    (shared.work / "input").write_text("abcdefgh")
    with open(shared.work / "input", mode, buffering=0) as file:
        file.read(2)
        assert outcome(start(shared, f"os.read({file.fileno()}, 2)", pass_fds=[file.fileno()])) == expected


def test_output_descriptors_are_neither_rewound_nor_taken_for_input(shared):
    ours, theirs = os.pipe()
    with open(shared.work / "log", "wb") as log, open(ours, "rb") as pipe, open(theirs, "wb"):
        writes = f"os.write({log.fileno()}, b'a') + os.write({theirs}, b'b\\n')"
        process = start(shared, writes, pass_fds=[log.fileno(), theirs])
        assert line(pipe) == "b"
        assert outcome(process) == (0, ["3", "3"])
    assert (shared.work / "log").read_text() == "aa"


def test_a_pipe_on_another_descriptor_is_watched(shared):
    theirs, ours = os.pipe()
    with open(theirs, "rb"), open(ours, "wb", buffering=0) as feed:
        feed.write(b"abcd")
        assert outcome(start(shared, f"os.read({theirs}, 2)", pass_fds=[theirs])) == (137, ["b'ab'"])


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_SEQPACKET])
@pytest.mark.parametrize("arrives", ["before", "meanwhile"])
def test_what_was_taken_with_recv_is_noticed(shared, kind, arrives):
    ours, theirs = socket.socketpair(type=kind)
    with ours, theirs:
        for piece in (b"ab", b"cd") if arrives == "before" else ():
            ours.send(piece)
        process = start(shared, "socket.socket(fileno=0).recv(2)", stdin=theirs)
        if arrives == "meanwhile":
            assert line(process.stdout) == "started"
            ours.send(b"ab")
        assert outcome(process) == (137, ["b'ab'"])
    assert "give it a file instead" in newest(shared)["notes"][-1]


def test_an_idle_socket_does_not_prevent_a_retry(shared):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert outcome(start(shared, "1", stdin=theirs)) == (0, ["1", "1"])


def test_lines_that_were_read_from_a_terminal_are_noticed(shared):
    ours, theirs = os.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb"):
        keyboard.write(b"one\ntwo\n")
        assert outcome(start(shared, "os.read(0, 99).decode()", stdin=theirs)) == (137, ["one"])


def test_the_python_client_notices_recv_too(shared):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.send(b"abcd")
        command, options = reading("socket.socket(fileno=0).recv(2)"), {"memory": "50M", "retry": 1, "cwd": shared.work}
        result = shared.client().run(command, stdin=theirs, stdout=subprocess.PIPE, **options)
    assert (result.execution.outcome, result.stdout) == ("memory-limit", b"started\nb'ab'\n")
