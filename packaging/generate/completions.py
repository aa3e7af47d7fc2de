"""Completion for bash, zsh and fish. None of it calls the daemon, since a Tab should not start one."""

from shlex import quote
from typing import NamedTuple

from sources import daemon_options

from admitd.cli.grammar import VERBS, Option, Verb

HELP = Option("help", None, "say how to use it")
PATHS = ("FILE", "FOLDER", "PATH")


class Program(NamedTuple):
    """`verbs` has an entry for each run of words that can follow the name, the empty one too."""

    name: str
    verbs: dict[str, Verb]

    def children(self, path: str) -> dict[str, str]:
        split = {name: name.rpartition(" ") for name in self.verbs if name}
        return {word: self.verbs[name].help for name, (parent, _, word) in split.items() if parent == path}

    def options(self, path: str) -> tuple[Option, ...]:
        return (*self.verbs[path].options, HELP)

    def operands(self, path: str) -> str:
        """What to offer for a word that is not an option: verb, command, file or nothing."""
        written = self.verbs[path].operands
        if self.children(path):
            return "verb"
        return "command" if "COMMAND" in written else "file" if any(each in written for each in PATHS) else "nothing"

    def before_command(self, path: str) -> int:
        return max(len(self.verbs[path].operands.split()) - 1, 0)


def admit() -> Program:
    groups = {name.split()[0] for name in VERBS if " " in name} - VERBS.keys()
    verbs = {"": Verb("", "", Option("version", None, "print the version"))} | VERBS
    for group in sorted(groups):
        verbs[group] = Verb("", ", ".join(name.split()[1] for name in VERBS if name.startswith(f"{group} ")))
    return Program("admit", verbs)


def admitd() -> Program:
    return Program("admitd", {"": Verb("", "", *daemon_options())})


def _spellings(option: Option) -> list[str]:
    return [f"--{option.name}", *([f"-{option.short}"] if option.short else [])]


def _takes_word(option: Option) -> bool:
    return bool(option.value and not option.bare)


BASH = """\
_@NAME@_verb() {
  case $1 in
@CASES@
    *) return 1 ;;
  esac
}

_@NAME@() {
  local verb= verbs options valued paths operands before word i previous= current=${COMP_WORDS[COMP_CWORD]}
  COMPREPLY=()
  _@NAME@_verb ''
  for ((i = 1; i <= COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    # bash makes three words of --uses=model:x, and of model:x.
    if [[ $word == [=:] ]]; then
      [[ $word == = ]] && previous=${COMP_WORDS[i - 1]} || previous=:
      ((i < COMP_CWORD)) || current=
    elif [[ $previous ]]; then
      ((i == COMP_CWORD)) || previous=
    elif [[ $operands == command && $word == -- ]] && ((i < COMP_CWORD)); then
      _@NAME@_command $((i + 1))
      return
    elif [[ $word == -* ]]; then
      ((i < COMP_CWORD)) && [[ " $valued " == *" $word "* ]] && previous=$word
    elif [[ $operands == command ]] && ((before-- == 0)); then
      _@NAME@_command "$i"
      return
    elif [[ $operands == verb ]] && ((i < COMP_CWORD)); then
      verb=${verb:+$verb }$word
      _@NAME@_verb "$verb" || return 0
    fi
  done
  if [[ $previous ]]; then
    [[ " $paths " != *" $previous "* ]] || _@NAME@_files
  elif [[ $current == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$current")
  elif [[ $operands == verb ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$verbs" -- "$current")
  elif [[ $operands == file ]]; then
    _@NAME@_files
  fi
}

_@NAME@_files() {
  compopt -o filenames 2>/dev/null
  mapfile -t COMPREPLY < <(compgen -f -- "$current")
}

_@NAME@_command() {
  if declare -F _command_offset >/dev/null; then
    _command_offset "$1"
  elif (($1 == COMP_CWORD)); then
    mapfile -t COMPREPLY < <(compgen -c -- "$current")
  else
    _@NAME@_files
  fi
}

complete -F _@NAME@ @NAME@
"""


def bash(program: Program) -> str:
    def case(path: str) -> str:
        options = program.options(path)
        values = {
            "verbs": program.children(path),
            "options": [f"--{option.name}" for option in options],
            "valued": [word for option in options if _takes_word(option) for word in _spellings(option)],
            "paths": [word for option in options if option.value in PATHS for word in _spellings(option)],
            "operands": [program.operands(path)],
            "before": [str(program.before_command(path))],
        }
        assignments = " ".join(f"{name}={quote(' '.join(words))}" for name, words in values.items())
        return f"    {quote(path)}) {assignments} ;;"

    return BASH.replace("@NAME@", program.name).replace("@CASES@", "\n".join(map(case, program.verbs)))


def _zsh_option(option: Option) -> list[str]:
    about = option.help.replace("[", r"\[").replace("]", r"\]")
    label = (option.value or "").replace(":", r"\:")
    value = f"{':' * (1 + bool(option.bare))}{label}:{'_files' if option.value in PATHS else ' '}" if label else ""
    joins = {True: "=-" if option.bare else "=", False: "+"}
    return [
        f"{'*' * option.repeats}{word}{joins[word.startswith('--')] if value else ''}[{about}]{value}"
        for word in _spellings(option)
    ]


def zsh(program: Program) -> str:
    def function(path: str) -> str:
        return "_".join(["", program.name, *path.split()]) + "_words"

    def define(path: str) -> str:
        specs = [spec for option in program.options(path) for spec in _zsh_option(option)]
        kind, after = program.operands(path), ""
        if kind == "verb":
            specs += ["1: :->verb", "*:: :->rest"]
            verbs = " ".join(quote(f"{word}:{about}") for word, about in program.children(path).items())
            call = function(f"{path} ${{words[1]}}")
            after = (
                f"  local -a verbs=({verbs})\n  case $state in\n    verb) _describe verb verbs ;;\n"
                f"    rest) (( $+functions[{call}] )) && {call} ;;\n  esac\n"
            )
        elif kind == "command":
            specs += [*[":operand: "] * program.before_command(path), "(-)*:::command:_normal"]
        elif kind == "file":
            specs.append("*:file:_files")
        arguments = " \\\n    ".join(["_arguments -S", *map(quote, specs)])
        head = f"{function(path)}() {{\n  local context state state_descr line\n  local -A opt_args\n"
        return f"{head}  {arguments} && return\n{after}}}\n"

    return "\n".join([f"#compdef {program.name}\n", *map(define, program.verbs), f"{function('')}\n"])


FISH = """\
# Prints the verb so far. Once a command has begun, it prints "command" and the number of words before that.
function __@NAME@_place
    set -l verb
    set -l skip
    set -l operands 0
    set -l words (commandline -opc)
    for index in (seq 2 (count $words))
        set -l word $words[$index]
        if set -q skip[1]
            set skip
        else if contains -- "$verb $word" @VALUED@
            set skip yes
        else if contains -- (string join ' ' -- $verb $word) @VERBS@
            set -a verb $word
        else if test "$word" = --; and string match -q -- "$verb:*" @COMMANDS@
            printf '%s\\n' command $index
            return
        else if not string match -q -- '-*' $word
            if contains -- "$verb:$operands" @COMMANDS@
                printf '%s\\n' command (math $index - 1)
                return
            end
            set operands (math $operands + 1)
        end
    end
    if not set -q skip[1]; and contains -- "$verb:$operands" @COMMANDS@
        and not string match -q -- '-*' (commandline -ct)
        printf '%s\\n' command (count $words)
    else
        echo "$verb"
    end
end

function __@NAME@_at
    set -l place (__@NAME@_place)
    test "$place[1]" = "$argv[1]"
end

function __@NAME@_command
    set -l words (commandline -opc)
    set -e words[1..(__@NAME@_place)[2]]
    set -l current (commandline -ct)
    complete -C (string join ' ' -- (string escape -- $words) "$current")
end

complete -c @NAME@ -f
complete -c @NAME@ -n '__@NAME@_at command' -a '(__@NAME@_command)'
"""


def _fish_quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def fish(program: Program) -> str:
    valued, commands, lines = [], [], []
    for path in program.verbs:
        start = f'complete -c {program.name} -n "__{program.name}_at {_fish_quote(path)}"'
        lines += [f"{start} -a {word} -d {_fish_quote(about)}" for word, about in program.children(path).items()]
        for option in program.options(path):
            value = " -rF" if option.value in PATHS else " -x" if _takes_word(option) else ""
            short = f" -s {option.short}" if option.short else ""
            lines.append(f"{start} -l {option.name}{short}{value} -d {_fish_quote(option.help)}")
            valued += [f"{path} {word}" for word in _spellings(option) if _takes_word(option)]
        if program.operands(path) == "file":
            lines.append(f"{start} -F")
        elif program.operands(path) == "command":
            commands.append(f"{path}:{program.before_command(path)}")
    head = FISH.replace("@NAME@", program.name)
    for mark, words in (("@VALUED@", valued), ("@VERBS@", program.verbs), ("@COMMANDS@", commands)):
        head = head.replace(mark, " ".join(map(_fish_quote, words)))
    return head + "\n".join(lines) + "\n"
