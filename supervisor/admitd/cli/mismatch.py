"""Explains a failure that comes from a daemon of another build, as a private one is after an upgrade."""

from importlib.resources import files

from admitd.client.finder import Finder
from admitd.core.errors import AdmitError
from admitd.protocol.framing import INTERFACE
from admitd.protocol.ops import drive, within

ADVICE = (
    "the daemon is of another build than this client, as after an upgrade; `admit shutdown` ends it once its running "
    "jobs have ended, and the next command starts a new one"
)


def daemon_differs() -> bool:
    """Builds can share a version number, so their interfaces are compared."""
    link = Finder(start=False).link()
    try:
        theirs = drive(within(5, link.call("org.varlink.service.GetInterfaceDescription", {"interface": INTERFACE})))
    except (AdmitError, TimeoutError):
        return False
    finally:
        link.close()
    return bool(theirs["description"] != files("admitd.protocol").joinpath(f"{INTERFACE}.varlink").read_text())
