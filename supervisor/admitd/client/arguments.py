"""Turns the arguments of the Python API into commands and the parameters of calls."""

import os
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from admitd.client import request
from admitd.client.moments import parse_moment
from admitd.client.piped import Stream
from admitd.client.spawning import SHELL
from admitd.core.errors import InvalidRequest
from admitd.keeper.launch import Launch
from admitd.protocol.link import Json

Text = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Args = Text | Sequence[Text]
Ref = int | str  # an execution's id, or its name
Since = str | timedelta | datetime | float | None  # a span back from now, or a moment


class Options(TypedDict, total=False):
    """As the options of `admit run`. Sizes are text or bytes, and times are text, seconds or a timedelta."""

    memory: str | float | None
    cpus: float | None
    tasks: int | None
    io_read: str | float | None
    io_write: str | float | None
    io_weight: int | None
    disk: str | float | None
    inodes: int | None
    path: Text | None
    scratch: bool
    worktree: str | bool | None
    workspace: int | None
    take: str | Sequence[str] | Mapping[str, int]
    lock: str | Sequence[str]
    max_wait: str | float | timedelta | None
    timeout: str | float | timedelta | None
    deadline: str | float | timedelta | None
    priority: int
    tenant: str | None
    name: str | None
    key: str | None
    retry: int
    after: Ref | Sequence[Ref]
    needs: str | Sequence[str]
    uses: str | Sequence[str]
    keep_background: bool | None
    launcher: bool


def argv_of(args: Args, shell: bool = False) -> list[bytes]:
    argv = [os.fsencode(word) for word in ([args] if isinstance(args, str | bytes | os.PathLike) else args)]
    if not argv or any(b"\0" in word for word in argv):
        raise InvalidRequest("the command is empty, or holds a NUL character")
    return [SHELL, b"-c", *argv] if shell else argv


def command_of(argv: list[bytes], cwd: Text | None, env: Mapping[Any, Any] | None) -> Launch:
    environment = dict(os.environb) if env is None else {os.fsencode(k): os.fsencode(v) for k, v in env.items()}
    if env is not None and any(
        b"=" in name or not name or b"\0" in name + value for name, value in environment.items()
    ):
        raise InvalidRequest("env: a name is empty or holds `=`, or there is a NUL character")
    if cwd is None:
        return Launch(argv, environment)
    try:
        os.stat(os.path.join(os.fsencode(cwd), b"."))
    except OSError as error:  # as subprocess does, and before any wait
        raise OSError(error.errno, error.strerror, os.fspath(cwd)) from None
    return Launch(argv, environment, request.absolute(os.fsencode(cwd)))


def parameters_of(options: Mapping[str, Any]) -> Json:
    known = Options.__annotations__
    if unknown := options.keys() - known:
        raise InvalidRequest(f"{min(unknown)} is not an option of this call; a request has {', '.join(known)}")
    return request.parameters(options)


def about(command: Launch) -> Json:
    return request.about_command(command.argv, command.folder or request.current_folder(), command.environment)


def descriptor_of(number: int, stream: Stream) -> int | None:
    """None for PIPE, STDOUT and DEVNULL, which are negative."""
    fd = number if stream is None else stream if isinstance(stream, int) else stream.fileno()
    return fd if fd >= 0 else None


def wanted_by(options: Mapping[str, Any]) -> Json:
    found = parameters_of(options)
    if found.keys() & {"disk", "disk_percent", "inodes", "worktree"} and "path" not in found:
        found |= request.about_folder(request.current_folder())
    return found


def moment_of(since: Since) -> float | None:
    if isinstance(since, timedelta):
        return time.time() - since.total_seconds()
    if isinstance(since, datetime):
        return since.timestamp()
    try:
        return parse_moment(since) if isinstance(since, str) else since
    except ValueError as error:
        raise InvalidRequest(f"since: {error}") from None
