"""The daemon's status, for the verbs that must go on when there is none: top, doctor and metrics."""

from admitd.protocol.link import Dropped, Json, Link, Unreachable
from admitd.protocol.ops import Op, within

PATIENCE = 30.0


def fetch_status(link: Link, limit: int, patience: float = PATIENCE) -> Op[Json]:
    """The status. Unlike `Link.call`, this does not wait for a daemon that has gone to come back."""

    def ask() -> Op[Json]:
        yield from link.send("GetStatus", {"limit": limit})
        reply, _ = yield from link.receive()
        status: Json = reply["status"]
        return status

    try:
        return (yield from within(patience, ask()))
    except Dropped:
        raise Unreachable("the daemon went away before it answered") from None
    except TimeoutError:
        raise Unreachable(f"the daemon did not answer within {patience:.0f}s") from None
    finally:
        link.close()
