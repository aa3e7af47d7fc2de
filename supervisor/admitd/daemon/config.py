"""The config file. Every key is optional; docs/configuration.md describes them."""

import difflib
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import tomli
from msgspec import Meta, Struct, field

from admitd.core.breaker.scopes import HOST, INSTALLATION, INVOCATION
from admitd.core.errors import AdmitError
from admitd.core.job.request import USES_KINDS
from admitd.core.quantities import GIB, KIB, MIB, format_size, parse_percent, parse_size, parse_time
from admitd.protocol.invalid import explain

MAX_FILE = MIB
DAY = 86400
_SCOPE_PREFIXES = (*(f"{kind}:" for kind in USES_KINDS), INSTALLATION, INVOCATION)
_VALUE_HINT = 'Sizes and times need straight quotes, as in pool = "4G", and true and false are lower case'


class ConfigError(AdmitError):
    pass


class Size(int):
    """Bytes, written as "4G" or as a number."""


class Seconds(float):
    """Written as "5m" or as a number."""


class Amount:
    """A size, or a percentage of something."""

    def __init__(self, text: str) -> None:
        self._percent = parse_percent(text)
        self._size = 0 if self._percent else parse_size(text)

    def of(self, whole: int) -> int:
        return int(whole * self._percent / 100) if self._percent else self._size


Positive = Annotated[int, Meta(ge=1, le=1 << 40)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Memory(Section, frozen=True):
    headroom: Amount | None = None
    pool: Amount | None = None
    default: Amount | None = None
    pause: Seconds = Seconds(60)


class Pressure(Section, frozen=True):
    enabled: bool = True


class Queue(Section, frozen=True):
    max_running: Positive | None = None
    passing: Seconds = Seconds(30)
    lapse: Seconds = Seconds(60)
    idle_wait: Seconds = Seconds(60)


class Launch(Section, frozen=True):
    backend: Literal["auto", "systemd", "process"] = "auto"
    grace: Seconds = Seconds(3)
    keep_background: bool = True


class Builds(Section, frozen=True):
    drivers: tuple[Annotated[str, Meta(pattern="^[^/]+$")], ...] = ()


class Daemon(Section, frozen=True):
    idle_exit: Seconds = Seconds(600)


class Limits(Section, frozen=True):
    message: Size = Size(4 * MIB)
    buffered: Size = Size(64 * MIB)
    requests: Size = Size(256 * MIB)
    live: Positive = 100_000
    calls: Positive = 1024
    connections: Positive = 16384
    log: Size = Size(64 * MIB)


class Disk(Section, frozen=True):
    floor: Size | None = None
    inode_floor: Annotated[int, Meta(ge=0)] | None = None


class Workspaces(Section, frozen=True):
    root: str | None = None
    burst: Positive = 16
    rate: Annotated[float, Meta(gt=0, le=1e6)] = 1
    grace: Seconds = Seconds(DAY)
    caches: tuple[str, ...] = ("__pycache__",)


class History(Section, frozen=True):
    keep: Seconds = Seconds(30 * DAY)
    executions: Positive = 100_000
    logs: Seconds = Seconds(7 * DAY)
    logs_total: Size = Size(GIB)
    sizes: Seconds = Seconds(90 * DAY)


class Breaker(Section, frozen=True):
    cooldown: Seconds = Seconds(120)
    probes: dict[str, str | Annotated[list[str], Meta(min_length=1)]] = {}


class Capability(Section, frozen=True):
    users: tuple[str | int, ...] = ()
    groups: tuple[str | int, ...] = ()
    tenants: tuple[str, ...] | None = None


class Resource(Section, frozen=True):
    count: Annotated[int, Meta(ge=0, le=1 << 40)] | None = None
    items: tuple[str | int, ...] | None = None
    variable: str | None = None


class Quota(Section, frozen=True):
    user: Amount | None = None
    tenant: Amount | None = None


_NAMED_SECTIONS: dict[str, type[Section]] = {"capabilities": Capability, "resources": Resource}


class Config(Section, frozen=True):
    memory: Memory = Memory()
    pressure: Pressure = Pressure()
    queue: Queue = Queue()
    launch: Launch = Launch()
    builds: Builds = Builds()
    daemon: Daemon = Daemon()
    limits: Limits = Limits()
    disk: Disk = Disk()
    workspaces: Workspaces = Workspaces()
    history: History = History()
    breaker: Breaker = field(default_factory=Breaker)
    quota: Quota = Quota()
    resources: dict[str, Resource] = {}
    capabilities: dict[str, Capability] = {}


def load(path: str) -> Config:
    """A missing file is an empty one."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE + 1)
        if len(text) > MAX_FILE:
            raise ValueError(f"it is larger than {format_size(MAX_FILE)}")
        config = msgspec.convert(_normalise(tomli.loads(text), Config, ""), Config, dec_hook=_quantity)
        if config.limits.log < 256 * KIB or config.limits.message < 4 * KIB:
            raise ValueError("[limits] log must be 256K or more, and message 4K or more")
        if (root := config.workspaces.root) is not None and (not root.startswith("/") or "\0" in root):
            raise ValueError(f"[workspaces] root: {root!r} is not a full path; write it out, starting with /")
        for scope in config.breaker.probes:
            if scope != HOST and not re.match(f"({'|'.join(_SCOPE_PREFIXES)}).", scope):
                raise ValueError(f"[breaker] probes: {scope!r} is no scope; write it as for --uses, like quota:NAME")
        _check_resources(config.resources)
        if config.queue.lapse <= 0:
            raise ValueError("[queue] lapse must be above 0, or no command could start")
    except FileNotFoundError:
        return Config()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomli.TOMLDecodeError as error:
        line = [*text.split("\n"), ""][error.lineno - 1].strip()[:200]
        about_value = "=" in line and not error.msg.startswith("Cannot")
        hint = _VALUE_HINT if about_value else "Give each [section] once, and under it each key once, as key = value"
        raise ConfigError(f"{path}, line {error.lineno}: {error.msg}, in {line!r}. {hint}") from None
    except msgspec.ValidationError as error:
        invalid = explain(error)
        section, _, key = invalid.path.partition(".")
        quotes = ", without quotes" if invalid.got == "str" else ""
        raise ConfigError(f"{path}: [{section}] {key}: {invalid.problem}{quotes}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None
    return config


def _check_resources(resources: dict[str, Resource]) -> None:
    variables: dict[str, str] = {}
    for name, resource in resources.items():
        where, variable, items = f"[resources.{name}]", resource.variable, list(map(str, resource.items or ()))
        if not re.fullmatch(r"\w[\w.:-]{0,63}", name):
            raise ValueError(f"[resources] {name!r} cannot be given to --take; use letters, digits, _ and -")
        if (resource.count is None) == (resource.items is None):
            raise ValueError(f'{where} needs either a count, as in count = 4, or items, as in items = ["0", "1"]')
        for item, times in Counter(items).items():
            if times > 1:
                raise ValueError(f"{where} items: {item!r} is there {times} times; list each item once")
            if not item or "," in item or not item.isprintable():
                raise ValueError(f'{where} items: {item!r} is not one item; write them like ["0", "1"]')
        if variable is None:
            continue
        if resource.items is None:
            raise ValueError(f"{where} variable tells a job which items it has, so give items in place of count")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise ValueError(f'{where} variable: {variable!r} is no name; write it like "CUDA_VISIBLE_DEVICES"')
        if (other := variables.setdefault(variable, name)) != name:
            raise ValueError(f"{where} variable: [resources.{other}] sets {variable} too; give each its own")


def _normalise(table: Any, kind: type[Struct], where: str) -> Any:
    """Names that admitd defines may be in any case, and with dashes. Those that the user chose are left alone."""
    if not isinstance(table, dict):
        raise ValueError(
            f"{where} is a section; write that line, and under it keys such as {kind.__struct_fields__[0]}"
        )
    types = {each.name: each.type for each in msgspec.structs.fields(kind)}
    found = {}
    for written, value in table.items():
        name = written.lower().replace("-", "_")
        label = f"{where} {written}" if where else f"[{written}]" if isinstance(value, dict) else written
        if name not in types:
            raise ValueError(f"unknown key {label!r}; {_suggestion(name, list(types))}")
        if name in found:
            raise ValueError(f"{label!r} is given twice, in different spellings; keep one")
        if name in _NAMED_SECTIONS and isinstance(value, dict):
            value = {own: _named(keys, _NAMED_SECTIONS[name], f"[{name}.{own}]") for own, keys in value.items()}
        elif name == "backend" and isinstance(value, str):
            value = value.lower()
            if value not in get_args(types[name]):
                raise ValueError(f"{label}: {value!r} is no backend; write auto, process or systemd")
        elif kind is Config and name not in _NAMED_SECTIONS:
            value = _normalise(value, types[name], f"[{written}]")
        found[name] = value
    return found


def _named(table: Any, kind: type[Struct], where: str) -> Any:
    """It is checked here, because msgspec's error would not say which of these sections it is about."""
    table = _normalise(table, kind, where)
    try:
        msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        invalid = explain(error)
        quotes = ", without quotes" if invalid.got == "str" and invalid.path == "count" else ""
        raise ValueError(f"{where} {invalid.path}: {invalid.problem}{quotes}") from None
    return table


def _suggestion(name: str, known: list[str]) -> str:
    is_misspelled = difflib.get_close_matches(name, known, 1, 0.85)
    for section in () if is_misspelled else msgspec.structs.fields(Config):
        if name in getattr(section.type, "__struct_fields__", ()):
            return f"it belongs under [{section.name}]"
    near = difflib.get_close_matches(name, known, 1)
    return f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(known)}"


def _quantity(kind: type, value: object) -> object:
    if not isinstance(value, str | int | float) or isinstance(value, bool):
        raise TypeError(f"expected {'a time such as 5m' if kind is Seconds else 'a size such as 4G'}, got {value!r}")
    text = str(value)
    return Amount(text) if kind is Amount else Size(parse_size(text)) if kind is Size else Seconds(parse_time(text))
