"""The daemon's config, its ledger, and what it says of itself."""

import os
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from admitd import __version__
from admitd.cli.checks.finding import Finding, Level, sudo
from admitd.cli.display import words
from admitd.cli.display.detail import recover_command
from admitd.core.quantities import MIB, format_size
from admitd.daemon import config as configuration
from admitd.daemon.settings import policy_for
from admitd.host.memory import HostMemory
from admitd.protocol.link import Json

_SCARCE = 64 * MIB


def config(path: str, *, system: bool) -> tuple[configuration.Config, Finding]:
    """The file as it is now, which is what the next start will read."""
    loaded = configuration.Config()
    if system and os.path.exists(path) and not os.access(path, os.R_OK):
        return loaded, Finding("config", Level.NOTE, f"only root can read {path}; `sudo admit doctor` checks it")
    try:
        policy_for(loaded := configuration.load(path), HostMemory().total)
    except configuration.ConfigError as error:
        file = shlex.quote(path)
        fix = f"{sudo(system)}${{EDITOR:-vi}} {file} && admitd --check-config --config {file}"
        return loaded, Finding("config", Level.FAULT, error.message, fix)
    verdict = "is valid" if os.path.exists(path) else "is not there, so the defaults apply"
    return loaded, Finding("config", Level.OK, f"{path} {verdict}")


def ledger(path: str, status: Json | None, *, system: bool) -> Finding:
    folder = os.path.dirname(path)
    room = f"df -h {shlex.quote(folder)} && admit gc  # and free some space there"
    if status and status["ledger"]["error"]:
        return Finding("ledger", Level.FAULT, status["ledger"]["error"], room)
    readable = os.access(path, os.R_OK)
    if readable and (damage := _damage(path)):
        file = shlex.quote(path)
        aside = f'{sudo(system)}mv {file}* "$({sudo(system)}mktemp -d {shlex.quote(folder)}/damaged.XXXX)"'
        stop = f"{sudo(system)}admit shutdown && " if status else ""
        message = f"{path} is damaged ({damage}). Restore a copy, or set it aside and lose its queue and history"
        return Finding("ledger", Level.FAULT, message, stop + aside)
    try:
        disk = os.statvfs(folder)
        if disk.f_blocks and (free := disk.f_bavail * disk.f_frsize) < _SCARCE:
            return Finding("ledger", Level.WARNING, f"only {format_size(free)} is free under {path}", room)
    except OSError:
        pass  # not made yet, or not ours to see
    if status:
        checked = "passes SQLite's check" if readable else "takes commits"
        return Finding("ledger", Level.OK, f"{path}, {format_size(status['ledger']['size'])}, {checked}")
    if readable:
        return Finding("ledger", Level.OK, f"{path} passes SQLite's check")
    return Finding(
        "ledger", Level.NOTE, f"{path} {'cannot be read by you' if os.path.exists(path) else 'is not there'}"
    )


def _damage(path: str) -> str | None:
    """Without a log beside it no daemon has it open, and `immutable` keeps SQLite from making one."""
    if not os.path.getsize(path):
        return "it is empty"
    mode = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?{mode}", uri=True)) as connection:
            verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.OperationalError:
        return None  # busy or out of reach, which is no damage
    except sqlite3.Error as error:
        return str(error)
    return None if verdict == "ok" else " ".join(verdict.split())


def daemon(status: Json) -> Iterator[Finding]:
    operator = sudo(status["uid"] != os.geteuid())
    for problem in status["problems"]:
        yield Finding("daemon", Level.WARNING, problem["message"], problem["fix"])
    if status["version"] != __version__:
        message = f"the daemon is version {status['version']}, and this admit is {__version__}"
        restart = f"{sudo()}systemctl restart admitd  # it harms no job"
        shutdown = f"{operator}admit shutdown  # it waits for the running jobs"
        yield Finding("daemon", Level.WARNING, message, restart if status["system"] else shutdown)
    if status["draining"]:
        yield Finding("draining", Level.WARNING, "nothing new is admitted", f"{operator}admit drain --undo")
    if status["open_scopes"]:
        message = f"{status['open_scopes']} scope(s) are open, and the jobs that they cover wait"
        yield Finding("breaker", Level.WARNING, message, "admit breaker list")
    if left := words.left_behind(status):
        level = Level.WARNING if status["memory"]["left_behind"] > status["memory"]["pool"] // 10 else Level.NOTE
        yield Finding("memory", level, left, "df -h -t tmpfs  # and remove the files that are no longer needed")
    doubtful = [each for each in status["running"] if each["state"] == words.ATTENTION]
    for each in doubtful:
        message = f"{words.subject(each)} holds {format_size(each['memory_reserved'])}, and its end cannot be proved"
        if words.is_foreign(each):
            yield Finding("attention", Level.WARNING, message, f"sudo admit show {each['id']}")
        else:
            yield Finding("attention", Level.FAULT, f"{message}. Make sure that it is gone", recover_command(each))
    if rest := status["counts"]["attention"] - len(doubtful):
        yield Finding("attention", Level.WARNING, f"{rest} more need attention", "admit list | grep attention")
    elif not doubtful:
        yield Finding("attention", Level.OK, "no execution needs attention")
