"""One screen of `top`."""

from collections.abc import Sequence

from rich.text import Text

from admitd.cli.display import charts, overview, words
from admitd.cli.display.layout import clip, encodable, flow, hang
from admitd.core.quantities import format_size, format_time
from admitd.protocol.link import Json

EVERY = 1.0  # seconds between frames, and so for each column of the history
_GLYPHS = {f"[{charts.EIGHTHS}]+": "green", f"{charts.PROMISED}+": "yellow"}
_BAR = _GLYPHS | {f"{charts.FREE}+": "bright_black", f"{charts.HEADROOM}+": "blue"}
_STATES = {"paused": "yellow", "attention": "bold red"}

History = Sequence[tuple[int, int]]  # used and promised, oldest first


def _text(line: str, width: int, style: str = "", glyphs: dict[str, str] | None = None) -> Text:
    """Never markup. `encodable` keeps every character in its place, so the styles still fit."""
    text = Text(clip(line, width), style, no_wrap=True, overflow="crop")
    for pattern, colour in (glyphs or {}).items():
        text.highlight_regex(pattern, colour)
    text.plain = encodable(text.plain)
    return text


def frame(status: Json, history: History, now: float, width: int, height: int | None, away: str = "") -> list[Text]:
    """With a `height`, the tables share the lines that are left. `away` says why the figures are old."""
    memory, closed = status["memory"], status["pressure"]["closed"]
    lines = [_text(flow(overview.heading(status, now), width, "  ")[0], width, "bold")]
    if away:
        lines += [_text(line, width, "bold red") for line in hang("! ", f"these figures are old: {away}", width)[:2]]
    lines.append(_text(overview.bar(memory, width), width, glyphs=_BAR))
    lines += [_text(line, width, glyphs=_BAR) for line in overview.legend(memory, width)]
    if height and height >= 18:
        lines += _history(history, memory["pool"], width, 5 if height >= 30 else 3)
    facts = flow([overview.counts(status), f"pressure {overview.gate(status['pressure'])}"], width, "   ")
    lines += [_text(line, width, glyphs={"gate CLOSED[^:]*": "bold red"} if closed else {}) for line in facts]
    lines += [_text(f"! {alert}", width, "yellow") for alert in overview.alerts(status)]
    running, waiting = _running(status, now, width), _waiting(status, now, width)
    room = None if height is None else height - len(lines)
    # Each table is sure of half the room, and may take what the other leaves. Both start with an empty line.
    wanted = sum(map(len, waiting)) + 2 if waiting else 0
    lines += _fit(running, overview.holding(status), width, room and max(room // 2, room - wanted))
    lines += _fit(waiting, status["counts"]["waiting"], width, None if height is None else height - len(lines))
    return lines[:height]


def _history(history: History, pool: int, width: int, height: int) -> list[Text]:
    columns = max(width - 7, 1)
    points = [*[(0, 0)] * columns, *history][-columns:]
    top = max(pool, *map(sum, points))
    rows = charts.area(points, top, height)
    lines = [f"{'' if index else format_size(top):>5} │{row}" for index, row in enumerate(rows)]
    axis = f"{0:>5} └" + f" {format_time(columns * EVERY)} ago ".ljust(columns - 4, "─") + " now"
    return [*(_text(line, width, glyphs=_GLYPHS) for line in lines), _text(axis, width, "dim")]


def _running(status: Json, now: float, width: int) -> list[list[Text]]:
    """What is in trouble comes first, so that a short screen still shows it."""
    executions = sorted(status["running"], key=lambda each: (words.state(each) not in _STATES, not words.stall(each)))
    if not executions:
        return []
    heading, *lines = overview.running_table(executions, now, width)
    rows = [
        [_text(line, width, _STATES.get(words.state(each), ""), _GLYPHS)]
        for line, each in zip(lines, executions, strict=True)
    ]
    return [[_text(heading.ljust(width), width, "reverse")], *rows]


def _waiting(status: Json, now: float, width: int) -> list[list[Text]]:
    if not status["waiting"]:
        return []
    (heading,), *entries = overview.waiting_table(words.in_queue_order(status["waiting"]), now, width)
    rows = [[_text(first, width), *(_text(line, width, "dim") for line in below)] for first, *below in entries]
    return [[_text(heading.ljust(width), width, "reverse")], *rows]


def _fit(table: list[list[Text]], total: int, width: int, room: int | None) -> list[Text]:
    """The heading and the entries that fit, and a count of those left out."""
    if not table:
        return []
    lines, shown = [Text(), *table[0]], 0
    for entry in table[1:]:
        if room is not None and len(lines) + len(entry) + (shown + 1 < total) > room:
            break
        lines, shown = lines + entry, shown + 1
    return [*lines, *(_text(line, width, "dim") for line in overview.more(total - shown))][:room]
