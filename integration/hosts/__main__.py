"""Boot a test host and run one command on it as root, or build all that the hosts need ahead of time."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from . import SUITES, CommandFailed, CommandTimedOut, Container, Host, HostError, VirtualMachine, project, vm


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m integration.hosts", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("prepare", help="fill the cache")
    container = verbs.add_parser("container", help="run a command under systemd-nspawn")
    container.add_argument("--suite", choices=SUITES, default=SUITES[0])
    container.add_argument("--bare", action="store_true", help="without admitd on PATH")
    container.add_argument("--share", type=Path, action="append", default=[], metavar="FOLDER")
    machine = verbs.add_parser("vm", help="run a command under QEMU")
    machine.add_argument("--suite", choices=[vm.SUITE], default=vm.SUITE)
    for verb in (container, machine):
        verb.add_argument("--units", action="store_true", help="install the units and start admitd.socket first")
        verb.add_argument("--timeout", type=float, default=900, metavar="SECONDS")
        verb.add_argument("command", nargs="+", help="after --; a single word is a bash script")
    return parser.parse_args()


def prepare() -> None:
    builds: list[Callable[[], Path]] = [vm.image, *(partial(project.venv, suite) for suite in SUITES)]
    with ThreadPool(len(builds)) as pool:  # unlike an executor's, its threads do not hold up a Ctrl-C
        pool.map(lambda build: build(), builds)


def relay(host: Host, command: list[str], timeout: float) -> int:
    """Run a command, pass on its output as it comes, and return its status as a shell would."""
    job = host.start(command[0] if len(command) == 1 else command)
    deadline = time.monotonic() + timeout
    shown = {sys.stdout: 0, sys.stderr: 0}
    while time.monotonic() < deadline:
        status = None
        with suppress(CommandTimedOut):
            status = job.wait(0.1).returncode
        for stream, text in ((sys.stdout, job.stdout), (sys.stderr, job.stderr)):
            data = text.encode(errors="surrogateescape")
            shown[stream] += stream.buffer.write(data[shown[stream] :])
            stream.flush()
        if status is not None:
            return status if status >= 0 else 128 - status
    raise HostError(f"the command was still running after {timeout:g} s")


def main() -> int:
    args = parse()
    if args.verb == "prepare":
        prepare()
        return 0
    with VirtualMachine() if args.verb == "vm" else Container(args.suite, bare=args.bare, shares=args.share) as host:
        if args.units:
            host.install_units()
        return relay(host, args.command, args.timeout)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (HostError, CommandFailed, CommandTimedOut) as error:
        print(f"integration.hosts: {error}", file=sys.stderr)
        sys.exit(125)
    except KeyboardInterrupt:
        sys.exit(130)
