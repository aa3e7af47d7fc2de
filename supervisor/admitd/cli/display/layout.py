"""Plain lines and columns that fit the terminal."""

from __future__ import annotations

import os
import sys
from unicodedata import combining, east_asian_width

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_ASCII = str.maketrans("▁▂▃▄▅▆▇█▒·…│└─", "__..==##+.~|+-")


def terminal_width() -> int | None:
    """None for a pipe or a file, whose lines are never cut."""
    try:
        columns = os.get_terminal_size(1).columns
    except OSError:
        return None
    return columns or 80


def encodable(text: str) -> str:
    """What stdout can take, in a locale that is not UTF-8."""
    encoding = sys.stdout.encoding if sys.stdout else "utf-8"
    if encoding.lower().startswith("utf"):
        return text
    return text.translate(_ASCII).encode(encoding, "replace").decode(encoding)


def emit(lines: Iterable[str]) -> None:
    print(encodable("".join(f"{line}\n" for line in lines)), end="")


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)


def clip(text: str, width: int | None) -> str:
    if width is None or cells(text) <= width:
        return text
    used = 0
    for index, each in enumerate(text):
        if (used := used + cells(each)) >= width:
            return text[:index] + "…" * (width > 0)
    return text


def flow(parts: Iterable[str], width: int | None, gap: str = " ") -> list[str]:
    """As many parts on each line as fit. A part is never split, so a path or a digest can be copied."""
    lines: list[str] = []
    for part in parts:
        if lines and (width is None or cells(lines[-1]) + len(gap) + cells(part) <= width):
            lines[-1] += gap + part
        else:
            lines.append(part)
    return lines


def hang(label: str, text: str, width: int | None) -> list[str]:
    """`text` after `label`, with further lines indented to match."""
    first, *rest = flow(text.split(" "), width and max(width - len(label), 20))
    return [(label + first).rstrip(), *(" " * len(label) + line for line in rest)]


class Columns:
    """A heading that starts with > is set to the right. Columns only widen, so rows can come a page at a time."""

    def __init__(self, *headings: str) -> None:
        self._right = [heading.startswith(">") for heading in headings]
        self.headings = [heading.removeprefix(">") for heading in headings]
        self._widths = [len(heading) for heading in self.headings]

    def lines(self, rows: Sequence[Sequence[str]], width: int | None, *, heading: bool = True) -> list[str]:
        self._widths = [max([least, *(cells(row[index]) for row in rows)]) for index, least in enumerate(self._widths)]
        return [clip(self._line(row), width) for row in ([self.headings, *rows] if heading else rows)]

    def _line(self, row: Sequence[str]) -> str:
        padded = []
        for text, size, right in zip(row[:-1], self._widths, self._right, strict=False):
            padding = " " * (size - cells(text))
            padded.append(padding + text if right else text + padding)
        return "  ".join([*padded, row[-1]]).rstrip()
