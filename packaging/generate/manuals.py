"""The man pages."""

import re
from collections.abc import Iterable, Mapping

from sources import about_verb, config_sections, daemon_options, sentence

from admitd import __version__
from admitd.cli.grammar import RUNS, VERBS, Option
from admitd.cli.help import ABOUT, EXIT_STATUS, NOTATION, spelling
from admitd.cli.parse import usage
from admitd.cli.shell.settings import MAX_WAIT
from admitd.daemon.main import parser
from admitd.protocol import addresses

PAGES = ("admit(1)", "admit-bash(1)", "admitd.toml(5)", "admitd(8)")
USER_CONFIG = "$XDG_CONFIG_HOME/admitd/config.toml"


def _text(text: str) -> str:
    """Plain text, with `code` in bold."""
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace('"', r"\(dq")
    return r"\&" + re.sub("`(.*?)`", r"\\fB\1\\fR", text)


def _paragraphs(*texts: str) -> str:
    return "\n.PP\n".join(map(_text, texts))


def _items(items: Mapping[str, str]) -> str:
    return "\n".join(f".TP\n{_text(f'`{name}`')}\n{_text(text)}" for name, text in items.items())


def _options(options: Iterable[Option]) -> str:
    return _items({spelling(option): sentence(option.help) for option in options})


def _page(page: str, summary: str, sections: Mapping[str, str]) -> str:
    name, number = page.rstrip(")").split("(")
    others = _paragraphs(", ".join(each for each in PAGES if each != page), "The manual is in /usr/share/doc/admitd.")
    lines = [
        f'.TH {name.upper()} {number} "" "admitd {__version__}"',
        ".nh",
        ".ad l",
        ".SH NAME",
        rf"{name} \- {summary}",
    ]
    lines += [f".SH {title}\n{body}" for title, body in {**sections, "SEE ALSO": others}.items()]
    return "\n".join(lines) + "\n"


def _verb(name: str) -> str:
    about, own = about_verb(name)
    return f".SS {_text(usage(name).removeprefix('usage: '))}\n{_text(about)}\n{_options(own)}".rstrip()


def admit() -> str:
    return _page(
        "admit(1)",
        "run commands when they fit on the host",
        {
            "SYNOPSIS": _paragraphs("`admit run` [OPTIONS] -- COMMAND...", "`admit` VERB [OPTIONS] ..."),
            "DESCRIPTION": _paragraphs(ABOUT, NOTATION),
            "REQUEST OPTIONS": _options(RUNS),
            "VERBS": "\n".join(map(_verb, VERBS)),
            "EXIT STATUS": _text("For `run`, `wait` and `resume` it is the command's own, or:")
            + f"\n{_items({status: sentence(meaning) for status, meaning in EXIT_STATUS.items()})}",
            "ENVIRONMENT": _items(
                {
                    "ADMIT_SOCKET": f"The daemon's socket. Without it, admit uses {addresses.SYSTEM_SOCKET} if it "
                    "may, and otherwise a private daemon, which it starts if need be.",
                    "NO_COLOR": "Turns colour off.",
                }
            ),
        },
    )


def admit_bash() -> str:
    return _page(
        "admit-bash(1)",
        "run bash when its command fits on the host",
        {
            "SYNOPSIS": _paragraphs("`admit-bash` [ARGUMENTS OF BASH]"),
            "DESCRIPTION": _paragraphs(
                "A stand-in for bash, for coding agents and CI runners that let one choose their shell. It runs the "
                "first compiled bash on PATH as `admit run` would, so it may be linked into PATH under the name bash.",
                "An interactive session, `--version`, `--help` and a call from a command that admit-bash is already "
                "running become plain bash. Nothing else runs while no daemon can be reached.",
            ),
            "EXIT STATUS": _text("It is bash's own, or one of these, with a line on stderr that says what to do next:")
            + f"\n{_items({status: sentence(EXIT_STATUS[status]) for status in ('75', '125', '137')})}",
            "ENVIRONMENT": _items(
                {
                    "ADMIT_TENANT": "The tenant. The default is the name of the git checkout, or else of the folder.",
                    "ADMIT_MAX_WAIT": f"How long a command may wait, such as 30m. The default is {MAX_WAIT}.",
                    "ADMIT_SOCKET": "The daemon's socket, as in admit(1).",
                }
            ),
        },
    )


def admitd() -> str:
    return _page(
        "admitd(8)",
        "the admission daemon",
        {
            "SYNOPSIS": _paragraphs("`admitd` [OPTIONS]"),
            "DESCRIPTION": _paragraphs(
                parser().description,
                "Jobs outlive the daemon, and the next one adopts them, so `systemctl restart admitd` harms none. "
                "`journalctl ADMIT_ID=42` tells the story of execution 42.",
            ),
            "OPTIONS": _options(daemon_options()),
            "SIGNALS": _items(
                {
                    "SIGHUP": "Read the config again. If the new one is bad, the old one stays.",
                    "SIGTERM, SIGINT": "Exit, and leave the jobs running.",
                }
            ),
            "FILES": _items(
                {
                    addresses.SYSTEM_CONFIG: f"The config. A private daemon reads {USER_CONFIG}.",
                    addresses.SYSTEM_SOCKET: "The varlink socket, for root and the group admit.",
                    addresses.SYSTEM_STATE: "The ledger, the output of detached jobs, and workspaces. "
                    "A private daemon uses $XDG_STATE_HOME/admitd, or a folder below it on further hosts.",
                }
            ),
        },
    )


def config() -> str:
    sections = {
        f"[{section}]": _items({key.name: f"{key.meaning} Default: {key.default}." for key in keys})
        for section, keys in config_sections().items()
    }
    description = _paragraphs(
        "A TOML file in which every key is optional. `admitd --check-config` checks it, and SIGHUP applies it.",
        f"{NOTATION} Both need quotes.",
    )
    head = {"SYNOPSIS": _paragraphs(addresses.SYSTEM_CONFIG, USER_CONFIG), "DESCRIPTION": description}
    return _page("admitd.toml(5)", "the config of the admission daemon", head | sections)
