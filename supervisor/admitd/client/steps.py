"""A step of a job: run once, and replayed from then on."""

from __future__ import annotations

import os
import stat
import subprocess
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from admitd import syscalls
from admitd.client.relay import relay
from admitd.client.request import about_folder, current_folder
from admitd.core.quantities import MAX_STEP_OUTPUT
from admitd.core.text import to_wire
from admitd.protocol.ops import Wait

if TYPE_CHECKING:
    from admitd.protocol.link import Link
    from admitd.protocol.ops import Op

_SET_BY_SHELLS = (b"_", b"SHLVL", b"PWD", b"OLDPWD")


class StepResult(NamedTuple):
    returncode: int
    replayed: bool
    output_lost: bool  # it succeeded before, and its output was too large to keep, or went on after its exit


def step(
    link: Link,
    name: str,
    argv: Sequence[bytes],
    needs: Sequence[str],
    write: Callable[[bytes], object],
    *,
    needs_output: bool,
    target: int | None = None,
) -> Op[StepResult]:
    """Its stdout goes to `write`. If that could not be kept whole, a caller that `needs_output` has it run again.

    What its leftover processes write goes to the descriptor `target`. Without one, the step waits for that output.
    """
    own = {"name": name, "command": [to_wire(word) for word in argv], **about_folder(current_folder())}
    own["inputs"] = _inputs()
    answer = yield from link.call("BeginStep", own | {"needs": list(needs)})
    lost = answer["done"] and answer["output"] is None
    if answer["done"] and not (lost and needs_output):
        write(a2b_base64(answer["output"] or ""))
        return StepResult(0, replayed=True, output_lost=lost)
    try:
        code, kept = yield from _run(argv, write, target)
    except OSError:
        yield from link.call("EndStep", own | {"succeeded": False})
        raise
    output = b2a_base64(kept, newline=False).decode() if code == 0 and kept is not None else None
    yield from link.call("EndStep", own | {"succeeded": code == 0, "output": output})
    return StepResult(code, replayed=False, output_lost=lost)


def _inputs() -> str:
    """Tells apart the uses of one name within an attempt. Input is not read, so each pipe counts as another."""
    facts: list[object] = [sorted(item for item in os.environb.items() if item[0] not in _SET_BY_SHELLS)]
    with suppress(OSError):
        found = os.fstat(0)
        facts += found.st_dev, found.st_ino
        if stat.S_ISREG(found.st_mode):
            facts += found.st_size, found.st_ctime_ns, os.lseek(0, 0, os.SEEK_CUR)
    return sha256(repr(facts).encode()).hexdigest()


def _run(argv: Sequence[bytes], write: Callable[[bytes], object], target: int | None) -> Op[tuple[int, bytes | None]]:
    """The exit code, and the output if all of it could be kept."""
    kept, is_whole = bytearray(), True
    with subprocess.Popen(argv, stdout=subprocess.PIPE, close_fds=False) as process:
        assert process.stdout
        pipe, pidfd = process.stdout.fileno(), syscalls.pidfd_open(process.pid)
        try:
            last_reads = 16  # what a pipe can hold
            sources = [pipe] if target is None else [pipe, pidfd]
            while last_reads and pipe in (ready := (yield Wait(sources))):
                if not (data := os.read(pipe, 1 << 16)):
                    break
                write(data)
                kept += data[: MAX_STEP_OUTPUT + 1 - len(kept)]
                last_reads -= pidfd in ready
            else:
                assert target is not None
                relay(os.dup(pipe), target)
                is_whole = False
            while not (yield Wait([pidfd])):
                pass
        except BaseException:
            process.kill()
            raise
        finally:
            os.close(pidfd)
    return process.returncode, bytes(kept) if is_whole and len(kept) <= MAX_STEP_OUTPUT else None
