"""Runs git. It stays in the worker's process group, so the timeout of the call and the daemon's death both end it."""

import os
import subprocess
from collections.abc import Iterator

from admitd import syscalls

from .results import MAX_TEXT, Failed, Problem, text

_SETTINGS = (
    # No hooks, and nothing that goes on in the background.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    # No shortcut that could hide a change.
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
    # A worktree gets a reflog, to which git then appends whatever the repository's setting.
    "core.logAllRefUpdates=true",
    # A ref that saves commits is on disk before that reflog is deleted.
    "core.fsync=reference",
)
_ENVIRONMENT = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}


class Git:
    def __init__(self, *options: bytes) -> None:
        self._command: list[str | bytes] = ["git", *(word for item in _SETTINGS for word in ("-c", item)), *options]

    def run(self, *arguments: str | bytes) -> bytes:
        """Gives the output without its last newline."""
        return b"\n".join(self.records(*arguments, end=b"\n"))

    def records(self, *arguments: str | bytes, end: bytes = b"\0") -> Iterator[bytes]:
        """Streams the output. A failure is raised after the last record; closing early kills git."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ENVIRONMENT
        # Not a pipe, which would fill while the output is read, and not a file, since the disk may be full.
        with open(syscalls.memfd_create("git-errors"), "rb") as errors:
            try:
                process = subprocess.Popen(
                    [*self._command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    close_fds=False,  # git inherits the lifeline, which then works even if the worker dies first
                    cwd="/",
                    env=environment,
                )
            except OSError as error:
                raise Failed(Problem.GIT, f"cannot run git ({error.strerror}); install it to use worktrees") from None
            with process:
                assert process.stdout
                rest = b""
                try:
                    while chunk := os.read(process.stdout.fileno(), 65536):
                        *complete, rest = (rest + chunk).split(end)
                        yield from complete
                except GeneratorExit:
                    process.kill()
                    raise
            if process.returncode:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - MAX_TEXT // 2))
                said = text(errors.read()) or f"exit status {process.returncode}"
                raise Failed(Problem.GIT, f"git {text(arguments[0])}: {said}")
            if rest:
                yield rest
