"""The one description of how a command starts, whichever process starts it."""

from __future__ import annotations

import errno
import os

from admitd.core.text import from_wire
from admitd.keeper import process
from admitd.protocol.variables import OF_A_CHECKOUT, job_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

GATE = 9  # where a shell that holds itself back finds the gate


class Launch:
    """What is left out is inherited from the keeper."""

    def __init__(
        self,
        argv: Sequence[bytes],
        environment: Mapping[bytes, bytes],
        folder: bytes | None = None,
        streams: Sequence[int] = (),  # the descriptors that become stdin, stdout and stderr
        limits: dict[str, Any] | None = None,  # as `inheritance.capture` gives them
        holds_itself: bool = False,  # the command is a shell that waits for a line on GATE
        enters_at_once: bool = False,  # `folder` is the caller's own, which may be renamed while the command is held
    ) -> None:
        self.argv, self.environment, self.folder = argv, environment, folder
        self.enters_at_once = enters_at_once
        self.streams, self.limits, self.holds_itself = streams, limits, holds_itself

    def replace(self, **fields: Any) -> Launch:
        return Launch(**vars(self) | fields)

    def placed(self, scratch: str | None, worktree: str | None, items: dict[str, str]) -> Launch:
        """In a job's workspaces, and with the variables that name its items."""
        added = {name.encode(): from_wire(value) for name, value in job_variables(scratch, worktree, items).items()}
        if not added:
            return self
        folder, removed = (from_wire(worktree), OF_A_CHECKOUT) if worktree else (self.folder, ())
        kept = {name: value for name, value in self.environment.items() if name not in removed}
        return self.replace(environment=kept | added, folder=folder)

    def take_on(self) -> None:
        """Give this process the streams and limits, and the folder if that is not to be looked up later."""
        if self.enters_at_once and self.folder:
            try:
                os.chdir(self.folder)
                self.folder = None
            except OSError:
                pass  # `execute` reports it
        for target, fd in enumerate(self.streams):
            os.dup2(fd, target)
        if self.limits:
            from admitd.keeper import inheritance  # `admit run` has no need of it

            inheritance.apply(self.limits)

    def execute(self, mask: Iterable[int]) -> int:
        """Become the command. If that fails, returns the errno of the exec, or minus that of the chdir."""
        try:
            if self.folder:
                os.chdir(self.folder)
        except OSError as problem:
            return -(problem.errno or 0)
        process.restore_signals(mask)
        return _exec(self.argv, self.environment)

    def spawn(self, gate: int) -> int:
        """Start a command that holds itself, at a third of the cost of forking this interpreter."""
        self.take_on()
        os.chdir(self.folder or b".")
        argv, actions = list(self.argv), [(os.POSIX_SPAWN_DUP2, gate, GATE)]
        return os.posix_spawn(
            argv[0], argv, self.environment, file_actions=actions, setsigmask=(), setsigdef=process.PYTHON_IGNORES
        )


def candidates(program: bytes, environment: Mapping[bytes, bytes]) -> list[bytes]:
    """The files that execvp would try."""
    if b"/" in program or not program:
        return [program]
    folders = environment.get(b"PATH", b"/usr/local/bin:/usr/bin:/bin").split(b":")
    return [(folder or b".") + b"/" + program for folder in folders]


def _exec(argv: Sequence[bytes], environment: Mapping[bytes, bytes]) -> int:
    """As a shell, which runs a file without `#!` itself and searches only for files. Returns the errno."""
    failure, searching = errno.ENOENT, b"/" not in argv[0]
    for path in candidates(argv[0], environment) if argv[0] else ():
        try:
            os.execve(path, list(argv), environment)
        except OSError as error:
            if error.errno == errno.ENOEXEC and _is_text(path):
                os.execve("/bin/sh", [b"sh", path, *argv[1:]], environment)
            if error.errno != errno.ENOENT and (not searching or os.path.isfile(path)):
                failure = error.errno or failure
                if failure != errno.EACCES:
                    break
    return failure


def _is_text(path: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return b"\0" not in file.read(128).partition(b"\n")[0]
    except OSError:
        return False
