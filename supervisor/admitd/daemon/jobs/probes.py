"""Runs a breaker scope's probe, with its owner's rights."""

import asyncio
import os
import pwd
import signal
import subprocess
from contextlib import suppress

from admitd import syscalls
from admitd.core.breaker.scopes import Scope
from admitd.core.effects import Probe
from admitd.core.events.durable import Probed
from admitd.core.text import printable, shorten
from admitd.daemon.engine import Engine
from admitd.host.children import as_user, reap

TIMEOUT = 10.0
MAX_OUTPUT = 1 << 16


class Probes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        engine.on(Probe, self._start)

    def _start(self, effect: Probe) -> None:
        self._engine.spawn(self._probe(effect.scope))

    async def _probe(self, scope: Scope) -> None:
        engine = self._engine
        command = engine.config.breaker.probes.get(scope.name)
        try:
            failure = (
                await _run(["/bin/sh", "-c", command] if isinstance(command, str) else command, scope)
                if command
                else None
            )
        except (OSError, ValueError) as error:
            failure = f"could not be started: {error}"
        engine.send(Probed(scope.key, failure))


async def _run(argv: list[str], scope: Scope) -> str | None:
    """Why it failed, if it did."""
    loop, owner = asyncio.get_running_loop(), scope.owner
    environment = {"PATH": os.environ.get("PATH", os.defpath)}
    with suppress(KeyError):
        environment["HOME"] = pwd.getpwuid(owner.uid if owner else os.geteuid()).pw_dir
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=environment,
        start_new_session=True,
        **(as_user(owner.uid, owner.gid, owner.groups) if owner else {}),
    )
    assert process.stdout
    pipe, output, pidfd = process.stdout.fileno(), bytearray(), syscalls.pidfd_open(process.pid)
    over = asyncio.Event()

    def collect() -> None:
        output.extend(data := os.read(pipe, MAX_OUTPUT))
        if not data:
            loop.remove_reader(pipe)
        if len(output) > MAX_OUTPUT:
            over.set()

    loop.add_reader(pipe, collect)
    loop.add_reader(pidfd, over.set)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(over.wait(), TIMEOUT)
    finally:
        loop.remove_reader(pipe)
        loop.remove_reader(pidfd)
        os.close(pidfd)
        process.stdout.close()
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # it has not been reaped, so the group is still its own
        ended = reap(process)
    if not over.is_set():
        return f"did not finish in {TIMEOUT:.0f}s"
    if len(output) > MAX_OUTPUT:
        return "wrote more than 64K"
    last_line = shorten(printable(output.decode(errors="replace").strip().rpartition("\n")[2]), 200)
    return f"exited with {code}{f': {last_line}' if last_line else ''}" if (code := await ended) else None
