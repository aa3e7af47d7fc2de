"""A run whose input and output belong to a Python program."""

import io
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any

from admitd.client.job import Ending, Run
from admitd.client.spawning import GatedChild, KeeperServer
from admitd.keeper.launch import Launch
from admitd.keeper.process import inheritable_descriptors, is_inheritable
from admitd.protocol.backends import CAPABILITIES
from admitd.protocol.ops import Op, Wait, within

if TYPE_CHECKING:
    from admitd.client.job import Child
    from admitd.protocol.link import Json, Link

Stream = int | IO[Any] | None  # as in subprocess
_MOST_EARLY = 8


class PipedRun(Run):
    """What goes to a PIPE is collected in `captured`, afresh for each attempt.

    As in subprocess, a pipe is read to its end, even if what the command left running holds it. A caller that will not
    wait for that sets `held`, and gets those pipes there by stream number.
    """

    def __init__(
        self,
        link: "Link",
        method: str,
        parameters: "Json",
        command: Launch,
        server: KeeperServer,
        streams: tuple[Stream, Stream, Stream],
    ) -> None:
        super().__init__(link, method, parameters, command)
        self._server, self._streams = server, streams
        self.input: bytes | None = None
        self._feed: int | None = None  # the pipe to the command's stdin, while `_unfed` is yet to go into it
        self._unfed = memoryview(b"")
        self.new_sink: Callable[[], IO[bytes]] = io.BytesIO
        self.inheritable: Callable[[], list[int]] = inheritable_descriptors
        self._pipes: dict[int, IO[bytes]] = {}
        self.captured: dict[int, IO[bytes]] = {}
        self.on_start: Callable[[Json], None] | None = None
        self.held: dict[int, int] | None = None
        self.cut_short = False  # a time limit ended the wait for the end of a pipe

    def run(self) -> Op[Ending]:
        try:
            ending = yield from super().run()
            if ending.exit and not ending.execution["reason"] and ending.execution["outcome"] != "stopped":
                yield from self._collect_the_rest()
            return ending
        finally:
            self._server.early.discard(self)
            self._drain()

    def _collect_the_rest(self) -> Op[None]:
        self._read_what_is_there()
        if self.held is not None:
            numbers = {id(sink): number for number, sink in self.captured.items()}
            self.held.update((numbers[id(self._pipes.pop(fd))], fd) for fd in list(self._pipes))
            return
        end = self._time_is_up_at
        try:
            if self._has_pipes:
                yield from self._pump() if end is None else within(end - time.monotonic(), self._pump())
        except TimeoutError:
            self._read_what_is_there()  # this process may have been held up, while the pipes were closed in time
            self.cut_short = self._has_pipes

    def may_spawn_early(self) -> bool:
        """Only a few at a time, because a program may have thousands of requests waiting."""
        server = self._server
        if server.backend is None or len(server.early) >= _MOST_EARLY or not super().may_spawn_early():
            return False
        server.early.add(self)
        return True

    def granted(self, execution: "Json") -> None:
        self._server.early.discard(self)
        self._server.backend = execution["backend"]

    def spawn(self, command: Launch) -> Op["Child"]:
        self._drain()
        with ExitStack() as theirs:
            stdio: list[int] = []
            for number, stream in enumerate(self._streams):
                stdio.append(stdio[1] if stream == subprocess.STDOUT else self._open(number, stream, theirs))
            if self._feed is None:  # each attempt gets all of `input` anew
                self.offer(stdio[0])
            command = command.replace(streams=stdio)
            if CAPABILITIES[self._server.backend or "process"].cgroups and GatedChild.can_start(command):
                return GatedChild(command, self.inheritable())
            return (yield from self._server.spawn(command))

    def supervise(self, child: "Child", execution: "Json") -> Op[Any]:
        if self.on_start:
            self.on_start(execution)
        return super().supervise(child, execution)

    def meanwhile(self) -> list[Op[None]]:
        return [self._pump()] if self._has_pipes else []

    @property
    def _has_pipes(self) -> bool:
        return bool(self._pipes) or self._feed is not None

    def _open(self, number: int, stream: Stream, theirs: ExitStack) -> int:
        if number == 0 and (self.input is not None or stream == subprocess.PIPE):
            fd, self._feed = os.pipe()
            os.set_blocking(self._feed, False)
            self._unfed = memoryview(self.input or b"").cast("B")
        elif stream == subprocess.PIPE:
            ours, fd = os.pipe()
            os.set_blocking(ours, False)
            if earlier := self.captured.get(number):
                earlier.close()
            self._pipes[ours] = self.captured[number] = self.new_sink()
        elif stream == subprocess.DEVNULL or (stream is None and not is_inheritable(number)):
            fd = os.open(os.devnull, os.O_RDWR)
        else:
            return number if stream is None else stream if isinstance(stream, int) else stream.fileno()
        theirs.callback(os.close, fd)
        return fd

    def _pump(self) -> Op[None]:
        while self._has_pipes:
            for fd in (yield Wait(list(self._pipes), () if self._feed is None else [self._feed])):
                if fd == self._feed:
                    self._write(fd)
                else:
                    self._read(fd)

    def _write(self, fd: int) -> None:
        try:
            self._unfed = self._unfed[os.write(fd, self._unfed) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # the command does not want the rest
            self._unfed = memoryview(b"")
        if not self._unfed:
            self._end_input()

    def _end_input(self) -> None:
        if self._feed is not None:
            os.close(self._feed)
        self._feed = None

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, 1 << 16)
        except BlockingIOError:
            return False
        try:
            if data:
                self._pipes[fd].write(data)
        except OSError:  # the sink knows why, and the command gets a broken pipe
            data = b""
        if not data:
            del self._pipes[fd]
            os.close(fd)
        return bool(data)

    def _read_what_is_there(self) -> None:
        """A leftover process may write for ever, so this takes only what a pipe can hold."""
        for fd in list(self._pipes):
            for _ in range(16):
                if not self._read(fd):
                    break

    def _drain(self) -> None:
        self._end_input()
        self._read_what_is_there()
        while self._pipes:
            os.close(self._pipes.popitem()[0])
