"""A folder and a cgroup of one's own, which vanish with every process in them when their owner ends."""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

from . import warden
from .errors import CommandFailed, CommandTimedOut, HostError

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "admitd-test"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BUILD_TIMEOUT = 900

Argv = Sequence[str | Path]


def require(*programs: str) -> None:
    """Raise HostError unless this process may run test hosts and has the programs for it."""
    if os.geteuid() != 0:
        raise HostError("test hosts need root; ./check runs them through sudo")
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        raise HostError(f"{', '.join(missing)} not found; run packaging/setup --dev")


def _own_cgroup() -> Path:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [fields[1] for fields in mounts if fields[2] == "cgroup2"]
    if not roots:
        raise HostError("test hosts need cgroup v2, which is not mounted")
    return Path(roots[0] + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


class Enclosure:
    """Each process started here has private mounts, and no terminal to take a Ctrl-C from."""

    def __init__(self) -> None:
        require("unshare")
        name = f"admitd-test-{secrets.token_hex(4)}"
        self.folder = CACHE / "run" / name
        self.cgroup = _own_cgroup() / name
        self._children: list[subprocess.Popen[bytes]] = []
        self._warden = subprocess.Popen(
            [sys.executable, "-IS", warden.__file__, self.cgroup, self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self.folder.mkdir(mode=0o700, parents=True)
            self.cgroup.mkdir()
        except OSError as error:
            self.close()
            raise HostError(f"cannot create {error.filename}: {error.strerror}") from error

    def spawn(
        self, argv: Argv, stdout: IO[bytes], stderr: IO[bytes], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a process, in this process's environment unless `env` is given."""
        enter = 'echo $$ >"$0/cgroup.procs" && exec unshare --mount -- "$@"'
        child = subprocess.Popen(
            ["sh", "-c", enter, self.cgroup, *argv],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**(os.environ if env is None else env), "PATH": PATH},
            umask=0o022,
            start_new_session=True,
        )
        self._children.append(child)
        return child

    def run(
        self, argv: Argv, *, env: Mapping[str, str] | None = None, timeout: float = BUILD_TIMEOUT, shown: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Run a process to its end; unless it succeeds, raise with its output and `shown` or its argv."""
        shown = shown or shlex.join(map(str, argv))
        logs = [self.folder / f"{len(self._children)}.{stream}" for stream in ("stdout", "stderr")]
        with logs[0].open("wb") as out, logs[1].open("wb") as err:
            child = self.spawn(argv, out, err, env)
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        stdout, stderr = (log.read_text(errors="replace") for log in logs)
        if status is None:
            raise CommandTimedOut(shown, timeout, stdout, stderr)
        if status != 0:
            raise CommandFailed(status, shown, stdout, stderr)
        return subprocess.CompletedProcess(shown, status, stdout, stderr)

    def close(self) -> None:
        if self._warden.returncode is None:
            self._warden.communicate(timeout=2 * warden.TIMEOUT + 10)
        for child in self._children:
            child.wait(10)
        if self._warden.returncode != 0:
            raise HostError(f"could not remove {self.cgroup} and {self.folder}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
