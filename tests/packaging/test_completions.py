"""Completion in the real shells. bash and zsh complete only at a terminal, so they are typed at."""

import os
import select
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.harness import TIMEOUT

# What is typed, and the line after a Tab.
CASES = {
    "admit subm": "admit submit",
    "admit run --max-w": "admit run --max-wait",
    "admit run -m 2G --scr": "admit run -m 2G --scratch",
    "admit run --uses model:x --scr": "admit run --uses model:x --scratch",
    "admit run --uses=model:x --scr": "admit run --uses=model:x --scratch",
    "admit run --name only-pr": "admit run --name only-pr",
    "admit run -m 2G -- only-pr": "admit run -m 2G -- only-program",
    "admit run -q only-pr": "admit run -q only-program",
    "admit run -- only-program some-f": "admit run -- only-program some-file",
    "admit run -- only-program --scr": "admit run -- only-program --scr",
    "admit step build -- only-pr": "admit step build -- only-program",
    "admit batch -j 2 some-f": "admit batch -j 2 some-file",
    "admit plan --path some-f": "admit plan --path some-file",
    "admit show some-f": "admit show some-f",
    "admit work": "admit workspace",
    "admit breaker rep": "admit breaker report",
    "admit breaker report --retr": "admit breaker report --retry-after",
    "admit logs --fol": "admit logs --follow",
    "admitd --check": "admitd --check-config",
    "admitd --config some-f": "admitd --config some-file",
}
# Ctrl-T writes the line to descriptor 3, and empties it.
BASH = """
source "$SHARE"/bash-completion/completions/admit; source "$SHARE"/bash-completion/completions/admitd
bind -x '"\\C-t": echo "$READLINE_LINE" >&3; READLINE_LINE='
"""
ZSH = """
fpath=($SHARE/zsh/vendor-completions $fpath); autoload compinit; compinit -uD
tell() { print -r -- $BUFFER >&3; BUFFER= }; zle -N tell; bindkey '^T' tell
"""


def typed(shell, set_up, folder, env):
    with ExitStack() as stack:
        terminal, theirs = os.openpty()
        stack.callback(os.close, terminal)
        stack.callback(os.close, theirs)
        command = ["setsid", "--ctty", "sh", "-c", 'exec "$@" 3>&1 >&0 2>&0', "-", *shell]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, cwd=folder, env=env, bufsize=0)
        )
        stack.callback(process.kill)

        def answer(keys):
            os.write(terminal, keys.encode())
            while (ready := select.select([process.stdout, terminal], [], [], TIMEOUT)[0]) == [terminal]:
                os.read(terminal, 65536)
            assert ready, f"no answer to {keys!r}"
            return process.stdout.readline().decode().rstrip(" =\n")

        assert answer(f"{set_up}\necho ready >&3\n") == "ready"
        return {line: answer(f"{line}\t\x14") for line in CASES}


def asked_of_fish(folder, env):
    script = 'set -p fish_complete_path $SHARE/fish/vendor_completions.d; for l in $argv; echo (complete -C "$l"); end'
    command = ["fish", "--no-config", "-c", script, "--", *CASES]
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=3 * TIMEOUT)
    assert result.stderr == ""
    return {
        line: f"{line.rpartition(' ')[0]} {offer.split()[0]}" if offer else line
        for line, offer in zip(CASES, result.stdout.splitlines(), strict=True)
    }


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_tab(shell, generated, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "some-file").touch()
    (tmp_path / "bin").mkdir()
    for name in ("only-program", "admit", "admitd"):
        (tmp_path / "bin" / name).touch(0o755)
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    env = {"HOME": str(tmp_path), "PATH": path, "SHARE": str(generated / "share"), "TERM": "vt100"}
    if shell == "fish":
        assert asked_of_fish(tmp_path, env) == CASES
    else:
        flag, set_up = ("--norc", BASH) if shell == "bash" else ("-f", ZSH)
        assert typed([shell, flag, "-i"], set_up, tmp_path, env) == CASES
