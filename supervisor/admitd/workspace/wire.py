"""Between the daemon and a worker: MessagePack behind a length. One `Setup`, then operations, each with one reply."""

import struct

import msgspec

HEADER = struct.Struct("!I")
MAX_REPLY = 1 << 20


class Credentials(msgspec.Struct, frozen=True):
    """A caller, as SO_PEERCRED and SO_PEERGROUPS give it. Store it with a workspace: cleanup needs the same rights."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()


class Setup(msgspec.Struct, frozen=True):
    credentials: Credentials | None  # None: stay as the daemon is
    background: bool


def frame(message: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return HEADER.pack(len(body)) + body
