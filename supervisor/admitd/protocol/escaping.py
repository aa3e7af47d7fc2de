"""Text that not every varlink client can take, as it is written on the socket.

Inside admitd a byte that is not UTF-8 is NUL and two hex digits (see `core.text`). systemd's JSON parser refuses a
whole message for one NUL, one unescaped DEL or one Unicode noncharacter. So on the socket such a byte is U+FFFD and two
hex digits, and a noncharacter is written as its bytes. So is a real U+FFFD that would read as the start of an escape.
"""

from __future__ import annotations

from admitd.core.text import to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MARK, _BYTE = "\ufffd", "[89a-f][0-9a-f]"
# In UTF-8, every noncharacter and the mark hold one of these pairs.
_PAIRS = (b"\xef\xb7", b"\xbf\xbd", b"\xbf\xbe", b"\xbf\xbf")


def escape_reply(message: bytes) -> bytes:
    """`message` is JSON in UTF-8, as the daemon writes it."""
    pairs = () if message.isascii() else _PAIRS
    return _escape(message) if any(each in message for each in (b"\\u0000", b"\x7f", *pairs)) else message


def escape_call(message: bytes) -> bytes:
    """The daemon takes any character, so only a real U+FFFD needs care."""
    return _escape(message) if _has_mark(message) else message


def unescape(message: bytes) -> bytes:
    def restore(run: str) -> str:
        return to_wire(bytes.fromhex(run.replace(_MARK, ""))).replace("\0", "\\u0000")

    return _rewrite(message, f"(?:{_MARK}{_BYTE})+", restore) if _has_mark(message) else message


def _has_mark(message: bytes) -> bool:
    return _MARK.encode() in message or (b"\\u" in message and b"\\ufffd" in message.lower())


def _escape(message: bytes) -> bytes:
    plane_ends = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    fixed = {"\\\\": "\\\\", "\\u0000": _MARK, "\x7f": "\\u007f"}  # an escaped backslash must be passed over whole

    def spell(found: str) -> str:
        return fixed.get(found) or "".join(f"{_MARK}{byte:02x}" for byte in found.encode())

    return _rewrite(message, rf"\\\\|\\u0000|\x7f|[\ufdd0-\ufdef{plane_ends}]|{_MARK}(?={_BYTE})", spell)


def _rewrite(message: bytes, pattern: str, change: Callable[[str], str]) -> bytes:
    """Changes each match in the JSON text, in which every character is first given its shortest spelling."""
    import json
    import re

    try:
        text = json.dumps(json.loads(message.decode()), ensure_ascii=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        return message  # its reader reports what is wrong with it
    return re.sub(pattern, lambda match: change(match[0]), text).encode(errors="backslashreplace")
