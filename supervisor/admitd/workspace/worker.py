"""The worker process: takes on a caller's rights, then carries out operations from its standard input, a socket.

It drops its rights itself, after its imports. So the daemon can start it with vfork, and the caller need not be able to
read the installation.
"""

import errno
import functools
import operator
import os
import pwd
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec

from . import measure, operations, paths, remove, revision, unsaved, worktree
from .results import Failed, Failure, Problem, Result, text
from .wire import HEADER, Credentials, Setup, frame

_HANDLERS: dict[type, Callable[[Any], Result]] = {
    operations.Identify: paths.identify,
    operations.ProveGone: paths.prove_gone,
    operations.ListFolder: paths.list_folder,
    operations.CreateFolder: paths.create_folder,
    operations.Measure: measure.measure,
    operations.MeasurePromptly: measure.measure,
    operations.RemoveTree: remove.remove_tree,
    operations.ResolveCommit: revision.resolve_commit,
    operations.EstimateWorktree: revision.estimate_worktree,
    operations.CreateWorktree: worktree.create_worktree,
    operations.InspectWorktree: unsaved.inspect_worktree,
    operations.SaveCommits: worktree.save_commits_only,
    operations.RemoveWorktree: worktree.remove_worktree,
}
_DECODER: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(functools.reduce(operator.or_, _HANDLERS))
_PROBLEMS: dict[int | None, Problem] = {
    errno.ENOENT: Problem.MISSING,
    errno.EACCES: Problem.DENIED,
    errno.EPERM: Problem.DENIED,
    errno.EROFS: Problem.DENIED,
    errno.ENOSPC: Problem.NO_SPACE,
    errno.EDQUOT: Problem.NO_SPACE,
    errno.EEXIST: Problem.CONFLICT,
    errno.ENOTDIR: Problem.CONFLICT,
    errno.ENAMETOOLONG: Problem.INVALID,
}
_BACKGROUND_NICE = 5  # much lower, and a busy host would put off for minutes the removals that its queue waits for


def main() -> None:
    os.umask(0o022)
    with open(0, "rb", closefd=False) as requests, open(0, "wb", closefd=False) as replies:
        if not (message := _receive(requests)):
            return
        setup = msgspec.msgpack.decode(message, type=Setup)
        _shed_advantages()
        if setup.background:
            _lower_priority()
        if setup.credentials:
            _become(setup.credentials)
        while message := _receive(requests):
            replies.write(frame(_perform(message)))
            replies.flush()


def _receive(stream: BinaryIO) -> bytes:
    header = stream.read(HEADER.size)
    return stream.read(HEADER.unpack(header)[0]) if len(header) == HEADER.size else b""


def _perform(message: bytes) -> Result:
    try:
        operation = _DECODER.decode(message)
        return _HANDLERS[type(operation)](operation)
    except Failed as error:
        return error.failure
    except OSError as error:
        return Failure(_PROBLEMS.get(error.errno, Problem.SYSTEM), text(error))
    except ValueError as error:
        return Failure(Problem.INVALID, text(error))


def _shed_advantages() -> None:
    """The daemon may be favoured by the scheduler and shielded from the OOM killer. A caller's work must not be."""
    os.nice(max(0, -os.nice(0)))
    with suppress(OSError), open("/proc/self/oom_score_adj", "r+") as file:
        if int(file.read()) < 0:
            file.seek(0)
            file.write("0")


def _lower_priority() -> None:
    import psutil  # too slow an import for the workers that a caller waits for

    os.nice(max(0, _BACKGROUND_NICE - os.nice(0)))
    # Not the idle class: on a busy disk it would never run, and that is when space has to be freed.
    with suppress(psutil.Error, OSError):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)
    # Where sessions are scheduled as groups, a nice value counts only within its own session.
    with suppress(OSError), open("/proc/self/autogroup", "w") as file:
        file.write(str(_BACKGROUND_NICE))


def _become(caller: Credentials) -> None:
    if caller.uid != os.geteuid():
        os.environ.clear()
        os.environ["PATH"] = "/usr/local/bin:/usr/bin:/bin"
        with suppress(KeyError):
            os.environ["HOME"] = pwd.getpwuid(caller.uid).pw_dir
    if set(caller.groups) != set(os.getgroups()):  # a user namespace may forbid even a call that changes nothing
        os.setgroups(caller.groups)
    os.setresgid(caller.gid, caller.gid, caller.gid)
    os.setresuid(caller.uid, caller.uid, caller.uid)


if __name__ == "__main__":
    main()
