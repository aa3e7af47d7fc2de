"""Sizes and times as people type and read them. On the path of `admit run`, so it does without `re`."""

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
MAX_SIZE = 1 << 60
MAX_STEP_OUTPUT = MIB
MAX_SECONDS = 10 * 365 * 86400

_SIZE_UNITS = {"b": 1} | {
    letter + suffix: 1024**power for power, letter in enumerate("kmgtp", 1) for suffix in ("", "b", "i", "ib")
}
_TIME_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms msec"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}


def _split(text: str) -> "tuple[float, str]":
    """The number that `text` starts with, and the rest."""
    rest = text.lstrip("0123456789.")
    return float(text[: len(text) - len(rest)]), rest.lstrip()


def parse_size(text: str) -> int:
    """Bytes. Every unit is base 1024, as in systemd."""
    try:
        number, unit = _split(text.strip().lower())
        size = number * _SIZE_UNITS[unit or "b"]
    except (ValueError, KeyError):
        raise ValueError(f"{text!r} is not a size; write it like 512M or 1.5G") from None
    if not unit and 0 < size < MIB:
        likely = "G" if number <= 64 else "M" if number < 65536 else "B"
        raise ValueError(f"{text!r} has no unit; did you mean {text.strip()}{likely}?")
    if size > MAX_SIZE:
        raise ValueError(f"{text!r} is too large; the most is {format_size(MAX_SIZE)}")
    return int(size)


def parse_percent(text: str) -> "float | None":
    """The number in `50%`, or None if `text` is no percentage."""
    if not text.rstrip().endswith("%"):
        return None
    try:
        number, rest = _split(text.strip())
    except ValueError:
        number, rest = 0, ""
    if rest != "%" or not 0 < number <= 100:
        raise ValueError(f"{text!r} is not a percentage above 0 and up to 100; write it like 50%")
    return number


def parse_time(text: str) -> float:
    """Seconds. A bare number counts as seconds, as in sleep(1) and timeout(1)."""
    rest, total, parts = text.strip().lower(), 0.0, 0
    try:
        while rest or not parts:
            number, rest = _split(rest)
            after = rest.lstrip("abcdefghijklmnopqrstuvwxyz")
            unit, rest = rest[: len(rest) - len(after)], after.lstrip()
            total += number * _TIME_UNITS[unit if unit or rest or parts else "s"]
            parts += 1
    except (ValueError, KeyError):
        raise ValueError(f"{text!r} is not a time; write it like 90s, 5m or 1h30m") from None
    if total > MAX_SECONDS:
        raise ValueError(f"{text!r} is too long; the most is 3650d")
    return total


def size_class(size: int) -> int:
    """Rounded down, so that sizes within an eighth of each other are equal."""
    dropped = max(size.bit_length() - 4, 0)
    return size >> dropped << dropped


def format_size(size: float) -> str:
    """Three or four digits and a unit, in a form that `parse_size` reads."""
    power = min(max(int(abs(size)).bit_length() - 1, 0) // 10, 5)
    size, unit = size / 1024**power, "BKMGTP"[power]
    return f"{round(size, 2 if abs(size) < 10 else 1 if abs(size) < 100 else 0):g}{unit}"


def format_time(seconds: float) -> str:
    """The two largest units, in a form that `parse_time` reads."""
    if seconds < 60:
        return f"{round(max(seconds, 0), 2 if seconds < 1 else 1 if seconds < 10 else 0):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    parts = [(day, "d"), (hour, "h"), (minute, "m"), (second, "s")][0 if day else 1 if hour else 2 :]
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)
