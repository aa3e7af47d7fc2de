"""What other processes have open. Only the text of links is read, because a stat could hang on a lost mount."""

import os
from contextlib import suppress


def _target(pid: int, fd: int | str) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{fd}")
    return None


def stdout_of(pid: int) -> str | None:
    return _target(pid, 1)


def reads_stdout_of(reader: int, writer: int) -> bool:
    """Whether the stdout of `writer` is a pipe that `reader` has open. False if that cannot be seen."""
    if (pipe := stdout_of(writer)) and pipe.startswith("pipe:"):
        with suppress(OSError):
            return any(_target(reader, fd) == pipe for fd in os.listdir(f"/proc/{reader}/fd"))
    return False
