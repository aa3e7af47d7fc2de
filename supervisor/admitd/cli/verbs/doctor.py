"""admit doctor"""

import os

from admitd.cli import calls, daemons
from admitd.cli.checks import access, host, state
from admitd.cli.checks.finding import Finding, Level
from admitd.cli.display import layout
from admitd.cli.parse import Arguments
from admitd.cli.snapshot import PATIENCE
from admitd.core.text import printable
from admitd.host import cgroups
from admitd.protocol import addresses, statefolder


def main(arguments: Arguments) -> int:
    findings = examine()
    healthy = all(each.level is not Level.FAULT for each in findings)
    if arguments.get("json"):
        calls.print_json({"ok": healthy, "findings": [each._asdict() for each in findings]})
    else:
        layout.emit(report(findings, layout.terminal_width()))
    return 0 if healthy else 1


def examine() -> list[Finding]:
    socket = access.system_socket()
    chosen = os.environ.get("ADMIT_SOCKET")
    system = chosen == addresses.SYSTEM_SOCKET if chosen else socket in ("usable", "down")
    config_file = addresses.SYSTEM_CONFIG if system else addresses.user_config()
    ledger = f"{addresses.SYSTEM_STATE if system else statefolder.user_state()}/ledger.db"
    # A socket unit takes the call even if its service can never start.
    hopeless = system and state.config(config_file, system=system)[1].level is Level.FAULT
    status, reached = access.reach(socket, PATIENCE / 10 if hopeless else PATIENCE)
    if status:
        system, config_file, ledger = status["system"], status["config"], status["ledger"]["path"]
    config, validity = state.config(config_file, system=system)
    findings = [reached, *access.membership(socket, status), validity, state.ledger(ledger, status, system=system)]
    if status or not system:
        findings += host.backend(status, config.launch.backend)
    if status:
        findings += host.enforcement(status, cgroups.controllers("/"))
    findings += host.pressure(status)
    if not system:
        findings += host.lingering()
    findings += access.competitors(socket, status, daemons.running())
    return findings + list(state.daemon(status) if status else ())


def report(findings: list[Finding], width: int | None) -> list[str]:
    """A fix is never broken over lines, so that it can be pasted."""
    lines = []
    for each in findings:
        level = each.level.upper() if each.level is Level.FAULT else each.level
        lines += layout.hang(f"{level:<9}{each.check:<13}", printable(each.message), width)
        if each.fix:
            lines.append(f"{'':9}fix: {printable(each.fix)}")
    faults, warnings = (sum(each.level is level for each in findings) for level in (Level.FAULT, Level.WARNING))
    return [*lines, "", f"{faults} fault(s), {warnings} warning(s)" if faults or warnings else "all is well"]
