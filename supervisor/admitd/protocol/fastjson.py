"""The standard library's JSON codec without the `json` package, whose import of `re` would double `admit run`."""

from __future__ import annotations

from admitd.cpython import json_codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON" + "; give its id" * hasattr(value, "id"))


_encode, _decode = json_codec(_refuse)


def dumps(value: object) -> bytes:
    return _encode(value).encode()


def loads(data: bytes) -> Any:
    return _decode(data.decode())
