"""The report of `usage`: the pool over time, the time spent waiting, and who used what."""

import time
from collections.abc import Callable

from admitd.cli.display import charts, words
from admitd.cli.display.layout import Columns, hang
from admitd.core.quantities import GIB, format_size, format_time
from admitd.core.text import printable
from admitd.protocol.link import Json

_HEIGHT = 6
_SHOWN = 20


def report(usage: Json, width: int | None) -> list[str]:
    span = f"since {_moment(usage['since'])}"
    if not usage["executions"]:
        return [f"nothing ran or waited {span}"]
    columns = min(max((width or 100) - 10, 12), len(usage["memory"]))
    memory, waiting = usage["memory"], [round(1000 * count) for count in usage["waiting"]]
    mean, pool = format_size(sum(memory) / len(memory)), format_size(usage["pool"])
    lines = hang("", f"{usage['executions']} execution(s) {span}", width)
    lines += ["", *hang("", f"memory in use: {mean} on average, of a pool of {pool}", width)]
    lines += _chart(memory, max(usage["pool"], *memory), columns, _HEIGHT, format_size)
    lines += _axis(usage, columns)
    each = format_time(usage["waited"] / usage["executions"])
    lines += ["", *hang("", f"requests waiting: {format_time(usage['waited'])} in all, {each} on average", width)]
    if max(waiting) >= 50:
        lines += _chart(waiting, max(1000, *waiting), columns, 2, lambda count: f"{round(count / 1000, 1):g}")
        lines += _axis(usage, columns)
    return [*lines, "", *_table(usage, width)]


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _chart(values: list[int], top: int, columns: int, height: int, label: Callable[[float], str]) -> list[str]:
    rows = charts.area([(value, 0) for value in charts.resample(values, columns)], top, height)
    return [f"{'' if index else label(top):>7} │{row}".rstrip() for index, row in enumerate(rows)]


def _axis(usage: Json, columns: int) -> list[str]:
    span = usage["until"] - usage["since"]
    form = "%m-%d %H:%M" if span > 86400 else "%H:%M" if span > 600 else "%H:%M:%S"
    ticks = "".join(
        time.strftime(form, time.localtime(usage["since"] + span * column / columns)).ljust(18)
        for column in range(0, columns - 11, 18)
    )
    return [f"{0:>7} └{'─' * columns}", f"{'':9}{ticks}".rstrip()]


def _table(usage: Json, width: int | None) -> list[str]:
    def figure(value: float | None, form: Callable[[float], str]) -> str:
        return "-" if value is None else form(value)

    def label(each: Json) -> str:
        foreign = each["cpu_time"] is None
        return printable(each["label"] or ("(another user's)" if foreign else "-"))

    shown = usage["consumers"][:_SHOWN]
    rows = [
        [
            words.user(each["owner"]),
            str(each["executions"]),
            f"{each['memory_seconds'] / GIB / 3600:.2f}",
            format_size(each["memory_peak"]),
            figure(each["cpu_time"], format_time),
            figure(each["io_read"], format_size),
            figure(each["io_written"], format_size),
            format_time(each["run_time"]),
            format_time(each["waited"]),
            "" if usage["by"] == "user" else label(each),
        ]
        for each in shown
    ]
    last = "" if usage["by"] == "user" else usage["by"].upper()
    table = Columns("USER", ">JOBS", ">GiB-HOURS", ">PEAK", ">CPU", ">READ", ">WRITTEN", ">RAN", ">WAITED", last)
    rest = usage["executions"] - sum(each["executions"] for each in shown)
    return table.lines(rows, width) + [f"and {rest} more execution(s), in groups that used less memory"] * bool(rest)
