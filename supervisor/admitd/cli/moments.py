"""Moments in time, as people type them."""

import time
from datetime import datetime

from admitd.cli.parse import Arguments, UsageError
from admitd.core.quantities import parse_time


def since(arguments: Arguments) -> float | None:
    """The value of --since in seconds since the epoch. It is a span back from now, or an ISO date and time."""
    if (text := arguments.get("since")) is None:
        return None
    try:
        return time.time() - parse_time(text)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"--since: {text!r} is not a time; write it like 8h, 2030-01-31 or 2030-01-31T14:05") from None
    if moment > time.time():
        raise UsageError(f"--since: {text!r} is in the future; give an earlier time, or a span such as 8h")
    return max(moment, 0)
