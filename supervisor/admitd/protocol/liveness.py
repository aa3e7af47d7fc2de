"""Telling a daemon that makes its caller wait from one that does not answer.

A daemon reads its connections even while their calls wait. So the caller sends a space, which JSON allows before the
next message, and asks the kernel whether it has been read.
"""

from __future__ import annotations

import fcntl
import struct
import termios

from admitd.cpython import socket


def has_unread(sock: socket.socket) -> bool:
    """Whether the other end has yet to read something that was sent to it."""
    try:
        return any(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)))
    except OSError:
        return False  # a kernel that does not tell, such as gVisor, gives no reason to doubt the daemon


def probe(sock: socket.socket) -> None:
    try:
        sock.send(b" ", socket.MSG_NOSIGNAL)
    except OSError:
        pass  # the next read finds the connection closed


def stopped_peer(sock: socket.socket) -> int | None:
    """The pid of the process that listens at the other end, if a signal or a debugger has stopped it."""
    try:
        pid: int = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return pid if stat.read().rpartition(b") ")[2][:1] in (b"T", b"t") else None
    except OSError:
        return None
