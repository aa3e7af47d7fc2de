"""Which processes are drivers: programs whose children are independent of each other."""

import os
from functools import lru_cache

from admitd.host.files import try_read
from admitd.host.processes import Stat

DRIVERS = (
    "make",
    "gmake",
    "bmake",
    "remake",
    "ninja",
    "ninja-build",
    "samu",
    "cargo",
    "go",
    "xargs",
    "parallel",
    "scons",
)
_INTERPRETERS = ("perl", "python", "node", "ruby")
_NAME_LENGTH = 15  # the kernel cuts a process's name to this


@lru_cache(maxsize=1)
def names(added: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name[:_NAME_LENGTH] for name in (*DRIVERS, *added))


def is_driver(process: Stat, names: frozenset[str]) -> bool:
    """A child has its parent's name until it calls exec."""
    if process.forked:
        return False
    return process.name in names or (
        process.name.startswith(_INTERPRETERS) and _script(*process[:2], process.start_ticks) in names
    )


@lru_cache(maxsize=4096)
def _script(pid: int, name: str, start_ticks: int) -> str:
    """A script that begins with `#!/usr/bin/env perl` runs under the name of perl. All arguments key the cache."""
    words = (try_read(f"/proc/{pid}/cmdline") or b"").split(b"\0")[1:2]
    return os.path.basename(b"".join(words)).decode(errors="replace")[:_NAME_LENGTH]
