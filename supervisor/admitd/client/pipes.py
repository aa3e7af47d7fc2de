"""The pipes that join a command to others, as the `reads` and `writes` of its request."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.protocol.link import Json

_MOST = 32  # as the request allows
_own_input: dict[str, list[str]] = {}  # what feeds this process's stdin, so that a program searches for it only once


def about_streams(stdin: int | None, *outputs: int | None) -> Json:
    """None stands for a stream that no other job can share."""
    found: Json = {}
    if stdin is not None and (pipe := _pipe(stdin)):
        if stdin == 0 and pipe not in _own_input:
            _own_input[pipe] = _upstream(pipe, stdin)
        found["reads"] = _own_input[pipe] if stdin == 0 else _upstream(pipe, stdin)
    if writes := {pipe for fd in outputs if fd is not None and (pipe := _pipe(fd))}:
        found["writes"] = sorted(writes)
    return found


def _pipe(file: int | str) -> str | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return f"{status.st_dev}:{status.st_ino}" if stat.S_ISFIFO(status.st_mode) else None


def _target(link: str) -> str | None:
    try:
        return os.readlink(link)
    except OSError:
        return None


def _upstream(pipe: str, fd: int) -> list[str]:
    """That pipe, the stdin of each process that prints to it, and so on: in `A | grep x | B`, B also reads A's pipe.

    The search compares the text of links, because a stat of every process's stdout could hang on a lost mount.
    """
    writers: dict[str | None, list[str]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if target := _target(f"/proc/{pid}/fd/1"):
            writers.setdefault(target, []).append(pid)
    found, links = {pipe: None}, [f"/proc/self/fd/{fd}"]
    for link in links:
        for pid in writers.pop(_target(link), ()):
            if earlier := _pipe(f"/proc/{pid}/fd/0"):
                found[earlier] = None
                links.append(f"/proc/{pid}/fd/0")
    return list(found)[:_MOST]
