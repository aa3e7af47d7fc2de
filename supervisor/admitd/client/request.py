"""Options as people write them, turned into the parameters of a call."""

from __future__ import annotations

import os

from admitd.core.errors import InvalidRequest
from admitd.core.quantities import parse_percent, parse_size, parse_time
from admitd.core.text import printable, to_wire
from admitd.keeper.launch import candidates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from admitd.protocol.link import Json

_SIZES = ("memory", "disk", "io_read", "io_write")
_TIMES = ("max_wait", "timeout", "deadline")
_LISTS = ("after", "needs", "uses", "lock")
_DECIDED_AT_THE_GRANT = ("scratch", "worktree", "workspace", "take", "retry")  # its folder, environment or input
_START_MUST_BE_EXACT = ("key", "launcher")  # a start uses up a key, and a launcher's wrappers are known by their age


def parameters(options: Mapping[str, object], spell: Callable[[str], str] = str) -> Json:
    """Sizes and times may be text or numbers. `spell` gives an option's name for an error."""
    found: Json = {}
    for name, value in options.items():
        if value is None or (value is False and name != "keep_background"):
            continue
        try:
            if isinstance(value, str) and name in ("memory", "disk") and (percent := parse_percent(value)):
                name, value = f"{name}_percent", percent
            elif isinstance(value, str) and name in _SIZES:
                value = parse_size(value.strip().removesuffix("/s") if name.startswith("io") else value)
            elif isinstance(value, str) and name in _TIMES:
                value = parse_time(value)
            elif name in _TIMES and hasattr(value, "total_seconds"):
                value = value.total_seconds()
            elif isinstance(value, float) and not abs(value) < 1 << 63:
                raise ValueError(f"{value} is out of range")
            elif isinstance(value, float) and name in _SIZES:
                value = int(value)
            elif name == "take":
                value = _counts(value)
            elif name in _LISTS:
                value = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
            elif name == "worktree" and value is True:
                value = "HEAD"
            elif name == "path" and isinstance(value, str | bytes | os.PathLike):
                value = to_wire(absolute(os.fsencode(value)))
            elif isinstance(value, str):
                value.encode()
            elif not isinstance(value, int | float):
                raise ValueError(f"{value!r} is neither text nor a number")
        except UnicodeEncodeError:
            raise InvalidRequest(f"{spell(name)}: it must be UTF-8 text") from None
        except ValueError as error:
            raise InvalidRequest(f"{spell(name)}: {error}") from None
        found[name] = value
    return found


def _counts(value: object) -> dict[str, object]:
    """From a mapping, or from one or more of NAME and NAME=N. A name that is given twice counts twice."""
    if hasattr(value, "items"):
        return dict(value.items())
    found: dict[str, int] = {}
    for each in value if isinstance(value, list | tuple | set | frozenset) else [value]:
        name, equals, count = each.partition("=") if isinstance(each, str) else ("", "", "")
        if not name or (equals and not (count.isascii() and count.isdecimal() and len(count) < 18 and int(count))):
            raise ValueError(f"{each!r} is not NAME or NAME=N with an N of 1 or more; write it like gpu=2")
        name.encode()
        found[name] = found.get(name, 0) + int(count or 1)
    return dict(found)


def can_be_held_early(parameters: Json) -> bool:
    """Whether its command can be forked before it is admitted, so that one call both admits and starts it."""
    return not any(map(parameters.get, _DECIDED_AT_THE_GRANT + _START_MUST_BE_EXACT))


def token() -> str:
    return os.urandom(12).hex()


def absolute(path: bytes) -> bytes:
    """After a symlink, `..` leads to the parent of its target, which `abspath` does not know."""
    return os.path.realpath(path) if b".." in path.split(b"/") else os.path.abspath(path)


def current_folder() -> bytes | None:
    """None if it has been deleted."""
    try:
        return os.getcwdb()
    except OSError:
        return None


def about_folder(folder: bytes | None) -> Json:
    return {"cwd": to_wire(folder)} if folder else {}


def about_command(argv: Sequence[bytes], folder: bytes | None, environment: Mapping[bytes, bytes]) -> Json:
    found = about_folder(folder) | {"command": [to_wire(word) for word in argv]}
    for path in candidates(argv[0], environment):
        path = os.path.join(folder or b".", path)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            file, name = os.stat(path), printable(to_wire(os.path.basename(path)))[:128]
            found["program"] = f"{name}@{file.st_dev:x}.{file.st_ino:x}.{file.st_ctime_ns:x}"
            break
    return found


def inheritance(environment: Mapping[bytes, bytes]) -> Json:
    """What a detached job takes over from this process."""
    from admitd.keeper.inheritance import capture

    return capture() | {"environment": [to_wire(name + b"=" + value) for name, value in environment.items()]}
