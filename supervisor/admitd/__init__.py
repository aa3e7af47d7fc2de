"""Admission control for a shared Linux host. Start with `Client` or `AsyncClient`."""

__version__ = "0.1.0"
__all__ = ["AdmitError", "AsyncClient", "Client", "Execution", "errors"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from admitd.client.aio import AsyncClient
    from admitd.client.sync import Client
    from admitd.core import errors
    from admitd.core.errors import AdmitError
    from admitd.protocol.types import Execution

_HOMES = {
    "AdmitError": "core.errors",
    "AsyncClient": "client.aio",
    "Client": "client.sync",
    "Execution": "protocol.types",
    "errors": "core",
}


def __getattr__(name: str) -> object:
    """Imported on first use, because `admit run` and the keepers import this package too."""
    if name not in _HOMES:
        raise AttributeError(f"module 'admitd' has no attribute {name!r}")
    return getattr(__import__(f"admitd.{_HOMES[name]}", fromlist=[name]), name)
