"""admit top"""

import os
import signal
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live

from admitd.cli import calls
from admitd.cli.display.frame import EVERY, frame
from admitd.cli.parse import Arguments
from admitd.cli.snapshot import fetch_status
from admitd.client.finder import Finder
from admitd.core.errors import AdmitError
from admitd.core.text import printable
from admitd.protocol.link import Json
from admitd.protocol.ops import Op, Wait, alongside, drive

_FETCHED = 100
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def main(arguments: Arguments) -> int:
    status = calls.call("GetStatus", limit=_FETCHED)["status"]
    calls.link().close()
    console = Console()
    if not os.isatty(1) or console.is_dumb_terminal:
        console.print(Group(*frame(status, [], time.time(), console.width, None)))
        return 0
    screen = _Screen(console, status)
    with _signals() as signals:
        while (number := screen.show(signals)) == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGSTOP)
    return 0 if number in (0, signal.SIGINT) else -number


class _Screen:
    def __init__(self, console: Console, status: Json) -> None:
        self._console, self._status, self._away = console, status, ""
        self._history: deque[tuple[int, int]] = deque(maxlen=1000)
        self._live = Live(console=console, screen=True, auto_refresh=False, redirect_stdout=False)

    def show(self, signals: int) -> int:
        """Until q, which gives 0, or a signal, which gives its number. The terminal is then as it was."""
        with _keyboard() as keys, self._live:
            self._draw()
            return drive(alongside(self._listen(keys, signals), self._follow()))

    def _listen(self, keys: list[int], signals: int) -> Op[int]:
        while True:
            for fd in (yield Wait([*keys, signals])):
                data = os.read(fd, 256)
                if fd != signals:
                    if not data or b"q" in data.lower():
                        return 0
                elif others := set(data) - {signal.SIGWINCH}:
                    return min(others)
                else:
                    self._draw()

    def _follow(self) -> Op[None]:
        """It starts no daemon, or no `admit shutdown` would last while somebody watches."""
        while True:
            try:
                self._status, self._away = (yield from fetch_status(Finder(start=False).link(), _FETCHED, 5)), ""
            except AdmitError as error:
                self._away = printable(error.message)
            memory = self._status["memory"]
            self._history.append((0, 0) if self._away else (memory["used"], memory["promised"]))
            self._draw()
            yield Wait(timeout=EVERY)

    def _draw(self) -> None:
        width, height = self._console.size
        lines = frame(self._status, self._history, time.time(), width, height, self._away)
        self._live.update(Group(*lines), refresh=True)


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Keys as they are typed, if stdin is a terminal."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    tty.setcbreak(0, termios.TCSANOW)
    try:
        yield [0]
    finally:
        with suppress(termios.error):  # it may have hung up
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


@contextmanager
def _signals() -> Iterator[int]:
    """A descriptor that gives the signals' numbers, so that none cuts into the drawing of a frame."""
    with ExitStack() as stack:
        read, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        stack.callback(os.close, read)
        stack.callback(os.close, write)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(write))
        for number in (*_ENDING, signal.SIGTSTP, signal.SIGWINCH):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield read
