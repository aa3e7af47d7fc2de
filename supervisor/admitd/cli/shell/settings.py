"""The request that admit-bash makes. Its arguments are all bash's, so its own settings come from the environment."""

from __future__ import annotations

import os

from admitd.client import request
from admitd.core.text import printable, to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from admitd.protocol.link import Json

MAX_WAIT = "90s"  # agents usually give a command 120 s
_MAX_LABEL = 256
_STEP_VARIABLES = (b"GITHUB_REPOSITORY", b"GITHUB_WORKFLOW", b"GITHUB_JOB", b"GITHUB_ACTION")


def parameters(environment: Mapping[bytes, bytes], folder: bytes | None, script: bytes | None) -> Json:
    options = {
        "tenant": _label(environment.get(b"ADMIT_TENANT") or _project(folder or b"", environment.get(b"HOME"))),
        "name": _label(_actions_step(environment, script or b"")),
        "max_wait": _label(environment.get(b"ADMIT_MAX_WAIT", b"")) or MAX_WAIT,
    }
    return request.parameters(options, lambda name: f"ADMIT_{name.upper()}")


def _label(raw: bytes) -> str | None:
    return printable(to_wire(raw))[:_MAX_LABEL] or None


def _project(folder: bytes, home: bytes | None) -> bytes:
    """The name of the git checkout that holds the folder, or else its own. A home folder under git is no project."""
    if folder.startswith(b"/proc/"):  # Claude Code can run its own set-up scripts there
        return b""
    top = folder
    while top and top != home:
        if os.access(top + b"/.git", os.F_OK):
            return os.path.basename(top)
        top = top.rpartition(b"/")[0]
    return os.path.basename(folder)


def _actions_step(environment: Mapping[bytes, bytes], script: bytes) -> bytes:
    """GitHub Actions gives each step's script a random name, so only these variables tell that it has run before."""
    if b"GITHUB_JOB" not in environment or os.path.dirname(script) != environment.get(b"RUNNER_TEMP"):
        return b""
    return b"/".join(environment.get(name, b"") for name in _STEP_VARIABLES)
