"""Folders that are slow to make, kept between runs and named after what goes into them."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .enclosure import CACHE, Enclosure
from .errors import HostError

LOCK_TIMEOUT = 1200
KEEP_UNUSED = 30 * 24 * 3600


def cached(name: str, inputs: object, make: Callable[[Enclosure, Path], None]) -> Path:
    """Return the folder for `inputs`. If there is none, `make` creates it at the path it is given."""
    entry = CACHE / f"{name}.{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    if not entry.exists():
        with _locked(name):
            if not entry.exists():
                with Enclosure() as enclosure:
                    make(enclosure, enclosure.folder / "result")
                    _retire_unused(name, enclosure.folder)
                    (enclosure.folder / "result").rename(entry)
    os.utime(entry)
    return entry


def _retire_unused(name: str, trash: Path) -> None:
    for entry in CACHE.glob(f"{name}.*"):
        if entry.stat().st_mtime < time.time() - KEEP_UNUSED:
            shutil.move(entry, trash)


@contextmanager
def _locked(name: str) -> Iterator[None]:
    locks = CACHE / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + LOCK_TIMEOUT
    with (locks / name).open("w") as lock:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.1)
        else:
            raise HostError(f"another run has been building {name} for over {LOCK_TIMEOUT} s")
        yield
