"""The private parts of CPython that admitd uses to start quickly. No other module may import them.

The public `signal`, `socket`, `json` and `ctypes` import `enum`, `re` and more, which would double the time that
`admit run` takes. Their C halves load at once, but any release may change them. So each is checked here before it is
used, and the public module takes its place if the check fails.
"""

from __future__ import annotations

import errno

__all__ = ["c_errno", "c_function", "json_codec", "signal", "socket"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    JsonCodec = tuple[Callable[[object], str], Callable[[str], Any]]
    CLibrary = tuple[Callable[[str], Callable[..., int]], Callable[[int], object], Callable[[], int]]


def _c_half(public: str, names: str) -> ModuleType:
    """The C module behind `public` if it has all of `names`, or else `public` itself."""
    try:
        module = __import__(f"_{public}")
        if all(hasattr(module, name) for name in names.split()):
            return module
    except ImportError:
        pass
    return __import__(public)


if TYPE_CHECKING:
    import _signal as signal
    import _socket as socket
else:
    signal = _c_half(
        "signal",
        "SIG_BLOCK SIG_DFL SIGTERM default_int_handler getsignal pthread_sigmask set_wakeup_fd signal sigpending "
        "sigtimedwait sigwaitinfo valid_signals",
    )
    socket = _c_half("socket", "AF_UNIX CMSG_SPACE MSG_NOSIGNAL SOCK_STREAM socket socketpair")


def _private_json(default: Callable[[object], object]) -> JsonCodec:
    import _json

    class Settings:
        strict = True
        array_hook = object_hook = object_pairs_hook = None
        parse_float = parse_constant = float
        parse_int = int

    scan = _json.make_scanner(Settings)  # type: ignore[arg-type]
    chunks = _json.make_encoder(None, default, _json.encode_basestring_ascii, None, ":", ",", False, False, False)

    def encode(value: object) -> str:
        return "".join(chunks(value, 0))

    def decode(text: str) -> Any:
        try:
            return scan(text, 0)[0]
        except StopIteration:
            raise ValueError("expected a JSON value") from None

    sample = '{"b":[1,0.5,null,true],"a":"\\u00e9"}'
    if encode(decode(sample)) != sample:
        raise ValueError("_json has changed")
    return encode, decode


def json_codec(default: Callable[[object], object]) -> JsonCodec:
    """Functions that write compact JSON in ASCII, and read it. `default` is as for `json.dumps`."""
    try:
        return _private_json(default)
    except Exception:
        import json

        encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=default)
        return encoder.encode, lambda text: json.JSONDecoder().raw_decode(text)[0]


def _private_c_library() -> CLibrary:
    import _ctypes

    class Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
        _type_ = "l"

    class Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
        _type_ = "i"

    class Function(_ctypes.CFuncPtr):
        _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
        _restype_ = Int

    library = _ctypes.dlopen(None)  # type: ignore[arg-type]

    def find(name: str) -> Function:
        return Function(_ctypes.dlsym(library, name))

    if (find("close")(Long(-1)), _ctypes.get_errno()) != (-1, errno.EBADF):
        raise ValueError("_ctypes has changed")
    return find, Long, _ctypes.get_errno


def _c_library() -> CLibrary:
    """How to find a function, how to pass it a long, and how to read errno."""
    try:
        return _private_c_library()
    except Exception:
        import ctypes

        return ctypes.CDLL(None, use_errno=True).__getitem__, ctypes.c_long, ctypes.get_errno


_loaded: list[CLibrary] = []


def _loaded_c_library() -> CLibrary:
    if not _loaded:
        _loaded.append(_c_library())
    return _loaded[0]


def c_function(name: str) -> Callable[..., int]:
    """A function of the C library that takes integers and bytes, and returns an int."""
    find, long, _ = _loaded_c_library()
    function = find(name)
    return lambda *arguments: function(*(long(each) if isinstance(each, int) else each for each in arguments))


def c_errno() -> int:
    """The errno that the last call of a `c_function` left in this thread."""
    return _loaded_c_library()[2]()
