import fcntl
import os
import re
import select
import signal
import struct
import termios

import pytest

from tests.harness import TIMEOUT, eventually


class Terminal:
    def __init__(self, site, **variables):
        self.outer, self.inner = os.openpty()
        self.resize(24, 80)
        self.before, self.seen = termios.tcgetattr(self.inner), b""
        env = {name: value for name, value in site.env.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.top = site.spawn(
            "top",
            stdin=self.inner,
            stdout=self.inner,
            env=env | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | variables,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.outer], [], [], 0)[0]:
            self.seen += os.read(self.outer, 1 << 16)
        return self.seen

    def shows(self, text):
        start = len(self.seen)
        eventually(lambda: text.encode() in self.read()[start:])

    def ends(self):
        eventually(lambda: self.read() and self.top.poll() is not None)
        assert self.top.communicate(timeout=TIMEOUT)[1] == ""
        assert termios.tcgetattr(self.inner) == self.before
        assert b"\x1b[?1049l" in self.read()[-40:]
        return self.top.returncode


@pytest.fixture
def terminal(daemon):
    opened = []
    yield lambda **variables: opened.append(Terminal(daemon, **variables)) or opened[-1]
    for each in opened:
        os.close(each.outer)
        os.close(each.inner)


def test_a_pipe_gets_one_plain_frame(daemon):
    text = daemon.admit("top").stdout
    assert text.count("headroom") == 1
    assert "\x1b" not in text


def test_ctrl_c_quits_and_no_color_is_respected(terminal):
    screen = terminal(NO_COLOR="1")
    screen.shows("headroom")
    screen.resize(24, 30)
    screen.shows("\n" + "·" * 28 + "//")
    os.write(screen.outer, b"\x03")
    assert screen.ends() == 0
    assert set(re.findall(rb"\x1b\[([\d;]*)m", screen.seen)) <= {b"0", b"1", b"2", b"7"}


def test_sigterm_leaves_the_terminal_as_it_was(terminal):
    screen = terminal()
    screen.shows("headroom")
    screen.top.terminate()
    assert screen.ends() == -signal.SIGTERM


def test_it_outlasts_a_restart_and_q_works_without_a_daemon(daemon, terminal):
    screen = terminal()
    screen.shows("headroom")
    daemon.kill()
    screen.shows("figures are old")
    daemon.start().call("Admit", memory=1 << 26, name="after-restart")
    screen.shows("after-restart")
    daemon.kill()
    os.write(screen.outer, b"q")
    assert screen.ends() == 0
