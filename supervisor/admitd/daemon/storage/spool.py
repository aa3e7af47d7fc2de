"""The files of detached jobs, in a folder that only the daemon can enter."""

import os
import re
import secrets
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress

import msgspec

from admitd.core.errors import LaunchFailed
from admitd.core.job.model import Job
from admitd.core.job.request import Request
from admitd.keeper import output
from admitd.launch.backend import KeeperFiles
from admitd.protocol.methods import Count, ExitCode, Inheritance, Signal

SPEC, OUTPUT = ".env", ".out"


class Receipt(msgspec.Struct):
    """What a keeper leaves in the output file: at first only the attempt, as the mark that it has started."""

    attempt: int
    exit_code: ExitCode | None = None
    signal: Signal | None = None
    max_rss: Count = 0
    exec_failed: bool = False
    interrupted: bool = False
    error: int = 0  # as in the keeper's Exit
    stopped: bool = False
    lost: Count = 0
    oom_kills: Count = 0
    ooms: Count | None = None  # how often it ran out of memory at its own limit
    uptime: float | None = None  # CLOCK_BOOTTIME at the exit
    cpu_time: float = 0
    io_read: Count = 0
    io_written: Count = 0


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Spool:
    def __init__(self, state: str) -> None:
        self.folder = f"{state}/jobs"
        os.makedirs(self.folder, 0o700, exist_ok=True)

    def write_spec(self, request: Request, inherit: Inheritance) -> str:
        """Blocks until it is on disk. Returns its name."""
        name = secrets.token_hex(8)
        try:
            with open(f"{self.folder}/{name}{SPEC}", "xb", opener=_private) as file:
                file.write(msgspec.json.encode({"command": request.command, "cwd": request.cwd, "inherit": inherit}))
                file.flush()
                os.fsync(file.fileno())
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            self.remove_spec(name)
            fix = "put it back, or restart the daemon" if isinstance(error, FileNotFoundError) else "free some space"
            raise LaunchFailed(f"cannot store the job in {self.folder}: {error.strerror}; {fix}") from None
        return name

    def remove_spec(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self.folder}/{name}{SPEC}")

    def remove_specs_except(self, needed: Container[str | None]) -> None:
        """Those that a crash left just before their job was recorded, or just after its end was."""
        with suppress(OSError):
            for file in os.listdir(self.folder):
                if (name := file.removesuffix(SPEC)) not in needed and re.fullmatch("[0-9a-f]{16}", name):
                    self.remove_spec(name)

    def remove_output(self, job: Job) -> None:
        with suppress(OSError):
            os.unlink(self.files(job).output)

    def files(self, job: Job) -> KeeperFiles:
        return KeeperFiles(f"{self.folder}/{job.spool}{SPEC}", f"{self.folder}/{job.id}{OUTPUT}")

    def prepare_output(self, job: Job, limit: int) -> tuple[int, int]:
        """Where the next attempt's output goes on, and the ring's size."""
        fd = _private(self.files(job).output, os.O_RDWR | os.O_CREAT)
        try:
            if not output.extent(fd)[1]:
                output.create(fd, limit)
            return output.extent(fd)
        finally:
            os.close(fd)

    @contextmanager
    def opened_output(self, job: Job) -> Iterator[int]:
        fd = os.open(self.files(job).output, os.O_RDONLY)
        try:
            yield fd
        finally:
            os.close(fd)

    def receipt(self, job: Job) -> Receipt | None:
        """None if this attempt's command was never started. Raises OSError if there is no telling."""
        with self.opened_output(job) as fd:
            text = output.receipt(fd)
        if not text:  # someone has emptied the file
            return Receipt(job.attempt.number)
        try:
            receipt = msgspec.json.decode(text, type=Receipt) if text.strip() else None
        except ValueError:
            return Receipt(job.attempt.number)
        return receipt if receipt and receipt.attempt == job.attempt.number else None
