"""Where the real bash is, and what it would do with a command line."""

from __future__ import annotations

import os

from admitd.core.errors import AdmitError
from admitd.keeper.launch import candidates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


def find(environment: Mapping[bytes, bytes]) -> bytes:
    """The first compiled `bash` on PATH. A script of that name may be admit-bash itself, or may call it."""
    for path in (*candidates(b"bash", environment), b"/usr/bin/bash", b"/bin/bash"):
        if path.startswith(b"/") and os.access(path, os.X_OK) and _is_compiled(path):
            return path
    raise AdmitError("there is no bash on PATH, nor in /usr/bin or /bin; install it")


def _is_compiled(path: bytes) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


class Invocation:
    """Bash takes its long options first, then its letters, and then a command or a script."""

    def __init__(self, arguments: Sequence[bytes]) -> None:
        rest, letters = list(arguments[::-1]), b""
        self.only_informs = False
        while rest and rest[-1].startswith((b"-", b"+")):
            word = rest.pop()
            if word in (b"-", b"--"):
                break
            name = word.lstrip(b"-")  # a long option may have a single dash
            if name in (b"help", b"version"):
                self.only_informs = True
            elif name in (b"init-file", b"rcfile"):
                del rest[-1:]
            elif not word.startswith(b"--") and name not in _LONG_OPTIONS:
                letters += word[1:] if word.startswith(b"-") else b""
                del rest[max(len(rest) - word.lower().count(b"o"), 0) :]  # each -o and -O takes a word
        has_command = b"c" in letters
        self.script = rest[-1] if rest and not has_command and b"s" not in letters else None
        reads_stdin = not has_command and self.script is None
        self.is_session = reads_stdin and (b"i" in letters or (os.isatty(0) and os.isatty(2)))


_LONG_OPTIONS = (b"debugger", b"login", b"noediting", b"noprofile", b"norc", b"posix", b"restricted", b"verbose")
