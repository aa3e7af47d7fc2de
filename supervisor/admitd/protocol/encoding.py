"""JSON for what the daemon sends and stores."""

import json

import msgspec

_encode = msgspec.json.Encoder().encode


def encode(value: object) -> bytes:
    """A message may quote a path that is not UTF-8, and that must cost neither a reply nor a commit."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")
