"""Reading the kernel's small text files, a few thousand times a second."""

import os

GONE = (FileNotFoundError, ProcessLookupError)


def read(path: str) -> bytes:
    """Half the cost of `open().read()`."""
    fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        data = b""
        while chunk := os.read(fd, 16384):
            data += chunk
        return data
    finally:
        os.close(fd)


def try_read(path: str) -> bytes | None:
    try:
        return read(path)
    except OSError:
        return None


def write(path: str, value: str) -> bool:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CLOEXEC)
        try:
            os.write(fd, value.encode())
        finally:
            os.close(fd)
    except OSError:
        return False
    return True


def field(text: bytes | None, name: bytes) -> int | None:
    """The number after `name` at the start of a line. `name` includes its colon or space."""
    _, found, rest = (b"\n" + (text or b"")).partition(b"\n" + name)
    return int(rest[:64].split(None, 1)[0]) if found else None


def number(path: str) -> int | None:
    """A file that holds one number; None for `max`."""
    text = (try_read(path) or b"").strip()
    return int(text) if text.isdigit() else None
