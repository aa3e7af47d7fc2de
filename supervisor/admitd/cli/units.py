"""The user units, as they are written for this installation."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import admitd
from admitd.core.errors import AdmitError

SOCKET, SERVICE, SLICE = NAMES = ("admitd.socket", "admitd.service", "admit.slice")
MARK = "# Written by `admit setup`, which replaces it. Keep your changes in a drop-in: systemctl --user edit\n"
_MAX_ADDRESS = 107
_PASSED_ON = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "PYTHONPATH")


def _templates() -> Path:
    package = Path(admitd.__file__).resolve().parent
    for folder in (package / "units", package.parent.parent / "units" / "user"):  # a wheel, a checkout
        if (folder / SERVICE).is_file():
            return folder
    raise AdmitError(f"this installation has no unit files in {package / 'units'}; install admitd again")


def daemon_command() -> list[str]:
    """The admitd that came with this admit, whatever PATH says."""
    for folder in (os.path.dirname(os.path.realpath(sys.argv[0])), sysconfig.get_path("scripts")):
        if os.path.isfile(program := f"{folder}/admitd") and os.access(program, os.X_OK):
            link = f"{os.path.dirname(os.path.abspath(sys.argv[0]))}/admitd"  # a package's link outlasts its upgrades
            return [link if os.path.realpath(link) == os.path.realpath(program) else program]
    return [sys.executable, "-P", "-m", "admitd.daemon.main"]


def quote(word: str) -> str:
    """One word of a unit file, in which % starts a specifier and \\ an escape."""
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return '"' + "".join(plain).replace("%", "%%") + '"'


def exec_start(command: list[str]) -> str:
    """The colon turns $ off. systemd refuses some characters in a program's path, but takes them in an argument."""
    if not command[0].isprintable() or set(command[0]) & set("\"'\\"):
        command = ["/bin/sh", "-c", 'exec "$0" "$@"', *command]
    return " ".join(map(quote, [f":{command[0]}", *command[1:]]))


def render(command: list[str], state: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The manager lacks the shell's variables, and its daemon must find the same ledger and config.

    It listens in the state folder too, as a self-started daemon does: the keepers of that one call there.
    """
    settings = [f"{name}={environment[name]}" for name in _PASSED_ON if environment.get(name, "").startswith("/")]
    start = "\n".join([f"ExecStart={exec_start(command)}", *(f"Environment={quote(each)}" for each in settings)])
    units = {}
    for name in NAMES:
        lines = (_templates() / name).read_text().splitlines()
        units[name] = MARK + "".join(f"{start if line.startswith('ExecStart=') else line}\n" for line in lines)
    if (second := f"{state}/socket").isprintable() and len(os.fsencode(second)) <= _MAX_ADDRESS:
        units[SOCKET] += f"\n[Socket]\nListenStream={second.replace('%', '%%')}\n"
    return units
