"""Reads a command line by the grammar. Importing argparse would take as long as all the rest of `admit run`."""

from __future__ import annotations

from admitd.cli.grammar import RUNS, VERBS
from admitd.client import request
from admitd.core.errors import AdmitError, InvalidRequest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from admitd.cli.grammar import Option
    from admitd.protocol.link import Json

_REQUEST_FIELDS = {option.name for option in RUNS} | {"path"}
_OTHER_NAMES = {"kill": "stop", "ls": "list", "ps": "list", "jobs": "list", "queue": "list", "info": "show"}


class UsageError(AdmitError):
    pass


class HelpWanted(Exception):
    def __init__(self, topic: str | None) -> None:
        self.topic = topic


class Arguments:
    def __init__(self, verb: str) -> None:
        self.verb = verb
        self.options: dict[str, Any] = {}
        self.operands: list[str] = []
        self.command: list[str] = []
        self.presumed: str | None = None  # an option that took a word as its value because a `--` follows

    def get(self, name: str) -> Any:
        return self.options.get(name)

    def number(self, index: int = 0) -> int:
        return _number(self.operands[index], self.verb)

    def execution(self, index: int = 0) -> int:
        return _execution(self.operands[index], self.verb)

    def executions(self) -> list[int]:
        return [_execution(word, self.verb) for word in self.operands]

    def numbers(self) -> list[int]:
        return [self.number(index) for index in range(len(self.operands))]

    def wants(self) -> Json:
        """The options that are fields of a request."""
        given = {name.replace("-", "_"): value for name, value in self.options.items() if name in _REQUEST_FIELDS}
        if given.pop("no_keep_background", False):
            if "keep_background" in given:
                raise UsageError("--keep-background and --no-keep-background contradict each other; give one of them")
            given["keep_background"] = False
        if "after" in given:
            given["after"] = [_execution(word, self.verb) for word in given["after"]]
        return request.parameters(given, lambda name: "--" + name.replace("_", "-"))

    def explain(self, error: InvalidRequest) -> str:
        """The daemon's refusal of a field, in terms of the option that was typed."""
        field, _, problem = error.message.partition(": ")
        name = (error.parameter or field).partition("[")[0].replace("_", "-")
        return f"--{name}: {problem}" if name in self.options else error.message


def _number(word: str, verb: str) -> int:
    if not (word.isascii() and word.isdecimal() and len(word) < 19 and int(word)):
        raise UsageError(f"{word!r} is not an id or a pid; {usage(verb)}")
    return int(word)


def _execution(word: str, verb: str) -> int:
    """An id, or a name that the daemon is asked about. Digits are always an id."""
    if not word or word.isdecimal():
        return _number(word, verb)
    from admitd.cli import calls

    return int(calls.call("Find", **request.parameters({"name": word}))["id"])


def usage(name: str) -> str:
    verb = VERBS[name]
    operands = verb.operands.replace("COMMAND", "-- COMMAND")
    return f"usage: admit {name}{' [OPTIONS]' if verb.options else ''} {operands}".rstrip()


def parse(words: list[str]) -> Arguments:
    name, rest = _verb(words)
    verb, found = VERBS[name], Arguments(name)
    names = verb.operands.split()
    before_command = len(names) - 1 if "COMMAND" in verb.operands else None
    rest.reverse()
    while rest:
        word = rest.pop()
        is_negative = word[1:].isdecimal() and names[len(found.operands) :] == ["N"]
        if word.startswith("-") and word not in ("-", "--") and not is_negative:
            _option(found, word, rest, len(names) - len(found.operands))
            continue
        plain = rest[::-1] if word == "--" else [word, *rest[::-1]] if len(found.operands) == before_command else None
        if plain is None:
            found.operands.append(word)
            continue
        if found.presumed and word != "--":
            raise UsageError(
                f"it is unclear whether {found.get(found.presumed)!r} belongs to --{found.presumed} or is the command; "
                f"put -- before the command, or write --{found.presumed}=REF"
            )
        count = len(plain) if before_command is None else before_command - len(found.operands)
        if before_command is not None and count > 0:
            raise UsageError(f"{names[len(found.operands)]} is missing; {usage(name)}")
        found.operands += plain[:count]
        found.command = plain[count:]
        break
    _check_operands(found, names)
    return found


def _verb(words: list[str]) -> tuple[str, list[str]]:
    if not words or words[0] in ("-h", "--help", "help"):
        raise HelpWanted(" ".join(words[1:]) or None)
    if words[0] in VERBS:
        return words[0], words[1:]
    if (pair := " ".join(words[:2])) in VERBS:
        return pair, words[2:]
    if f"{words[0]} list" in VERBS:
        if words[1:2] in (["-h"], ["--help"]):
            raise HelpWanted(words[0])
        if len(words) == 1 or words[1].startswith("-"):
            return f"{words[0]} list", words[1:]
        raise UsageError(f"unknown verb {pair!r}; {_instead(pair, VERBS) or f'see `admit {words[0]} --help`'}")
    if words[0].startswith("-"):
        raise UsageError(f"a verb comes first, not {words[0]!r}: write `admit VERB [OPTIONS]`, or see `admit --help`")
    meant = _OTHER_NAMES.get(words[0], words[0])
    advice = _instead(meant, VERBS) or "to run a command, write `admit run -- COMMAND`; `admit --help` has the verbs"
    raise UsageError(f"unknown verb {words[0]!r}; {advice}")


def _option(found: Arguments, word: str, rest: list[str], operands_due: int) -> None:
    options = VERBS[found.verb].options
    if word in ("-h", "--help"):
        raise HelpWanted(found.verb)
    if word.startswith("--"):
        spelled, equals, text = word.partition("=")
        option = next((each for each in options if each.name == spelled[2:]), None)
        value = text if equals else None
    else:
        spelled, value = word[:2], word[2:].removeprefix("=") or None
        option = next((each for each in options if each.short == word[1]), None)
        if option and value and not option.value:
            rest.append(f"-{value}")
            value = None
    if option is None:
        advice = _instead(spelled, [f"--{each.name}" for each in options]) or f"see `admit {found.verb} --help`"
        raise UsageError(f"unknown option {spelled!r}; {advice}")
    if not option.value:
        if value is not None:
            raise UsageError(f"{spelled} takes no value")
        found.options[option.name] = True
        return
    if value is None and option.bare:
        if not _is_value(found.verb, rest, operands_due):
            value = option.bare
        elif "--" in rest:
            found.presumed = option.name
    if value is None:
        if not rest or rest[-1].startswith("--"):
            raise UsageError(f"{spelled} needs a value: {option.value}")
        value = rest.pop()
    _store(found, option, value)


def _is_value(verb: str, rest: list[str], operands_due: int) -> bool:
    """For an option that may go without: the next word is its value unless an operand would then be missing."""
    if not rest or rest[-1].startswith("-"):
        return False
    if "COMMAND" in VERBS[verb].operands:
        return "--" in rest or verb == "plan"
    return len(rest) > operands_due or VERBS[verb].operands.startswith("[")


def _store(found: Arguments, option: Option, value: str) -> None:
    try:
        values = [option.kind(part) for part in (value.split(",") if option.repeats else [value])]
        if any(isinstance(each, float) and not abs(each) < 1e18 for each in values):
            raise ValueError
    except ValueError:
        raise UsageError(
            f"--{option.name}: {value!r} is not a{' whole' if option.kind is int else ''} number"
        ) from None
    found.options[option.name] = found.options.get(option.name, []) + values if option.repeats else values[0]


def _check_operands(found: Arguments, names: list[str]) -> None:
    given = len(found.operands) + bool(found.command)
    required = [name for name in names if not name.startswith("[")]
    if given < len(required):
        raise UsageError(f"{required[given].rstrip('.')} is missing; {usage(found.verb)}")
    if given > len(names) and not (names and "..." in names[-1]):
        raise UsageError(f"{found.operands[len(names)]!r} is one argument too many; {usage(found.verb)}")


def _instead(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    word, known = word.lower(), list(known)
    near = [each for each in known if sorted(each) == sorted(word)] or get_close_matches(word, known, 1, 0.7)
    return f"did you mean {near[0]}?" if near else None
