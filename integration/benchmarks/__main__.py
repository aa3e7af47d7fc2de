"""Run the benchmarks, on this machine for the process backend and in a test container for systemd. Needs root."""

import argparse
import os
import platform
import subprocess
import sys

from integration.hosts import Container
from integration.hosts.__main__ import relay
from integration.hosts.project import GUEST_CHECKOUT

HERE, GUEST = "here", "in the container"
# Where each runs. `launches` uses the system daemon, and the others a private one.
BENCHMARKS = {
    "launches": [GUEST],
    "cycle": [HERE],
    "verbs": [HERE, GUEST],
    "scale": [HERE, GUEST],
    "packing": [HERE],
    "traces": [HERE],
    "drawn": [HERE],
    "short": [HERE],
    "agents": [HERE],
    "builds": [HERE],
    "workspace": [HERE],
    "dask": [HERE],
    "soak": [HERE, GUEST],
}


def run(name: str, place: str, arguments: list[str]) -> int:
    module = ["-m", f"integration.benchmarks.{name}", *arguments]
    if place == HERE:
        return subprocess.run([sys.executable, *module], timeout=3600).returncode
    with Container("bookworm") as host:
        if name == "launches":
            host.install_units()
        return relay(host, ["env", "-C", GUEST_CHECKOUT, "ADMIT_TEST_BACKEND=systemd", host.python, *module], 3600)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m integration.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; all but soak by default")
    parser.add_argument("--backend", choices=["process", "systemd"], help="only this one")
    options, arguments = parser.parse_known_args()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Linux {platform.release()}", flush=True)
    failed = False
    for name in options.names or [name for name in BENCHMARKS if name != "soak"]:
        for place in BENCHMARKS[name]:
            if options.backend in (None, backend := "process" if place == HERE else "systemd"):
                print(f"\n## {name}, {backend} backend", flush=True)
                failed |= bool(run(name, place, arguments))
    return failed


if __name__ == "__main__":
    sys.exit(main())
