"""Hides the parts of temporary paths that change from one run of a command to the next."""

import re

from admitd.core.commands.budget import MAX_SCRIPT
from admitd.core.commands.options import Words

MARKER = "<tmp>"
_MAX_PATHS = 256

_PART = r"""[^\s'"`:;,=()<>|&]"""
# A runner of GitHub Actions keeps each step's script in WORK/_temp.
_FOLDER = rf"/tmp|/var/tmp|/dev/shm|/run/user/\d+|\$TMPDIR|\$\{{TMPDIR\}}|/{_PART}*?/_temp"
_PATH = re.compile(rf"(?<!{_PART})(-[A-Za-z]|@)?(?:{_FOLDER})/({_PART}+)")
_HINT = re.compile(r"/tmp/|/shm/|/run/user/|/_temp/|TMPDIR")
# Marks of a name that a program made up, such as `tmpk3_x.py`, `cc8Hq2.s` or `out-31337.log`.
_GENERATED = re.compile(r"^tmp|\d{4}|[0-9a-f]{8}|\d[A-Za-z]|[A-Z][A-Z\d]|[a-z][A-Z]\w{,2}(?:[A-Z\d.]|$)")


def hide_temporary(words: Words) -> Words:
    """`/tmp/tmp.Xq3/parser.cc` becomes `<tmp>/parser.cc`, so that files in a temporary checkout stay distinct."""
    text = " ".join(words)
    if len(text) > MAX_SCRIPT or not 0 < len(_HINT.findall(text)) <= _MAX_PATHS:
        return words
    return tuple(_PATH.sub(_replacement, word) for word in words)


def is_throwaway(path: str) -> bool:
    """Whether a file is temporary and has a generated name, which says nothing about what is in it."""
    return bool(_GENERATED.search(path.rpartition("/")[2][:256])) and hide_temporary((path,)) == (MARKER,)


def _replacement(path: re.Match[str]) -> str:
    name = path[2].rpartition("/")[2]
    kept = f"/{name}" if "." in name and not _GENERATED.search(name[:256]) else ""
    return (path[1] or "") + MARKER + kept
