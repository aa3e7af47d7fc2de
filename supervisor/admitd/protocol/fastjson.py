"""The standard library's JSON codec without the `json` package, whose import of `re` would double `admit run`."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Settings:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON" + "; give its id" * hasattr(value, "id"))


_scan = _json.make_scanner(_Settings)  # type: ignore[arg-type]
_encode = _json.make_encoder(None, _refuse, _json.encode_basestring_ascii, None, ":", ",", False, False, False)


def dumps(value: object) -> bytes:
    return "".join(_encode(value, 0)).encode()


def loads(data: bytes) -> Any:
    return _scan(data.decode(), 0)[0]
