"""Short paths to scratch folders. Programs make sockets in TMPDIR, and a socket's whole path must fit in 107 bytes.

A shortcut is a symlink in /tmp to the folder above the scratch folder. TMPDIR itself thus stays a real folder, which
matters to programs such as find and du.
"""

import os
import secrets
from contextlib import suppress

LONGEST_TMPDIR = 61  # Chromium adds 46 bytes to it for a socket, Python's multiprocessing 32, and ssh-agent 29


def name_for(scratch: bytes) -> bytes:
    """Empty if the folder needs no shortcut."""
    return b"/tmp/admit-" + secrets.token_hex(6).encode() if len(scratch) > LONGEST_TMPDIR else b""


def make(link: bytes, scratch: bytes) -> bytes:
    """Makes the link, or renews it so that the host's cleaning of /tmp spares it. Returns the path for TMPDIR."""
    with suppress(OSError):
        os.symlink(os.path.dirname(scratch), link)
    if not _is_ours(link, scratch):
        return scratch
    with suppress(OSError):
        os.utime(link, follow_symlinks=False)
    return os.path.join(link, os.path.basename(scratch))


def remove(link: bytes, scratch: bytes) -> None:
    if _is_ours(link, scratch):
        with suppress(OSError):
            os.unlink(link)


def _is_ours(link: bytes, scratch: bytes) -> bool:
    """Anybody can take the name once /tmp has been emptied."""
    with suppress(OSError):
        return os.lstat(link).st_uid == os.geteuid() and os.readlink(link) == os.path.dirname(scratch)
    return False
