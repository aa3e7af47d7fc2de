"""What --help prints."""

import shutil
import textwrap

from admitd.cli.grammar import VERBS, Option
from admitd.cli.parse import UsageError, usage

ABOUT = "Commands wait until they fit in the host's memory and disk, and then run under limits."
NOTATION = "Sizes are like 512M, 1.5G or 4GiB, all base 1024. Times are like 90s, 5m or 1h30m."
EXIT_STATUS = {
    "75": "not admitted in time",
    "124": "timeout or deadline",
    "125": "refused, or admit's own failure",
    "126, 127": "the command cannot be run, or was not found",
    "137": "stopped for memory or disk",
}


def spelling(option: Option) -> str:
    value = "" if not option.value else f" [{option.value}]" if option.bare else f" {option.value}"
    return f"{f'-{option.short}, ' if option.short else ''}--{option.name}{value}"


def _table(rows: dict[str, str]) -> str:
    indent, width = max(map(len, rows)) + 4, max(min(shutil.get_terminal_size().columns, 110), 60)
    return "\n".join(
        textwrap.fill(text, width, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent)
        for name, text in rows.items()
    )


def text(topic: str | None) -> str:
    if verb := VERBS.get(topic or ""):
        parts = [usage(topic or ""), f"{verb.help[0].upper()}{verb.help[1:]}."]
        if verb.options:
            parts.append(_table({spelling(option): option.help for option in verb.options}))
        if any(option.value == "SIZE" for option in verb.options):
            parts.append(NOTATION)
        if topic in ("run", "wait", "resume"):
            parts.append(f"The exit status is the command's own, or:\n{_table(EXIT_STATUS)}")
        return "\n\n".join(parts)
    verbs = {name: verb.help for name, verb in VERBS.items() if topic in (None, name.split()[0])}
    if not verbs:
        raise UsageError(f"unknown verb {topic!r}; `admit --help` has them all")
    return f"usage: admit VERB [OPTIONS] ...\n\n{ABOUT}\n\n{_table(verbs)}\n\n`admit VERB --help` has a verb's options."
