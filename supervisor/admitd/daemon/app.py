"""Runs the daemon, from opening the ledger to its exit."""

import asyncio
import gc
import os
import signal
import socket
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial

from admitd.core.errors import AdmitError
from admitd.daemon import config as configuration
from admitd.daemon import startup
from admitd.daemon.config import Config, ConfigError
from admitd.daemon.engine import Engine
from admitd.daemon.notify import Notifier
from admitd.daemon.rpc.dispatch import dispatch
from admitd.daemon.rpc.server import Server
from admitd.daemon.services import Daemon, Site
from admitd.daemon.storage.journal import log, open_journal
from admitd.launch import detect
from admitd.launch.backend import Backend
from admitd.launch.manager import ManagerError
from admitd.launch.process import ProcessBackend
from admitd.launch.systemd import SystemdBackend
from admitd.ledger.store import Ledger
from admitd.protocol.types import Problem

LAST_REPLIES = 2.0  # how long an exit waits for calls that are about to be answered
FIRST_CALL = 2.0  # however soon it is to exit when idle, the client that started it must get to connect


async def serve(site: Site, config: Config, activated: list[socket.socket], *, exit_when_idle: bool) -> None:
    async with AsyncExitStack() as stack:
        write_entries = open_journal(site.state)
        ledger = Ledger(f"{site.state}/ledger.db")
        stack.callback(ledger.close)
        backend, problems = await _open_backend(config, ledger.setting("tag") or "")
        stack.callback(backend.close)
        engine = Engine(config, ledger, backend, write_entries)
        daemon, notifier = Daemon(engine, site, problems), Notifier(engine)
        stack.push_async_callback(_wind_down, daemon)
        daemon.adopt()
        own = [] if activated else site.sockets
        listening = stack.enter_context(ExitStack())
        listeners = activated or [listening.enter_context(startup.listen(path, system=site.system)) for path in own]
        server = Server(listeners, partial(dispatch, daemon), lambda: engine.config.limits, shared=site.system)
        for number in (signal.SIGTERM, signal.SIGINT):
            engine.loop.add_signal_handler(number, daemon.exit.set)
        engine.loop.add_signal_handler(signal.SIGHUP, _reload, daemon, problems)
        gc.freeze()  # a full collection over the modules and a long queue would stall a call for many milliseconds
        server.on_accept = backend.expect_a_start
        server.start()
        notifier.ready()
        engine.spawn(daemon.cleanup.rotate())
        if exit_when_idle:
            engine.spawn(_exit_when_idle(daemon, server))
        await daemon.exit.wait()
        server.stop()
        notifier.stopping()
        for path in own:
            with suppress(OSError):
                os.unlink(path)
        listening.close()  # callers not yet accepted ask the next daemon; under activation they stay queued for it
        await _last_replies(daemon, server)


async def _open_backend(config: Config, tag: str) -> tuple[Backend, list[Problem]]:
    wanted, address = config.launch.backend, detect.manager_address()
    if wanted == "process" or (wanted == "auto" and address is None):
        return ProcessBackend(), []
    if address is None:
        problem = Problem("no systemd manager is reachable", 'set [launch] backend = "auto", or log in through systemd')
    elif not detect.has_pystemd():
        problem = Problem(detect.NO_PYSTEMD, detect.INSTALL_PYSTEMD)
    else:
        try:
            return await SystemdBackend.open(address, tag), []
        except ManagerError as error:
            problem = Problem(
                f"systemd is running, but its bus cannot be used ({error}), so jobs get no units and no kernel limits",
                "sudo apt-get install dbus dbus-user-session && admit shutdown",
            )
    if wanted == "systemd":
        raise ConfigError(f'[launch] backend is "systemd", but {problem.message}. Fix: {problem.fix}')
    log.warning("%s. Fix: %s", problem.message, problem.fix)
    return ProcessBackend(), [problem]


def _reload(daemon: Daemon, host_problems: list[Problem]) -> None:
    engine = daemon.engine
    daemon.problems = list(host_problems)
    try:
        config = configuration.load(daemon.site.config)
        if config.launch.backend != engine.config.launch.backend:
            raise ConfigError("[launch] backend changes only when the daemon is started again")
        engine.reconfigure(config)
    except AdmitError as error:
        problem = Problem(f"the config was not reloaded, so the old one stays: {error}", "admitd --check-config")
        daemon.problems.append(problem)
        log.error("%s", problem.message)
    else:
        log.info("reloaded %s", daemon.site.config)


async def _exit_when_idle(daemon: Daemon, server: Server) -> None:
    """An open connection counts as live, so no call is ever cut off."""
    engine = daemon.engine
    seen, since, born = -1, 0.0, server.last_close
    while True:
        now, limit = engine.loop.time(), engine.config.daemon.idle_exit
        server.accept_pending()
        is_awaited = server.last_close == born and now < born + FIRST_CALL
        if engine.core.jobs or engine.tidying or server.connections or seen != engine.happenings.total():
            seen, since = engine.happenings.total(), now
        elif limit and not is_awaited and now - max(since, server.last_close) >= limit:
            server.stop()  # a job that was accepted from here on would have no daemon to start it
            daemon.exit.set()
        await asyncio.sleep(min(max(limit / 10, 0.05), 30) if limit else 30)


async def _last_replies(daemon: Daemon, server: Server) -> None:
    """Calls that wait are cut off, and their clients ask the next daemon."""
    loop = daemon.engine.loop
    end = loop.time() + LAST_REPLIES
    await asyncio.sleep(0.01)
    while loop.time() < end and (daemon.engine.tidying or any(each.is_answering for each in server.connections)):
        await asyncio.sleep(0.005)
    for connection in server.connections:
        connection.cut_off()


async def _wind_down(daemon: Daemon) -> None:
    engine = daemon.engine
    engine.halt()
    daemon.watch.resume_all()
    await engine.cancel_tasks()
    await daemon.workspaces.workers.close()
    engine.publisher.flush()
    with suppress(AdmitError):
        await engine.ledger.writer.flush()
