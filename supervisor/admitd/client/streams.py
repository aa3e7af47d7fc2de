"""Results that come in pieces. `next` gives None after the last."""

from __future__ import annotations

from binascii import a2b_base64

from admitd.core.errors import OutputCut
from admitd.core.quantities import format_size
from admitd.protocol.link import Dropped

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from admitd.protocol.link import Json, Link
    from admitd.protocol.ops import Op


class Pages:
    def __init__(self, link: Link, *, last: int | None = None, **filters: object) -> None:
        """`last` and the filters are those of List."""
        self._link, self._left = link, last
        self._filters = {name: value for name, value in (filters | {"last": last}).items() if value is not None}
        self._after: int | None = 0

    def next(self) -> Op[list[Json] | None]:
        if self._after is None:
            return None
        page = yield from self._link.call("List", self._filters | {"after": self._after})
        self._after = page["next"]
        executions = list(page["executions"][: self._left])
        if self._left is not None:  # more may have come since the first page
            self._left -= len(executions)
            self._after = self._after if self._left else None
        return executions


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, RuntimeWarning, stacklevel=1)


class Output:
    """`on_gap` is told of a missing part at once. All the rest is still given, and then OutputCut is raised."""

    def __init__(
        self, link: Link, id: int, *, follow: bool, tail: int | None = None, on_gap: Callable[[str], None] = _warn
    ) -> None:
        self._link, self._id, self._parameters = link, id, {"id": id, "offset": 0, "follow": follow}
        self._on_gap, self._first = on_gap, {} if tail is None else {"tail": tail}
        self._size: int | None = None  # without `follow`: a job that writes faster than this reads is not chased
        self._gap: str | None = None
        self._told_of_loss = False

    def next(self) -> Op[bytes | None]:
        piece = yield from self._piece()
        if piece is None and self._gap:
            raise OutputCut(self._gap, self._id)
        return piece

    def _miss(self, what: str) -> None:
        self._gap = what
        self._on_gap(what)

    def _piece(self) -> Op[bytes | None]:
        if self._size and self._parameters["offset"] >= self._size:
            return None
        reply = yield from self._link.call("Logs", self._parameters | self._first)
        self._first = {}
        if self._size is None and not self._parameters["follow"]:
            self._size = reply.get("written")
        self._parameters["offset"] = reply["offset"]
        if dropped := reply["dropped"]:
            self._miss(f"{format_size(dropped)} of output is left out here: the log keeps the latest ([limits] log)")
        if reply.get("lost") and not self._told_of_loss:
            self._told_of_loss = True
            self._miss("a part of this output was lost, because the log's disk was full")
        return None if reply["end"] else a2b_base64(reply["data"])


class Events:
    """What happens while the daemon is away is not told."""

    def __init__(self, link: Link, id: int | None) -> None:
        self._link, self._id = link, id
        self._subscribed = self._ended = False

    def next(self) -> Op[list[Json] | None]:
        """The first answer is empty, and comes when the subscription stands."""
        while not self._ended:
            try:
                if not self._subscribed:
                    yield from self._link.send("Events", {"id": self._id}, more=True)
                    self._subscribed = True
                reply, continues = yield from self._link.receive()
                self._ended = not continues
                return list(reply["events"])
            except Dropped:
                self._subscribed = False
                yield from self._link.recover()
        return None
