"""How long Admit takes while a large workspace is measured, and then removed.

python -m integration.benchmarks.workspace [FILES]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable

from tests.harness import MIB, Site, Wire

FILES = 200_000
PER_FOLDER = 500
PATIENCE = 600


def _populate(top: str, files: int) -> None:
    for number in range(files):
        folder = f"{top}/{number // PER_FOLDER}"
        if number % PER_FOLDER == 0:
            os.mkdir(folder)
        os.close(os.open(f"{folder}/{number}", os.O_CREAT | os.O_WRONLY, 0o600))


def _admit_until(wire: Wire, done: Callable[[], bool], name: str) -> dict[str, float]:
    times, start = [], time.monotonic()
    while not times or not done():
        if time.monotonic() - start > PATIENCE:
            raise TimeoutError(f"still {name} after {PATIENCE} s")
        began = time.perf_counter()
        reply = wire.call("Admit", memory=MIB)
        times.append(1000 * (time.perf_counter() - began))
        wire.call("Clear", id=reply["parameters"]["execution"]["id"])
    times.sort()
    return {
        f"{name}_seconds": time.monotonic() - start,
        f"{name}_calls": len(times),
        f"{name}_p50_ms": times[len(times) // 2],
        f"{name}_p99_ms": times[len(times) * 99 // 100],
    }


def measure(site: Site, files: int = FILES) -> dict[str, float]:
    """The files are moved into a running job's scratch folder at once, so the scan that counts them is a whole one."""
    wire, staged = site.wire(), site.folder / "staged"
    staged.mkdir()
    _populate(str(staged), files)
    os.sync()
    id = site.submit("-m", "16M", "--scratch", "--inodes", 2 * files, "--", "sleep", 2 * PATIENCE)
    scratch = site.reaches(id, "ALLOCATED")["scratch"]
    quiet_until = time.monotonic() + 2
    figures = _admit_until(wire, lambda: time.monotonic() > quiet_until, "quiet")

    def counted() -> bool:
        return bool(wire.call("Show", id=id)["parameters"]["execution"]["inodes_credit"] >= 0.99 * files)

    staged.rename(f"{scratch}/tree")
    figures |= _admit_until(wire, counted, "measuring")
    site.wire().send("Stop", {"id": id})
    figures |= _admit_until(wire, lambda: not os.path.exists(scratch), "removing")
    return {"files": files, **figures}


def main(files: int = FILES) -> None:
    with tempfile.TemporaryDirectory(prefix="admit-benchmark-", dir="/var/tmp") as folder:
        site = Site(folder)
        try:
            figures = measure(site.start(), files)
        finally:
            site.close()
    print(f"Admit beside a workspace of {files:,} files")
    for name in "quiet", "measuring", "removing":
        p99, p50, calls, seconds = (figures[f"{name}_{each}"] for each in ("p99_ms", "p50_ms", "calls", "seconds"))
        print(f"{name:>10}: 99th percentile {p99:.2f} ms, median {p50:.2f} ms ({calls} calls in {seconds:.1f} s)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
