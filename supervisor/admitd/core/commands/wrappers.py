"""Programs whose job is to run the command that follows their own options."""

from typing import NamedTuple

from admitd.core.commands.options import Words, split_options


class Wrapper(NamedTuple):
    valued: str = ""  # the options that take a value
    operands: int = 0  # how many words lie between the options and the command, such as timeout's duration
    script: str = ""  # the options whose value is a command line
    inert: str = ""  # the options with which it runs no command
    packages: bool = False  # whether the command may carry a version, as in `tsc@5`


_UV = (
    "-p -w -C -P -f -i --python --with --with-editable --with-requirements --from --project --directory --package "
    "--extra --group --only-group --no-group --env-file --index --index-url --default-index --cache-dir --color"
)
_NPX = Wrapper("-p -w --package --workspace --prefix", script="-c --call", packages=True)
_CONDA = Wrapper("-n -p --name --prefix --cwd")

# A key of two words is a program and its subcommand.
_WRAPPERS = {
    "bundle exec": Wrapper(),
    "bunx": _NPX,
    "busybox": Wrapper(),
    "ccache": Wrapper(inert="-s -z -c -C -M -o -p"),
    "chronic": Wrapper(),
    "chrt": Wrapper(operands=1, inert="-p --pid"),
    "conda run": _CONDA,
    "direnv exec": Wrapper(operands=1),
    "doas": Wrapper("-u -C"),
    "eatmydata": Wrapper(),
    "env": Wrapper("-u -C -a --unset --chdir --argv0", script="-S --split-string"),
    "fakeroot": Wrapper("-i -s -l"),
    "flock": Wrapper("-w -E --wait --timeout --conflict-exit-code", operands=1, script="-c --command"),
    "ionice": Wrapper("-c -n --class --classdata", inert="-p -P -u"),
    "mamba run": _CONDA,
    "micromamba run": _CONDA,
    "nice": Wrapper("-n --adjustment"),
    "nohup": Wrapper(),
    "npm exec": _NPX,
    "npx": _NPX,
    "numactl": Wrapper("-C -N -i -m -p"),
    "pdm run": Wrapper("-p --project --venv"),
    "pipenv run": Wrapper(),
    "pipx run": Wrapper("--spec --python", packages=True),
    "pnpm dlx": _NPX,
    "pnpm exec": Wrapper(),
    "poetry run": Wrapper(),
    "prlimit": Wrapper(inert="-p --pid"),
    "rustup run": Wrapper(operands=1),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "sudo": Wrapper("-u -g -p -C -D -R -T -U --user --group --prompt --chdir", inert="-l -v -e"),
    "taskset": Wrapper(operands=1, inert="-p --pid"),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-k -s --kill-after --signal", operands=1),
    "unbuffer": Wrapper(),
    "uv run": Wrapper(_UV),
    "uvx": Wrapper(_UV, packages=True),
    "xvfb-run": Wrapper("-e -f -n -p -s -w --server-args --server-num"),
    "yarn dlx": _NPX,
    "yarn exec": Wrapper(),
}
_XARGS = frozenset(
    [
        "-a",
        "-d",
        "-E",
        "-I",
        "-L",
        "-n",
        "-P",
        "-s",
        "--arg-file",
        "--delimiter",
        "--max-args",
        "--max-procs",
        "--max-chars",
    ]
)
_FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})


def unwrap(name: str, arguments: Words) -> Words:
    """The command that a wrapper runs. It is empty if `name` is no wrapper, or is given no command."""
    if arguments and (wrapper := _WRAPPERS.get(f"{name} {arguments[0]}")):
        arguments = arguments[1:]
    elif not (wrapper := _WRAPPERS.get(name)):
        return ()
    scripts = wrapper.script.split()
    valued = wrapper.valued.split() + scripts
    options, command = split_options(arguments, valued)
    if wrapper.operands:
        later, command = split_options(command[wrapper.operands :], valued)
        options |= later
    if not options.keys().isdisjoint(wrapper.inert.split()):
        return ()
    for option in scripts:
        if option in options:
            return ("sh", "-c", options[option] + (' "$@"' if command else ""), "sh", *command)
    while command and ("=" in command[0] or command[0] == "-") and not wrapper.packages:
        command = command[1:]
    if command and name == "uv" and ("-m" in options or command[0].endswith(".py")):
        return ("python", "-m", *command) if "-m" in options else ("python", *command)
    if command and wrapper.packages:
        return (command[0].rpartition("/")[2].partition("@")[0].partition("==")[0], *command[1:])
    return command


def repeated_commands(name: str, arguments: Words) -> list[Words]:
    """The commands that xargs or find runs for each item. Unlike a wrapper, these also count as programs themselves."""
    if name == "xargs":
        return [split_options(arguments, _XARGS)[1]]
    commands: list[Words] = []
    if name == "find":
        start = None
        for index, word in enumerate(arguments):
            if start is None and word in _FIND_ACTIONS:
                start = index + 1
            elif start is not None and word in (";", "+"):
                commands.append(arguments[start:index])
                start = None
    return commands
