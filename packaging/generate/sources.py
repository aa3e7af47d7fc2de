"""The verbs, the daemon's options and the config's keys, in the form that the generators need."""

from pathlib import Path
from typing import NamedTuple

from admitd.cli.grammar import RUNS, VERBS, Option
from admitd.daemon.main import parser

CHECKOUT = Path(__file__).resolve().parents[2]


class Key(NamedTuple):
    name: str
    meaning: str
    default: str


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def about_verb(name: str) -> tuple[str, list[Option]]:
    """What it does, and the options to list with it. The request options are listed once for all verbs."""
    verb = VERBS[name]
    lacks = [f"`--{option.name}`" for option in RUNS if option not in verb.options]
    if len(lacks) > len(RUNS) // 2:
        return sentence(verb.help), list(verb.options)
    listed = " and ".join(filter(None, [", ".join(lacks[:-1]), *lacks[-1:]]))
    note = f"It takes the request options{', except ' + listed if lacks else ''}."
    return f"{sentence(verb.help)} {note}", [option for option in verb.options if option not in RUNS]


def daemon_options() -> tuple[Option, ...]:
    return tuple(
        Option(action.option_strings[-1][2:], action.metavar, action.help)
        for action in parser()._actions
        if action.dest != "help"
    )


def config_sections() -> dict[str, list[Key]]:
    """From the commented config. A key's value is its default, unless a comment says `Default:`."""
    sections: dict[str, list[Key]] = {}
    comments: list[str] = []
    for line in (CHECKOUT / "packaging/config.toml").read_text().splitlines():
        if line.startswith("# "):
            comments.append(line[2:])
            continue
        if line.startswith(("[", "#[")):
            keys = sections[line.strip("#[]")] = []
        elif line:
            name, _, value = line[1:].partition(" = ")
            meaning, _, default = " ".join(comments).partition(" Default: ")
            if default:
                meaning += f" Example: `{value}`."
            keys.append(Key(name, meaning, default.removesuffix(".") or f"`{value}`"))
        comments = []
    return sections
