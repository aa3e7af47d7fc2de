"""What a build is fitted into."""

from typing import Self

from msgspec import Struct


class Room(Struct, frozen=True):
    """The memory for a job as a whole."""

    share: int  # what its branches are fitted into
    most: int  # what it may take for a branch that cannot do with less
    limit: int  # the same, if nothing were kept for other jobs
    cores: int  # how many of its branches should work at once, while not all can
    pause: float  # how long a branch may be idle, or held for others that are, before that counts
    backing: int = 0  # how far it could go past `limit`, if its held branches left the largest too little
    awaited: float = 0  # how long a branch may be held, if `most` is not enough, for other jobs to release memory

    @classmethod
    def fixed(cls, size: int, cores: int, pause: float, backing: int = 0) -> Self:
        return cls(size, size, size, cores, pause, backing)
