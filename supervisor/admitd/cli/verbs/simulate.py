"""admit simulate"""

from admitd.cli import calls
from admitd.cli.display import charts, layout
from admitd.cli.parse import Arguments, UsageError
from admitd.core.quantities import MIB, format_size, format_time, parse_size
from admitd.simulation import baselines, trace
from admitd.simulation.host import Host, Pass

MAX_PASSES = 100
SMALLEST_POOL = 64 * MIB
_HEIGHT = 8


def main(arguments: Arguments) -> int:
    pool, cores, count = _pool(arguments), arguments.get("cores"), arguments.options.get("passes", 1)
    if cores is not None and cores < 1:
        raise UsageError("--cores must be 1 or more; leave it out if CPU is not scarce")
    if not 1 <= count <= MAX_PASSES:
        raise UsageError(f"--passes must be from 1 to {MAX_PASSES}")
    path = arguments.operands[0]
    with open(0 if path == "-" else path, encoding="utf-8-sig") as file:
        tasks = trace.read(iter(lambda: file.readline(trace.MAX_LINE + 1), ""), "stdin" if path == "-" else path)
    host = Host(pool, cores)
    passes = [host.play(tasks) for _ in range(count)]
    declared, bound = baselines.first_fit(tasks, pool, cores), baselines.lower_bound(tasks, pool, cores)
    if arguments.get("json"):
        figures = [_figures(each) for each in passes]
        calls.print_json({"passes": figures, "declared_seconds": declared, "lower_bound_seconds": bound})
        return 0
    lines = [f"{len(tasks)} job(s) in {format_size(pool)}" + f" on {cores} core(s)" * bool(cores)]
    for number, each in enumerate(passes, 1):
        lines += ["", f"pass {number}: {_summary(each)}", *_chart(each, pool)]
    lines += ["", f"with the declared sizes: {format_time(declared)}"] if declared else [""]
    layout.emit([*lines, f"no schedule could take less than {format_time(bound)}"])
    return 0


def _pool(arguments: Arguments) -> int:
    if arguments.get("pool") is None:
        raise UsageError("--pool is missing; give the memory to simulate, as in --pool 64G")
    try:
        pool = parse_size(arguments.get("pool"))
    except ValueError as error:
        raise UsageError(f"--pool: {error}") from None
    if pool < SMALLEST_POOL:
        raise UsageError(f"--pool must be {format_size(SMALLEST_POOL)} or more")
    return pool


def _figures(played: Pass) -> dict[str, float]:
    return {
        "seconds": round(played.seconds, 3),
        "peak_mib": round(played.peak / MIB, 1),
        "pauses": played.pauses,
        "evictions": played.evictions,
        "seconds_lost": round(played.seconds_lost, 3),
    }


def _summary(played: Pass) -> str:
    lost = f", which lost {format_time(played.seconds_lost)} of work" if played.evictions else ""
    counts = f"{played.pauses} pause(s), {played.evictions} eviction(s)"
    return f"{format_time(played.seconds)}, a peak of {format_size(played.peak)}, {counts}{lost}"


def _chart(played: Pass, pool: int) -> list[str]:
    """Each column shows the highest use in its stretch of time."""
    width, top = min(max((layout.terminal_width() or 80) - 10, 20), 110), max(pool, played.peak)
    highest: dict[int, int] = {}
    latest: dict[int, int] = {}
    for moment, use in played.use:
        column = min(int(moment / max(played.seconds, 1e-9) * width), width - 1)
        highest[column], latest[column] = max(highest.get(column, 0), use), use
    columns, carried = [], 0
    for column in range(width):
        columns.append(highest.get(column, carried))
        carried = latest.get(column, carried)
    return charts.over_time(columns, top, _HEIGHT, format_time(played.seconds))
