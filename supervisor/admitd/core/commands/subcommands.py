"""The word that says which kind of work a program does: `build` for cargo, or the script for an interpreter."""

from typing import NamedTuple

from admitd.core.commands.options import Words, split_options


class Interpreter(NamedTuple):
    valued: str  # the other options that take a value
    inline: str = ""  # the options whose value is code
    module: str = ""  # the options whose value names what to run


_PYTHON = Interpreter("-W -X", inline="-c", module="-m")
_NODE = Interpreter("-r -C --require --import --loader --conditions --env-file", "-e -p --eval --print", "--run")
_INTERPRETERS = {
    "java": Interpreter("-cp -classpath -D -X -p --class-path --module-path --add-opens --add-modules", "", "-jar -m"),
    "julia": Interpreter("-p -t --threads", inline="-e -E"),
    "node": _NODE,
    "perl": Interpreter("-I -M", inline="-e -E"),
    "php": Interpreter("-c -d -S -t", inline="-r"),
    "pypy": _PYTHON,
    "python": _PYTHON,
    "Rscript": Interpreter("", inline="-e"),
    "ruby": Interpreter("-C -I -r", inline="-e"),
    "ts-node": _NODE,
    "tsx": _NODE,
}

# Programs whose first operand is a subcommand or a target, with the options that take a value before it. For any
# other program the first operand may be a file, so it has no subcommand.
_MAKE = "-C -f -I -o -W --directory --file"
_GRADLE = "-p -x -D -P --project-dir --console"
_MAVEN = "-f -pl -s -D -P -T --file --projects"
_CONTAINERS = "-c -H --context --host"
_TOOLS = {
    "bun": "--cwd --filter",
    "cargo": "-C -Z --color --config",
    "docker": _CONTAINERS,
    "git": "-c -C --git-dir --work-tree",
    "gmake": _MAKE,
    "go": "-C",
    "gradle": _GRADLE,
    "gradlew": _GRADLE,
    "just": "-d -f",
    "kubectl": "-n --context --namespace",
    "make": _MAKE,
    "mvn": _MAVEN,
    "mvnw": _MAVEN,
    "ninja": "-C -d -f",
    "npm": "-w --prefix --workspace",
    "pnpm": "-C -F --dir --filter",
    "podman": _CONTAINERS,
    "uv": "--directory --project",
    "yarn": "--cwd",
}
_OTHER_TOOLS = (
    "admit apt apt-get bazel bazelisk bundle cabal composer conda deno docker-compose dotnet dune flutter gem gh "
    "helm mamba meson micromamba mix next ng nix nx pdm pip pipx poetry pre-commit rails rake ruff rustup sbt stack "
    "swift systemctl terraform turbo vite vitest zig"
)
_TOOLS |= dict.fromkeys(_OTHER_TOOLS.split(), "")
_PACKAGE_MANAGERS = frozenset({"bun", "npm", "pnpm", "yarn"})
_USUAL_SCRIPTS = frozenset({"build", "dev", "lint", "start", "test"})  # `npm test` is short for `npm run test`


def _unversioned(name: str) -> str:
    return name.rstrip("0123456789.")


def script_of(name: str, arguments: Words) -> str | None:
    """The file or module that an interpreter runs, "" for code in an argument, or "-" for code on standard input.

    It is None if `name` is not an interpreter.
    """
    if not (interpreter := _INTERPRETERS.get(_unversioned(name))):
        return None
    inline, module = interpreter.inline.split(), interpreter.module.split()
    options, operands = split_options(arguments, interpreter.valued.split() + inline + module, inline + module)
    for option, value in options.items():
        if option in inline:
            return ""
        if option in module:
            return value
    return operands[0] if operands else "-"


def subcommand_of(name: str, arguments: Words) -> str:
    if name == "cmake":
        return arguments[0] if arguments[:1] in (("--build",), ("--install",), ("-E",)) else ""
    if (valued := _TOOLS.get(_unversioned(name))) is None:
        return ""
    first, rest = _next_operand(arguments, valued.split())
    if name in _PACKAGE_MANAGERS:
        if first in ("run", "run-script"):
            return f"run {_next_operand(rest, valued.split())[0]}".rstrip()
        if first in _USUAL_SCRIPTS and name != "bun":
            return f"run {first}"
    return first


def _next_operand(words: Words, valued: list[str]) -> tuple[str, Words]:
    """Skips assignments such as `CC=clang`, and the number in `-j 4`."""
    while words := split_options(words, valued)[1]:
        first, words = words[0], words[1:]
        if "=" not in first and first[:1].isalpha():
            return ("" if "/" in first else first), words
    return "", ()
