"""This side of the link to a guest's agent, and the commands that run over it. agent.py describes the messages."""

import itertools
import json
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .errors import CommandFailed, CommandTimedOut, HostError

Command = str | list[str]
Environment = Mapping[str, str | None]


class Job:
    """A command that was started in a guest. It leads a session and process group of its own."""

    def __init__(self, link: "Link", id: int, command: Command, timeout: float) -> None:
        self.command = command
        self.returncode: int | None = None
        self._link = link
        self._id = id
        self._timeout = timeout
        self._pid: int | None = None
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._started = threading.Event()
        self._ended = threading.Event()

    @property
    def pid(self) -> int:
        """Its pid in the guest. A script should `exec` the program whose pid is wanted."""
        self._started.wait(self._timeout)
        if self._pid is None:
            raise HostError(f"{self.command!r} did not start: {self.stderr}")
        return self._pid

    @property
    def stdout(self) -> str:
        """What it has written so far."""
        return self._output["stdout"].decode(errors="surrogateescape")

    @property
    def stderr(self) -> str:
        return self._output["stderr"].decode(errors="surrogateescape")

    def wait(self, timeout: float | None = None, *, check: bool = False) -> subprocess.CompletedProcess[str]:
        """Wait for its end; a death by signal N is the status -N. After a timeout it goes on running."""
        timeout = self._timeout if timeout is None else timeout
        if not self._ended.wait(timeout):
            raise CommandTimedOut(self.command, timeout, self.stdout, self.stderr)
        if self.returncode is None:
            raise HostError(f"the guest went away while it ran {self.command!r}")
        if check and self.returncode != 0:
            raise CommandFailed(self.returncode, self.command, self.stdout, self.stderr)
        return subprocess.CompletedProcess(self.command, self.returncode, self.stdout, self.stderr)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signal its process group, unless it has ended."""
        if not self._ended.is_set():
            self._link.send(id=self._id, signal=number)

    def _hear(self, message: Mapping[str, Any]) -> None:
        for stream in self._output.keys() & message:
            self._output[stream] += message[stream].encode("latin-1")
        if "pid" in message:
            self._pid = message["pid"]
            self._started.set()
        if "status" in message:
            self._end(message["status"])

    def _end(self, status: int | None) -> None:
        self.returncode = status
        self._started.set()
        self._ended.set()


class Link:
    """Carries any number of commands at once, from any thread."""

    def __init__(self, connection: socket.socket, timeout: float) -> None:
        self.ready = threading.Event()
        self._connection = connection
        self._connection.settimeout(timeout)
        self._timeout = timeout
        self._ids = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self._sending = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def start(self, command: Command, user: str, input: str, env: Environment) -> Job:
        id = next(self._ids)
        job = self._jobs[id] = Job(self, id, command, self._timeout)
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        data = input.encode(errors="surrogateescape").decode("latin-1")
        self.send(id=id, argv=argv, user=user, env=dict(env), input=data)
        return job

    def send(self, **message: object) -> None:
        line = json.dumps(message).encode() + b"\n"
        try:
            with self._sending:
                self._connection.sendall(line)
        except OSError as error:
            raise HostError(f"the guest is not running: {error}") from error

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._reader.join(10)
        self._connection.close()

    def _read(self) -> None:
        unfinished = b""
        while data := self._receive():
            *lines, unfinished = (unfinished + data).split(b"\n")
            for message in map(json.loads, lines):
                self.ready.set()
                if job := self._jobs.get(message["id"]):
                    job._hear(message)
                    if job.returncode is not None:
                        del self._jobs[message["id"]]
        for job in list(self._jobs.values()):
            job._end(None)

    def _receive(self) -> bytes:
        while True:
            try:
                return self._connection.recv(1 << 16)
            except TimeoutError:
                continue  # an idle guest is silent; the timeout is there for sending
            except OSError:
                return b""
