"""Arguments, paths and environment values are bytes; JSON strings must be Unicode.

In wire text, a byte that is not UTF-8 is NUL and two hex digits. None of these values can hold a real NUL, so the form
is unambiguous, and ordinary text is unchanged. On the socket itself, `protocol.escaping` spells the NUL differently.
"""


def to_wire(raw: bytes) -> str:
    text = raw.decode(errors="surrogateescape")
    if text.isascii():
        return text
    return "".join(f"\0{ord(c) - 0xDC00:02x}" if "\udc80" <= c <= "\udcff" else c for c in text)


def from_wire(text: str) -> bytes:
    """Raises ValueError for a NUL that is not such an escape."""
    first, *escaped = text.split("\0")
    if any(len(part) < 2 or part[0] not in "89abcdef" for part in escaped):
        raise ValueError("it holds a NUL character")
    return first.encode() + b"".join(bytes.fromhex(part[:2]) + part[2:].encode() for part in escaped)


def readable(text: str) -> str:
    """Wire text with its raw bytes spelled `\\xff`."""
    return text.replace("\0", "\\x")


def printable(text: str) -> str:
    """One line that is safe for a terminal or a log: control characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in readable(text))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
