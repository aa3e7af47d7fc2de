"""The parts of docs/ that stand between `<!-- generated: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable
from pathlib import Path

import catalog
from sources import CHECKOUT, about_verb, config_sections, daemon_options, sentence

from admitd.cli.grammar import RUNS, VERBS, Option
from admitd.cli.help import EXIT_STATUS, spelling
from admitd.cli.parse import usage
from admitd.core.errors import ERRORS
from admitd.core.job.lifecycle import diagram
from admitd.daemon.storage.journal import MESSAGE_IDS
from admitd.ledger.schema import VERSION
from admitd.protocol.methods import METHODS

MARKED = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [head, ("---",) * len(head), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines)


def _options(options: Iterable[Option]) -> str:
    rows = [(f"`{spelling(each)}`", sentence(each.help) + " May be repeated." * each.repeats) for each in options]
    return _table(("Option", "Meaning"), rows)


def _verbs() -> str:
    rows = []
    for name in VERBS:
        about, own = about_verb(name)
        options = [f"`{spelling(option)}`: {option.help}" for option in own]
        rows.append(
            (f"`{usage(name).removeprefix('usage: admit ').replace(' [OPTIONS]', '')}`", about, "<br>".join(options))
        )
    return _table(("Verb", "What it does", "Its own options"), rows)


def _config() -> str:
    return "\n\n".join(
        f"### [{section}]\n\n"
        + _table(("Key", "Default", "Meaning"), [(f"`{key.name}`", key.default, key.meaning) for key in keys])
        for section, keys in config_sections().items()
    )


PARTS = {
    "verbs": _verbs,
    "request-options": lambda: _options(RUNS),
    "daemon-options": lambda: _options(daemon_options()),
    "exit-status": lambda: _table(("Status", "Meaning"), [(key, sentence(text)) for key, text in EXIT_STATUS.items()]),
    "config": _config,
    "methods": lambda: _table(("Method", "What it does"), [(f"`{name}`", each.doc) for name, each in METHODS.items()]),
    "errors": lambda: _table(("Error", "Meaning"), [(f"`{name}`", each.__doc__) for name, each in ERRORS.items()]),
    "lifecycle": lambda: f"```mermaid\n{diagram()}\n```",
    "ledger-version": lambda: f"The current format version is {VERSION}.",
    "message-ids": lambda: _table(
        ("Kind", "`MESSAGE_ID`", "The execution or scope"),
        [(kind, f"`{id}`", catalog.ENTRIES[kind][0]) for kind, id in MESSAGE_IDS.items()],
    ),
}


def stale_pages() -> dict[Path, str]:
    """The pages that are out of date, with the text that each should have."""
    found = {}
    for page in sorted((CHECKOUT / "docs").glob("*.md")):
        old = page.read_text(encoding="utf-8")
        if (new := MARKED.sub(lambda part: f"{part[1]}{PARTS[part[2]]()}\n{part[3]}", old)) != old:
            found[page] = new
    return found
