"""Bars and charts of characters. Shape alone tells the parts apart, so they need no colour."""

from __future__ import annotations

from admitd.core.quantities import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

USED, PROMISED, FREE, HEADROOM = "█", "▒", "·", "/"
EIGHTHS = "▁▂▃▄▅▆▇█"


def apportion(sizes: Sequence[int], width: int) -> list[int]:
    """Cells for each size that add up to `width`. Whatever is there at all gets one, while there are enough."""
    total = sum(sizes)
    if not total:
        return [0] * len(sizes)
    counts = [int(size > 0 and width >= len(sizes)) for size in sizes]
    for _ in range(width - sum(counts)):
        counts[max(range(len(sizes)), key=lambda index: sizes[index] * width - counts[index] * total)] += 1
    return counts


def gauge(used: int, reserved: int, width: int) -> str:
    filled, rest = apportion([used, max(reserved - used, 0)], width)
    return USED * filled + PROMISED * rest


def resample(values: Sequence[int], width: int) -> list[int]:
    """Exactly `width` values. Each is the highest of those it stands for, so that no peak is lost."""
    edges = [index * len(values) // width for index in range(width + 1)]
    return [max(values[edges[index] : max(edges[index + 1], edges[index] + 1)]) for index in range(width)]


def area(points: Sequence[tuple[int, int]], top: int, height: int) -> list[str]:
    """Rows, from the top down, with a column for each (used, promised)."""

    def cell(used: int, promised: int, row: int) -> str:
        eighths = -(-used * height * 8 // max(top, 1)) - 8 * row
        covered = promised > 0 and (used + promised) * height >= (row + 0.5) * top
        if eighths > 0 and not covered:
            return EIGHTHS[min(eighths, 8) - 1]
        return USED if eighths >= 4 else PROMISED if covered else " "

    return ["".join(cell(*point, row) for point in points) for row in reversed(range(height))]


def over_time(sizes: Sequence[int], top: int, height: int, span: str) -> list[str]:
    """A column for each size, with both axes. `span` labels the end of the time axis."""
    rows = area([(size, 0) for size in sizes], top, height)
    labels = {0: format_size(top), height // 2: format_size(top / 2)}
    return [
        *(f"{labels.get(index, ''):>7} │{row}".rstrip() for index, row in enumerate(rows)),
        f"{0:>7} └{'─' * len(sizes)}",
        f"{'':9}0s{span:>{len(sizes) - 2}}",
    ]
