"""admit setup"""

import fcntl
import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from admitd import syscalls
from admitd.cli import daemons, files, terminal, units
from admitd.cli.parse import Arguments
from admitd.cli.snapshot import fetch_status
from admitd.client.finder import Finder
from admitd.core.errors import AdmitError
from admitd.daemon import config
from admitd.launch import detect
from admitd.protocol import addresses, statefolder
from admitd.protocol.ops import drive

PATIENCE = 120


def main(arguments: Arguments) -> int:
    if os.geteuid() == 0:
        raise AdmitError("setup installs one user's units; run it without sudo, or install the .deb for the whole host")
    if detect.manager_address() is None:
        raise AdmitError(
            "no systemd user manager is reachable. admit works without units, and starts its daemon when it is needed. "
            f"On a host with systemd, `sudo loginctl enable-linger {os.geteuid()}` starts your manager"
        )
    # The shell's XDG_CONFIG_HOME need not be the manager's.
    folder = Path(shlex.split(_systemctl("show", "--property=UnitPath", "--value"))[0].removesuffix(".control"))
    present = [folder / name for name in units.NAMES if os.path.lexists(folder / name)]
    for path in present:
        if not (path.is_file() and path.read_bytes().startswith(units.MARK.encode())):
            raise AdmitError(f"{path} was not written by `admit setup`, so nothing was changed; move it away first")
    if arguments.get("undo"):
        _remove(present)
    else:
        _install(folder)
    return 0


def _install(folder: Path) -> None:
    if not detect.has_pystemd():
        raise AdmitError(f"socket activation needs pystemd, which is not installed. Fix: {detect.INSTALL_PYSTEMD}")
    config.load(addresses.user_config())  # or a daemon that works would give way to one that cannot start
    state = statefolder.user_state(claim=True)
    rendered = units.render(units.daemon_command(), state, os.environ)
    with _no_self_start(state):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in rendered.items():
            files.replace(str(folder / name), text.encode())
        _systemctl("daemon-reload")
        _systemctl("enable", units.SOCKET, units.SERVICE)
        _end_daemon(state)
        _systemctl("restart", units.SOCKET)  # a daemon that listened at the same path has removed it
        _systemctl("start", units.SERVICE)
    print(f"systemd now starts your daemon; the units are in {folder}")
    if not detect.lingers():
        terminal.say("your jobs outlive a logout only where nohup would; `loginctl enable-linger` makes sure of it")
    if os.access(addresses.SYSTEM_SOCKET, os.W_OK):
        terminal.say("you may use the system daemon, and admit prefers it; `admit setup --undo` removes your own")


def _remove(paths: list[Path]) -> None:
    """The slice is never stopped: the jobs are in it."""
    if not paths:
        print("no units of `admit setup` are installed")
        return
    was_running = daemons.lock_holder(statefolder.user_state())
    if startable := [path.name for path in paths if path.name != units.SLICE]:
        _systemctl("disable", "--now", *startable)
    for path in paths:
        path.unlink()
    _systemctl("daemon-reload")
    print("the units are removed; admit starts its daemon itself again")
    if was_running:  # its jobs and its queue must not go unwatched
        drive(fetch_status(Finder(on_notice=terminal.say).link(), 0, PATIENCE))


@contextmanager
def _no_self_start(state: str) -> Iterator[None]:
    """A client starts a daemon only when it can lock the state folder. Meanwhile it waits, and keeps its place."""
    os.makedirs(state, 0o700, exist_ok=True)
    start_lock, end = os.open(state, os.O_RDONLY), time.monotonic() + PATIENCE
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(start_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > end:
                raise AdmitError("another admit is still starting a daemon; see `admit doctor`, and try again")
            time.sleep(0.05)
        yield
    finally:
        os.close(start_lock)


def _end_daemon(state: str) -> None:
    """On SIGTERM a daemon leaves its jobs and its queue to the next one."""
    if (pid := daemons.lock_holder(state)) is None:
        return
    with suppress(ProcessLookupError), open(syscalls.pidfd_open(pid), "rb") as process:
        if daemons.lock_holder(state) == pid:
            syscalls.pidfd_send_signal(process.fileno(), signal.SIGTERM)
            if not select.select([process], [], [], PATIENCE)[0]:
                raise AdmitError(f"the running daemon, pid {pid}, does not exit; end it, and run `admit setup` again")


def _systemctl(*words: str) -> str:
    command = ["systemctl", "--user", *words]
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    if not os.access(f"{runtime}/bus", os.W_OK):  # as under cron or su
        runtime = f"/run/user/{os.geteuid()}"
    environment = os.environ | {"XDG_RUNTIME_DIR": runtime}
    environment.pop("XDG_CONFIG_HOME", None)
    try:
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise AdmitError(f"`{shlex.join(command)}` did not end within {PATIENCE}s; see `journalctl --user`") from None
    if done.returncode:
        said = " ".join(os.fsdecode(done.stderr).split())
        raise AdmitError(f"`{shlex.join(command)}` failed: {said} (`admit setup --undo` removes the units)")
    return os.fsdecode(done.stdout)
