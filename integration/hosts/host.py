"""What every test host can do, once a subclass has said how to boot it."""

import shlex
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Self

from . import project
from .enclosure import Argv, Enclosure
from .errors import CommandFailed, CommandTimedOut, HostError
from .link import Command, Environment, Job, Link


class Host(ABC):
    """A throw-away Debian with systemd as PID 1 and no network. It runs for the length of a `with` block."""

    python = project.GUEST_PYTHON
    """The interpreter in the guest that can import admitd and its dependencies."""

    timeout: float
    """Seconds that a boot, a command or a wait may take, unless the caller says otherwise."""

    enclosure: Enclosure

    def __init__(self, suite: str) -> None:
        self.suite = suite
        self._link: Link | None = None

    def start(
        self, command: Command, *, user: str | None = None, input: str | None = None, env: Environment | None = None
    ) -> Job:
        """Start a command in the user's home: a list is an argv, a string a script for plain `bash -c`.

        XDG_RUNTIME_DIR is set if the user has one. `env` adds variables, and removes those whose value is None.
        """
        if self._link is None:
            raise HostError("the guest is not running")
        return self._link.start(command, user or "root", input or "", env or {})

    def run(
        self,
        command: Command,
        *,
        user: str | None = None,
        timeout: float | None = None,
        check: bool = True,
        input: str | None = None,
        env: Environment | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Start a command and wait for it. If the wait ends first, its process group is killed."""
        job = self.start(command, user=user, input=input, env=env)
        try:
            return job.wait(timeout, check=check)
        finally:
            with suppress(HostError):
                job.kill()

    def write(self, path: str | PurePath, text: str, *, user: str | None = None, mode: int | None = None) -> None:
        """Create or replace a file, and any folders above it that are missing."""
        file, folder = shlex.quote(str(path)), shlex.quote(str(PurePath(path).parent))
        chmod = "" if mode is None else f" && chmod {mode:o} {file}"
        self.run(f"mkdir -p {folder} && cat >{file}{chmod}", user=user, input=text)

    def add_user(self, name: str, groups: Sequence[str] = (), linger: bool = False) -> int:
        """Make sure of a user and its groups, and return its uid. With `linger` its manager runs on return."""
        user = shlex.quote(name)
        steps = [f"id {user} >/dev/null 2>&1 || useradd --create-home --shell /bin/bash {user}"]
        for group in map(shlex.quote, groups):
            steps += [f"groupadd --force {group}", f"usermod --append --groups {group} {user}"]
        if linger:
            steps += [f"loginctl enable-linger {user}", f'systemctl start "user@$(id -u {user}).service"']
        return int(self.run("\n".join(["set -e", *steps, f"id -u {user}"])).stdout)

    def wait_until(
        self, script: Command, timeout: float | None = None, *, user: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `script` again and again until it succeeds, and return that run."""
        timeout = self.timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        pause = 0.01
        while True:
            # The last try gets time to finish, so that the error shows a whole answer.
            result = self.run(script, user=user, check=False, timeout=max(deadline - time.monotonic(), 0) + 5)
            if result.returncode == 0:
                return result
            if time.monotonic() >= deadline:
                raise CommandTimedOut(script, timeout, result.stdout, result.stderr)
            time.sleep(pause)
            pause = min(pause * 1.5, 0.25)

    def install_units(self) -> None:
        """Install the checkout's system and user units, make the group `admit` and start admitd.socket."""
        self.run(project.INSTALL_UNITS)

    def __enter__(self) -> Self:
        self.enclosure = Enclosure()
        try:
            self._first_boot()
        except BaseException as error:
            self.__exit__()
            if isinstance(error, CommandFailed | CommandTimedOut):
                raise HostError(f"could not build or boot {self.suite}: {error}") from error
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._disconnect()
        finally:
            self.enclosure.close()

    @abstractmethod
    def _first_boot(self) -> None:
        """Gather what the guest needs in the enclosure, and call `_launch`."""

    @property
    def _socket(self) -> Path:
        """Where the guest's agent is to connect."""
        return self.enclosure.folder / "link" / "socket"

    def _launch(self, argv: Argv) -> subprocess.Popen[bytes]:
        """Start the program that runs the guest, and return it once the guest has finished booting."""
        console = self.enclosure.folder / "console"
        self._socket.parent.mkdir(mode=0o700, exist_ok=True)
        self._socket.unlink(missing_ok=True)
        deadline = time.monotonic() + self.timeout
        with socket.socket(socket.AF_UNIX) as listener, console.open("wb") as log:
            listener.bind(str(self._socket))
            listener.listen()
            listener.settimeout(0.1)
            process = self.enclosure.spawn(argv, log, log, env={})
            while self._link is None or not self._link.ready.wait(0.1):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise HostError(f"{self.suite} did not boot:\n{console.read_text(errors='replace')[-3000:]}")
                if self._link is None:
                    with suppress(TimeoutError):
                        self._link = Link(listener.accept()[0], self.timeout)
        self.wait_until("[[ $(systemctl is-system-running) =~ running|degraded ]]")
        return process

    def _disconnect(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None
