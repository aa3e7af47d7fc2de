"""Moments in time, as people type them."""

import time
from datetime import datetime

from admitd.core.quantities import parse_time


def parse_moment(text: str) -> float:
    """Seconds since the epoch, from a span back from now or an ISO date and time."""
    try:
        return time.time() - parse_time(text)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time; write it like 8h, 2030-01-31 or 2030-01-31T14:05") from None
    if moment > time.time():
        raise ValueError(f"{text!r} is in the future; give an earlier time, or a span such as 8h")
    return max(moment, 0)
