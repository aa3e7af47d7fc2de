"""Pressure stall information. Its files can be missing, empty, or fail on read."""

from collections.abc import Iterable
from typing import NamedTuple

from admitd.host import cgroups
from admitd.host.files import try_read

RESOURCES = ("cpu", "memory", "io")


class Stall(NamedTuple):
    total: int  # microseconds in which some task waited
    avg10: float


def parse(text: bytes | None) -> Stall | None:
    try:
        kind, *pairs = (text or b"").partition(b"\n")[0].split()
        values = dict(pair.split(b"=") for pair in pairs)
        return Stall(int(values[b"total"]), float(values[b"avg10"])) if kind == b"some" else None
    except (ValueError, KeyError):
        return None


def _read(folder: str, suffix: str, resources: Iterable[str]) -> dict[str, Stall]:
    return {name: stall for name in resources if (stall := parse(try_read(f"{folder}/{name}{suffix}")))}


def of_host(proc: str = "/proc") -> dict[str, Stall]:
    return _read(f"{proc}/pressure", "", RESOURCES)


def of_cgroup(path: str, resources: Iterable[str] = RESOURCES) -> dict[str, Stall]:
    return _read(cgroups.directory(path), ".pressure", resources)
