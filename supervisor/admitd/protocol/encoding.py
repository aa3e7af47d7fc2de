"""JSON for what the daemon sends and stores."""

import json

import msgspec

from admitd.protocol.escaping import escape_reply

_encode = msgspec.json.Encoder().encode


def encode(value: object) -> bytes:
    """A message may quote a path that is not UTF-8, and that must cost neither a reply nor a commit."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def encode_reply(reply: object) -> bytes:
    """As it is written to the socket, with the NUL that ends it."""
    return escape_reply(encode(reply)) + b"\0"
