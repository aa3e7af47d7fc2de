"""A step of a job: run once, and replayed from then on."""

from __future__ import annotations

import fcntl
import os
import stat
import subprocess
from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from admitd import syscalls
from admitd.client.request import about_folder, current_folder
from admitd.core.errors import LaunchFailed
from admitd.core.quantities import MAX_STEP_OUTPUT
from admitd.core.text import to_wire
from admitd.protocol.ops import Wait

if TYPE_CHECKING:
    import io

    from admitd.protocol.link import Link
    from admitd.protocol.ops import Op

_SET_BY_SHELLS = (b"_", b"SHLVL", b"PWD", b"OLDPWD")


class StepResult(NamedTuple):
    returncode: int
    replayed: bytes | None  # what it wrote before, if it was not run again
    output_lost: bool  # it succeeded before, and its output was too large to keep, or went on after its exit


class Ran(NamedTuple):
    returncode: int
    output: bytes | None  # None if it is not whole
    interrupted: bool = False  # it was asked to end, so that even status 0 does not say that its work is done


def step(
    link: Link, name: str, argv: Sequence[bytes], needs: Sequence[str], run: Op[Ran], *, target: int | None = None
) -> Op[StepResult]:
    """`run` runs the command. If its output could not be kept whole, it is run again, unless `target` is only a log.

    `target` is the descriptor to which its output goes.
    """
    own = {"name": name, "command": [to_wire(word) for word in argv], **about_folder(current_folder())}
    own["inputs"] = _inputs()
    answer = yield from link.call("BeginStep", own | {"needs": list(needs)})
    lost = answer["done"] and answer["output"] is None
    is_log = lost and target is not None and (answer.get("logged") or _is_log(target))
    if answer["done"] and (is_log or not lost):
        return StepResult(0, a2b_base64(answer["output"] or ""), output_lost=lost)
    try:
        code, output, interrupted = yield from run
    except (OSError, LaunchFailed):
        yield from link.call("EndStep", own | {"succeeded": False})
        raise
    if interrupted:
        link.hurry()
    succeeded, kept = code == 0 and not interrupted, None
    if succeeded and output is not None and len(output) <= MAX_STEP_OUTPUT:
        kept = b2a_base64(output, newline=False).decode()
    yield from link.call("EndStep", own | {"succeeded": succeeded, "output": kept})
    return StepResult(code, None, output_lost=lost)


def _is_log(fd: int) -> bool:
    """Whether nothing can miss what is left out here: no program reads it, or the earlier output is still there."""
    found = os.fstat(fd)
    if os.isatty(fd) or os.path.samestat(found, os.stat(os.devnull)):
        return True
    appends = stat.S_ISREG(found.st_mode) and found.st_size > 0 and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND
    return bool(appends) and os.path.samestat(found, os.fstat(2))


def _inputs() -> str:
    """Tells apart the uses of one name within an attempt. Input is not read, so each pipe counts as another."""
    facts: list[object] = [sorted(item for item in os.environb.items() if item[0] not in _SET_BY_SHELLS)]
    with suppress(OSError):
        found = os.fstat(0)
        facts += found.st_dev, found.st_ino
        if stat.S_ISREG(found.st_mode):
            facts += found.st_size, found.st_ctime_ns, os.lseek(0, 0, os.SEEK_CUR)
    return sha256(repr(facts).encode()).hexdigest()


def capture(argv: Sequence[bytes], output: io.BytesIO) -> Op[Ran]:
    """As subprocess.run, it reads to the end of the output, and an exception kills the command."""
    with subprocess.Popen(argv, stdout=subprocess.PIPE, close_fds=False) as process:
        assert process.stdout
        pipe, pidfd = process.stdout.fileno(), syscalls.pidfd_open(process.pid)
        try:
            while not (yield Wait([pipe])) or output.write(os.read(pipe, 1 << 16)):
                pass
            while not (yield Wait([pidfd])):
                pass
        except BaseException:
            process.kill()
            raise
        finally:
            os.close(pidfd)
    return Ran(process.returncode, output.getvalue())
