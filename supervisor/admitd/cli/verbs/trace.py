"""admit trace"""

import os

import msgspec

from admitd.cli import calls, moments, terminal
from admitd.cli.parse import Arguments
from admitd.client.streams import Pages
from admitd.core.quantities import MIB
from admitd.protocol.link import Json
from admitd.protocol.ops import drive
from admitd.simulation.trace import Task


def main(arguments: Arguments) -> int:
    pages = Pages(calls.link(), all=True, since=moments.since(arguments), owner=os.geteuid())
    found: list[tuple[float, Task]] = []
    while (page := drive(pages.next())) is not None:
        found += ((each["created"], _task(each)) for each in page if _has_run(each))
    found.sort(key=lambda pair: pair[0])  # a resumed execution keeps its id
    arrived = (msgspec.structs.replace(task, arrives=round(created - found[0][0], 3)) for created, task in found)
    calls.print_bytes(msgspec.json.Encoder().encode_lines(arrived))
    if not found:
        terminal.say(f"no command of yours has ended{' since then' if arguments.get('since') else ''}")
    return 0


def _has_run(execution: Json) -> bool:
    named = execution["command"] or execution["name"]
    return bool(named) and execution["started"] is not None and execution["ended"] is not None


def _task(execution: Json) -> Task:
    command, seconds, limit = execution["command"], execution["run_time"], execution["memory_limit"]
    if command[-1:] == ["..."]:  # a list gives only the start of a long command
        command = calls.call("Show", id=execution["id"])["execution"]["command"]
    points = execution["memory_trace"] or [0]
    highest = max(range(len(points)), key=lambda index: (points[index], index))
    points[highest] = max(points[highest], execution["memory_peak"])  # the samples can miss the peak
    return Task(
        command=tuple(command or [execution["name"]]),
        seconds=round(seconds, 3),
        memory_mib=tuple(round(point / MIB, 1) for point in points),
        name=execution["name"],
        cores=round(execution["cpu_time"] / seconds, 3) if execution["cpu_time"] and seconds else None,
        declared_mib=limit and round(limit / MIB, 1),
    )
