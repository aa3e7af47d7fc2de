"""The trace format: one JSON object a line, each a job's command, its time, and its memory over that time."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from admitd.core.errors import InvalidRequest
from admitd.core.quantities import MAX_SECONDS, MIB, format_size
from admitd.protocol.invalid import explain

MAX_JOBS = 200_000
MAX_LINE = 4 * MIB

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Mebibytes = Annotated[float, Meta(ge=0, le=1 << 30)]


class Task(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    seconds: Seconds
    memory_mib: Annotated[tuple[Mebibytes, ...], Meta(min_length=1)]  # evenly spaced; the last is at its end
    name: str | None = None
    arrives: Seconds = 0
    cores: Annotated[float, Meta(ge=0, le=65536)] | None = None
    declared_mib: Mebibytes | None = None

    @property
    def peak(self) -> int:
        return int(max(self.memory_mib) * MIB)

    @property
    def area(self) -> float:
        """Its memory summed over its time, in byte-seconds."""
        points = self.memory_mib
        return (sum(points) - points[-1] / 2) * MIB * self.seconds / len(points)


_decode = msgspec.json.Decoder(Task).decode


def read(lines: Iterable[str], source: str) -> list[Task]:
    try:
        tasks = _read(lines, source)
    except UnicodeDecodeError:
        raise InvalidRequest(f"{source} is not UTF-8 text; save it as UTF-8") from None
    if not tasks:
        raise InvalidRequest(f"{source} has no jobs; `admit trace` prints your history in the right form")
    return tasks


def _read(lines: Iterable[str], source: str) -> list[Task]:
    tasks: list[Task] = []
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > MAX_LINE:
                raise ValueError(f"it is longer than {format_size(MAX_LINE)}; give fewer points")
            if len(tasks) == MAX_JOBS and line.strip():
                raise ValueError(f"a trace can have {MAX_JOBS} jobs at most; take a shorter span with --since")
            if line.strip():
                tasks.append(_decode(line))
        except msgspec.DecodeError as error:
            raise InvalidRequest(f"{source}, line {number}: {explain(error)}; `admit trace` shows the form") from None
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{source}, line {number}: {error}") from None
    return tasks
