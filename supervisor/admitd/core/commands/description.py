"""Follows a command through shells and wrappers to the programs that do its work."""

import re
import shlex
from functools import lru_cache
from typing import NamedTuple

from admitd.core.commands.budget import MAX_SCRIPT, Budget, NotUnderstood
from admitd.core.commands.harnesses import typed_command
from admitd.core.commands.options import Words, split_options
from admitd.core.commands.quoting import unquote
from admitd.core.commands.subcommands import script_of, subcommand_of
from admitd.core.commands.temporary import hide_temporary, is_throwaway
from admitd.core.commands.wrappers import repeated_commands, unwrap
from admitd.core.text import shorten

MAX_PROGRAMS = 32
MAX_WORDS = 256  # of one command; the rest are ignored
MAX_TITLE = 4096
MAX_DEPTH = 16  # of shells, wrappers and evals inside each other

_BOURNE_SYNTAX_SHELLS = frozenset({"admit-bash", "ash", "bash", "dash", "ksh", "mksh", "sh", "zsh"})
_SHELL_OPTIONS = frozenset({"-o", "+o", "-O", "+O", "--rcfile", "--init-file"})
_BUILTIN_NAMES = (
    ": [ alias bg bind break caller cd compgen complete continue declare dirs disown echo enable exit export false "
    "fg getopts hash help history jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly "
    "return set setopt shift shopt test times trap true type typeset ulimit umask unalias unset unsetopt wait } fi done"
)
_BUILTINS = frozenset(_BUILTIN_NAMES.split())
# After `time`, the grammar takes a compound command's reserved words for the names of commands.
_PREFIXES = frozenset(
    ["!", "{", "builtin", "command", "coproc", "do", "elif", "else", "exec", "if", "then", "time", "until", "while"]
)
_LOOP_WORDS = frozenset({"for", "until", "while"})
_ASSIGNMENT = re.compile(r"\w+\+?=")
_COMPUTED = re.compile(r"[$`*?(){}]")
_PARAMETER = re.compile(r'"?\$\{?([0-9@*])\}?"?')
# Files that only set up an environment: a harness's snapshot of the user's shell, a profile, or a virtual environment.
_SET_UP = re.compile(r"shell[-_]snapshots/|(?:^|/)(?:activate|\.?env|\.bashrc|\.?(?:bash_)?profile|nvm\.sh)$")


class Program(NamedTuple):
    name: str  # without its folder
    subcommand: str  # `build` for cargo, the script or module for an interpreter, or ""
    arguments: tuple[str, ...]  # equal whenever the same command is typed again


class Description(NamedTuple):
    title: str  # the command as it was typed, in wire text; it may have several lines
    programs: tuple[Program, ...]  # in the order in which they are written, without repeats and shell builtins
    understood: bool  # if not, there are no programs
    loops: bool  # it has a loop or runs unseen shell code, so it may last long whatever its programs are


@lru_cache(maxsize=2)  # a new request is described for its title, and again for its estimate
def describe(argv: tuple[str, ...]) -> Description:
    reader = _Reader()
    try:
        reader.command(argv, None, 0)
    except NotUnderstood:
        understood = False
    else:
        understood = bool(argv)
    title = shorten(reader.title, MAX_TITLE) or quoted(argv)
    return Description(title, tuple(reader.programs) if understood else (), understood, reader.loops)


def quoted(argv: Words, width: int = MAX_TITLE) -> str:
    """The start of a command, as it would be written for a shell."""
    words = []
    room = width
    for word in argv:
        words.append(shlex.quote(word[: room + 1]))
        if (room := room - len(word) - 1) < 0:
            break
    return shorten(" ".join(words), width)


class _Reader:
    def __init__(self) -> None:
        self.title = ""
        self.programs: dict[Program, None] = {}
        self.loops = False
        self._budget = Budget()
        self._functions: set[str] = set()

    def command(self, words: Words, stdin: str | None, depth: int) -> None:
        """Follow a command that names an executable file."""
        if not words:
            return
        name, arguments = words[0].rpartition("/")[2], words[1:MAX_WORDS]
        self._budget.spend(4 + len(arguments))
        if depth > MAX_DEPTH or not name or _COMPUTED.search(name):
            raise NotUnderstood
        if name in _BOURNE_SYNTAX_SHELLS:
            self._shell(name, arguments, stdin, depth)
        elif inner := unwrap(name, arguments):
            self.command(inner, stdin, depth + 1)
        elif (script := script_of(name, arguments)) is None:
            self._add(name, subcommand_of(name, arguments), arguments)
            for each in repeated_commands(name, arguments):
                self.command(each, None, depth + 1)
        elif script == "-":  # the code on standard input is what tells one such run from another
            self._add(name, "", arguments if stdin is None else (*arguments, stdin))
        else:
            self._add_script(name, script, arguments)

    def _add(self, name: str, subcommand: str, arguments: Words) -> None:
        self._budget.spend(sum(map(len, arguments)) // 256 if self.programs else 0)
        self.programs[Program(name, subcommand, hide_temporary(arguments))] = None
        if len(self.programs) > MAX_PROGRAMS:
            raise NotUnderstood

    def _add_script(self, name: str, path: str, arguments: Words) -> None:
        if is_throwaway(path):  # such as a CI runner's step, which would look the same as every other step
            raise NotUnderstood
        self._add(name, path.rpartition("/")[2], arguments)

    def _shell(self, name: str, arguments: Words, stdin: str | None, depth: int) -> None:
        options, operands = split_options(arguments, _SHELL_OPTIONS)
        if "-c" in options and operands:
            script = operands[0]
            if len(script) <= MAX_SCRIPT:
                script = typed_command(script, self._budget)
            if depth == 0 and len(operands) == 1:
                self.title = script.strip()
            self._script(script, operands[1:], stdin, depth + 1)
        elif operands and operands[0] != "-" and "-s" not in options:
            self._add_script(name, operands[0], arguments)
        elif stdin is not None:
            self._script(stdin, (name, *operands), None, depth + 1)
        else:
            raise NotUnderstood

    def _script(self, text: str, parameters: Words, stdin: str | None, depth: int) -> None:
        from admitd.core.commands.syntax import parse  # a daemon that is never sent a script never loads the parser

        if depth > MAX_DEPTH:
            raise NotUnderstood
        self._budget.scan(text)
        script = parse(text, self._budget)
        self.loops |= script.loops
        self._functions |= script.functions
        for command in script.commands:
            words = tuple(each for word in command.words for each in self._expand(word, parameters))
            self._statement(words, parameters, stdin if command.stdin is None else command.stdin, depth)

    def _expand(self, word: str, parameters: Words) -> Words:
        """Only the script's own arguments are known, as in `sh -c 'exec "$@"' sh make`."""
        if parameters and (parameter := _PARAMETER.fullmatch(word)):
            self._budget.spend(len(parameters))
            return parameters[int(parameter[1]) :][:1] if parameter[1].isdigit() else parameters[1:]
        return (unquote(word, self._budget),)

    def _statement(self, words: Words, parameters: Words, stdin: str | None, depth: int) -> None:
        """Follow a command in a script, where its name may also be that of a builtin or a function."""
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.match(words[0])):
            self._budget.spend()
            self.loops |= words[0] in _LOOP_WORDS
            options, rest = split_options(words[1:], ("-a", "-f", "-o"))
            words = () if words[0] == "command" and options.keys() & {"-v", "-V"} else rest
        match words:
            case ("eval", *code):
                self._evaluate(" ".join(code), parameters, depth)
            case ("trap", code, _, *_) if not code.startswith("-"):
                self._evaluate(code, parameters, depth)
            case ("source" | ".", path, *_):
                self.loops |= not _SET_UP.search(path)
            case ("for", *_):
                self.loops = True
            case (name, *_) if name not in _BUILTINS and name not in self._functions:
                self.command(words, stdin, depth)

    def _evaluate(self, code: str, parameters: Words, depth: int) -> None:
        if code.startswith(("$", "`")):  # as in `eval "$(ssh-agent)"`
            self.loops = True
        else:
            self._script(code, parameters, None, depth + 1)
