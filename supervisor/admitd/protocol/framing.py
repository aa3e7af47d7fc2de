"""Varlink's framing: JSON objects, each ended by a NUL byte."""

INTERFACE = "io.admitd.Admission"


class Oversized(Exception):
    pass


class Framer:
    """Cuts a byte stream into messages. No byte is searched twice, and no message may pass `limit`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._buffer = bytearray()
        self._searched = 0

    def __len__(self) -> int:
        return len(self._buffer)

    def feed(self, data: "bytes | memoryview") -> None:
        """Spaces between messages are how a caller learns that its connection is read, and they do not add up."""
        self._buffer += data
        if self._buffer.startswith(b" "):
            self._buffer = self._buffer.lstrip(b" ")
            self._searched = 0

    def next(self) -> "bytes | None":
        end = self._buffer.find(0, self._searched)
        if (len(self._buffer) if end < 0 else end) > self.limit:
            raise Oversized
        if end < 0:
            self._searched = len(self._buffer)
            return None
        message = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._searched = 0
        return message
