"""What a check found."""

import os
from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # a limit of this host, or a choice, with nothing to mend
    WARNING = "warning"  # jobs run, with less protection than they could have
    FAULT = "fault"  # jobs cannot run, or will not after the next start, or a budget is stranded


class Finding(NamedTuple):
    check: str
    level: Level
    message: str
    fix: str | None = None  # a shell command


def sudo(needed: bool = True) -> str:
    return "sudo " if needed and os.geteuid() != 0 else ""
