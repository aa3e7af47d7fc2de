"""The keeper of a job of a Python program, which may be too large or have too many threads to fork itself."""

from __future__ import annotations

import marshal
import os

from admitd.cpython import socket
from admitd.keeper import attached, process
from admitd.keeper.family import Family
from admitd.keeper.launch import Launch


def keep(_: bytes, control: int, description: int, *streams: int) -> None:
    """`description` is a file with the fields of a Launch."""
    fields = marshal.loads(os.pread(description, os.fstat(description).st_size, 0))
    # A signal that the program outlives must not stay pending for the command. It ends the child, which is replaced.
    family = Family(Launch(**fields | {"streams": streams}), prepare=lambda: process.restore_signals(()))
    attached.keep(socket.socket(fileno=control), family)
