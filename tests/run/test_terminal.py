"""Under an interactive bash on a real terminal."""

import fcntl
import os
import re
import select
import signal
import termios

import psutil
import pytest

from tests.harness import TIMEOUT, eventually, python
from tests.run.support import fill_pool, live, newest, one_in

PROGRAM = """
import os, signal, sys
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %d %d\\n" % tuple(os.get_terminal_size())))
print("terminals", *map(os.isatty, range(3)), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
for text in open("/dev/tty"):
    os.write(1, f"read {text.upper()}".encode())
"""


class Terminal:
    def __init__(self, site):
        self.fd, theirs = os.openpty()
        self.resize(200, 24)
        self._unread = ""
        self.shell = site.popen(
            ["bash", "--norc", "--noprofile", "--noediting", "-i"],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=site.env | {"PS1": "ready> ", "TERM": "xterm", "HISTFILE": "", "LC_ALL": "C"},
            preexec_fn=self._take_terminal,
        )
        os.close(theirs)
        self.expect("ready> ")

    @staticmethod
    def _take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)  # the tests may have been started in the background

    def resize(self, columns, rows):
        termios.tcsetwinsize(self.fd, (rows, columns))

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, pattern):
        """Returns all up to the end of the match."""
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self.fd], [], [], TIMEOUT)[0], f"no {pattern!r} in {self._unread!r}"
            self._unread += os.read(self.fd, 4096).decode()
        seen, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return seen

    def status(self):
        self.expect("ready> ")
        self.type("echo status=$?\n")
        found = int(self.expect(r"status=\d+\r").rpartition("=")[2])
        self.expect("ready> ")
        return found

    def foreground(self):
        self.type("fg\n")
        eventually(lambda: os.tcgetpgrp(self.fd) != self.shell.pid)
        family = psutil.Process(self.shell.pid).children(recursive=True)
        eventually(lambda: all(each.status() != "stopped" for each in family))

    def asleep(self, program):
        """Python and dash can overlook a signal that comes just before they block or exec."""
        family = psutil.Process(self.shell.pid).children(recursive=True)
        eventually(lambda: any(each.name().startswith(program) and each.status() == "sleeping" for each in family))

    def hang_up(self):
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None


@pytest.fixture
def terminal(shared):
    (shared.work / "program").write_text(PROGRAM)
    terminal = Terminal(shared)
    yield terminal
    terminal.hang_up()
    terminal.shell.wait(TIMEOUT)


COMMAND = f"admit run -m 50M {' '.join(python('')[:3])} program"


@pytest.fixture
def running(terminal):
    terminal.type(f"{COMMAND}\n")
    terminal.expect("terminals True True True True")
    terminal.asleep("python")
    return terminal


@pytest.fixture
def waiting(shared, terminal):
    terminal.blocker = fill_pool(shared)
    terminal.type(f"{COMMAND}\n")
    one_in(shared, "WAITING")
    return terminal


def test_typing_resizing_and_end_of_input(running):
    running.type("hello\n")
    running.expect("read HELLO")
    running.asleep("python")
    running.resize(91, 33)
    running.expect("size 91 33")
    running.type("\x04")
    assert running.status() == 0


def test_ctrl_c(shared, running):
    running.type("\x03")
    assert running.expect("ready> ").count("KeyboardInterrupt") == 1
    running.type("\n")
    assert running.status() == 130
    assert newest(shared)["signal"] == signal.SIGINT


def test_ctrl_c_ends_a_shell_loop(shared, terminal):
    terminal.type("for i in 1 2; do admit run sh -c 'echo round$0; exec sleep 600' $i; done\n")
    terminal.expect("round1")
    terminal.asleep("sleep")
    terminal.type("\x03")
    assert terminal.status() == 130
    assert not live(shared)


def test_ctrl_z_and_fg(running):
    for round in range(10):
        running.type("\x1a")
        running.expect("Stopped")
        assert running.status() == 128 + signal.SIGTSTP
        running.foreground()
        running.type(f"round {round}\n")
        running.expect(f"read ROUND {round}")
    running.type("\x04")
    assert running.status() == 0


def test_a_background_job_that_reads_is_stopped_until_fg(terminal):
    terminal.type(f"set -b; {COMMAND} &\n")
    terminal.expect("Stopped")
    terminal.foreground()
    terminal.type("now\n")
    terminal.expect("read NOW")


def test_killing_a_stopped_job(shared, running):
    running.type("\x1a")
    running.expect("ready> ")
    running.type("kill %1\n")
    eventually(lambda: not live(shared))
    assert newest(shared)["signal"] == signal.SIGTERM


def test_a_closed_terminal_ends_the_job(shared, terminal):
    terminal.type("admit run sh -c 'echo a$0; exec sleep 600' sleep\n")
    terminal.expect("asleep")
    terminal.hang_up()
    eventually(lambda: not live(shared))
    assert newest(shared)["signal"] == signal.SIGHUP


def test_an_interactive_shell_as_the_job(terminal):
    terminal.type("PS1='inner''> ' admit run bash --norc --noediting -i\n")
    assert "no job control" not in terminal.expect("inner> ")
    terminal.type("sh -c 'echo a$0; exec sleep 600' sleep\n")
    terminal.expect("asleep")
    terminal.asleep("sleep")
    terminal.type("\x03")
    terminal.expect("inner> ")
    terminal.type("exit 9\n")
    assert terminal.status() == 9


def test_a_wait_shows_its_reason_and_keeps_what_is_typed(shared, waiting):
    waiting.type("early\n")
    waiting.resize(70, 20)
    notice = waiting.expect(r"waits, number 1 in the queue: .*\.\.\.").rpartition("\x1b[K")[2]
    assert len(notice) < 70
    shared.call("Clear", id=waiting.blocker)
    waiting.expect(r"\r\x1b\[Kterminals True")
    waiting.expect("read EARLY")


def test_ctrl_c_while_waiting(shared, waiting):
    waiting.type("\x03")
    assert waiting.status() == 130
    eventually(lambda: newest(shared)["state"] == "CANCELLED")


def test_ctrl_z_and_fg_while_waiting(shared, waiting):
    waiting.type("\x1a")
    assert waiting.status() == 128 + signal.SIGTSTP
    shared.call("Clear", id=waiting.blocker)
    one_in(shared, "RESERVED")
    waiting.type("fg\n")
    waiting.expect("terminals True True True True")
