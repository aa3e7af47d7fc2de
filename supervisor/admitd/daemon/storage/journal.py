"""The evidence: one structured journal entry for each event, or a line in a bounded file where there is no journal."""

import logging
import os
import time
import uuid
from collections.abc import Callable
from logging.handlers import RotatingFileHandler

from admitd.core.breaker.scopes import Scope
from admitd.core.commands import quoted
from admitd.core.door import Core
from admitd.core.effects import Recorded
from admitd.core.job.model import Happening
from admitd.core.quantities import MIB
from admitd.core.text import printable, shorten
from admitd.launch.detect import has_pystemd

Entry = dict[str, object]

_NAMESPACE = uuid.UUID("6b1f0c5e-8a4d-4f0b-9d57-3c2e7a91d4b8")
MESSAGE_IDS = {name: uuid.uuid5(_NAMESPACE, name).hex for name in (*map(str, Happening), "breaker", "workspace")}
_STAMP = "%Y-%m-%d %H:%M:%S"
_PRIORITIES = {Happening.ATTENTION: 4, Happening.STOPPING: 5, Happening.PAUSED: 5}

log = logging.getLogger("admitd")


def of_event(recorded: Recorded, core: Core) -> Entry:
    job, event = recorded.job, recorded.event
    entry: Entry = {
        "MESSAGE": f"execution {job.id} {event.what}: {printable(event.detail)}",
        "MESSAGE_ID": MESSAGE_IDS[event.what],
        "PRIORITY": _PRIORITIES.get(event.what, 6),
        "ADMIT_ID": job.id,
        "ADMIT_EVENT": event.what,
        "ADMIT_STATE": event.state,
        "ADMIT_OUTCOME": recorded.outcome or "",
        "ADMIT_UID": job.owner.uid,
        "ADMIT_MEMORY_RESERVED": job.grant.reserved,
    }
    if event.what is Happening.QUEUED:
        title = job.request.name or job.title or quoted(job.request.command, 200) or job.request.path
        entry["ADMIT_TITLE"] = printable(shorten(title or "(reservation)", 200))
    elif event.what is Happening.RESERVED:
        memory = core.budget
        entry["ADMIT_MEMORY_AVAILABLE"], entry["ADMIT_MEMORY_CLAIMED"] = memory.available, memory.claimed
        entry["ADMIT_MEMORY_POOL"] = core.policy.pool
    else:
        figures = {
            "UNIT": job.attempt.unit,
            "MEMORY_PEAK": job.attempt.peak,
            "EXIT_CODE": job.attempt.exit_code,
            "SIGNAL": job.attempt.signal,
        }
        entry |= {f"ADMIT_{name}": value for name, value in figures.items() if value is not None}
    return entry


def of_scope(scope: Scope, detail: str) -> Entry:
    name = printable(scope.name)
    return {
        "MESSAGE": f"breaker {name} is {scope.phase}: {printable(detail)}",
        "MESSAGE_ID": MESSAGE_IDS["breaker"],
        "PRIORITY": 5,
        "ADMIT_SCOPE": name,
        "ADMIT_SCOPE_STATE": scope.phase,
        "ADMIT_UID": scope.owner.uid if scope.owner else "",
    }


def of_workspace(id: int, execution: int, detail: str) -> Entry:
    return {
        "MESSAGE": f"workspace {id} of execution {execution} {printable(detail)}",
        "MESSAGE_ID": MESSAGE_IDS["workspace"],
        "PRIORITY": 6,
        "ADMIT_ID": execution,
        "ADMIT_WORKSPACE": id,
    }


class _LogFile(RotatingFileHandler):
    def shouldRollover(self, record: logging.LogRecord) -> bool:
        """The inherited check formats each record twice and makes two stat calls, an eighth of a short job's cost."""
        return self.stream is not None and self.stream.tell() >= self.maxBytes

    def write(self, entries: list[Entry]) -> None:
        lines = f"\n{time.strftime(_STAMP)} ".join(str(entry["MESSAGE"]) for entry in entries)
        self.emit(logging.makeLogRecord({"msg": lines}))


def open_journal(state: str) -> Callable[[list[Entry]], None]:
    """Also sets up `log`, for what the daemon has to say about itself."""
    log.setLevel(logging.INFO)
    logging.basicConfig(format="admitd: %(message)s")
    logging.raiseExceptions = False  # a full disk must not turn every line into a traceback
    if has_pystemd() and os.path.exists("/run/systemd/journal/socket"):
        from pystemd.journal import sendv

        def send(entries: list[Entry]) -> None:
            for entry in entries:
                fields = {name: value if isinstance(value, list) else [value] for name, value in entry.items()}
                sendv(
                    b"SYSLOG_IDENTIFIER=admitd",
                    *[f"{name}={each}".encode() for name in fields for each in fields[name]],
                )

        return send
    handler = _LogFile(f"{state}/admitd.log", maxBytes=4 * MIB, backupCount=1, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", _STAMP))
    logging.getLogger().addHandler(handler)
    return handler.write
