"""The `admitd` program."""

import argparse
import asyncio
import os
import resource
import signal
import sys
from contextlib import suppress

from admitd import __version__
from admitd.core.errors import AdmitError
from admitd.core.text import printable
from admitd.daemon import config as configuration
from admitd.daemon import startup
from admitd.daemon.app import serve
from admitd.daemon.services import Site
from admitd.daemon.settings import policy_for
from admitd.host.memory import HostMemory
from admitd.protocol import addresses, statefolder


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="admitd",
        description="The admission daemon. `admit` starts it when it is needed, and so does its socket unit.",
    )
    parser.add_argument("--system", action="store_true", help="serve root and the group admit, with the system's paths")
    parser.add_argument("--config", metavar="FILE", help="read this config file")
    parser.add_argument("--state", metavar="FOLDER", help="keep the ledger here")
    parser.add_argument("--socket", metavar="PATH", help="listen here; the default is $ADMIT_SOCKET, if that is set")
    parser.add_argument("--exit-when-idle", action="store_true", help="exit after [daemon] idle_exit with nothing live")
    parser.add_argument("--check-config", action="store_true", help="check the config file, and exit")
    parser.add_argument("--version", action="version", version=f"admitd {__version__}")
    return parser


def _site(options: argparse.Namespace) -> Site:
    system = options.system
    state = options.state or (addresses.SYSTEM_STATE if system else None)
    state = os.path.abspath(state or statefolder.user_state(claim=not options.check_config))
    if chosen := options.socket or os.environ.get("ADMIT_SOCKET"):
        sockets = [os.path.abspath(chosen)]
    elif system:
        sockets = [addresses.SYSTEM_SOCKET]
    else:  # the runtime folder goes at logout, and cron never has it
        sockets = list(dict.fromkeys([addresses.user_socket(state), f"{state}/socket"]))
    config = options.config or (addresses.SYSTEM_CONFIG if system else addresses.user_config())
    return Site(system, os.path.abspath(config), state, sockets)


def _check(site: Site, options: argparse.Namespace) -> None:
    paths = [site.config]
    if not options.config and not options.system and os.path.exists(addresses.SYSTEM_CONFIG):
        paths.append(addresses.SYSTEM_CONFIG)
    for path in paths:
        policy_for(configuration.load(path), HostMemory().total)
        print(f"{path}: {'ok' if os.path.exists(path) else 'not there, so the defaults apply'}")


def _run(site: Site, options: argparse.Namespace) -> None:
    if site.system and os.geteuid() != 0:
        raise AdmitError("--system needs root; without it, admitd serves you alone")
    signal.signal(signal.SIGHUP, lambda *_: None)  # a reload that comes before the loop must not end the daemon
    os.umask(0o022)
    os.chdir("/")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if activated := startup.activated():
        site = site._replace(sockets=[activated[0].getsockname()])
    idle = options.exit_when_idle or bool(activated)
    try:
        startup.lock(site.state, site.sockets[0], system=site.system)
        asyncio.run(serve(site, configuration.load(site.config), activated, exit_when_idle=idle))
    except (AdmitError, OSError) as error:
        is_private = isinstance(error, startup.AlreadyRunning) and not site.system
        rival = "another one serves you outside its unit; `admit setup` has the unit take over"
        startup.turn_away(activated, rival if is_private else str(error))
        raise


def main() -> int:
    options = parser().parse_args()
    site = _site(options)
    try:
        if options.config and not os.path.exists(options.config):
            raise AdmitError(f"there is no config file {options.config}")
        (_check if options.check_config else _run)(site, options)
    except (AdmitError, OSError) as error:
        print(f"admitd: {printable(str(error))}", file=sys.stderr)
        if options.exit_when_idle and not isinstance(error, startup.AlreadyRunning):
            with suppress(OSError):  # for the client that started it; a link appears whole or not at all
                os.symlink(str(error)[:4000], f"{site.state}/{addresses.STARTUP_ERROR}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
