"""Which jobs have been paged out, and whose turn it is to run when they do not fit together."""

from collections.abc import Container

PAGING_TIME = 5.0  # how long a page-out may go without progress


class Paging:
    def __init__(self) -> None:
        self.out: dict[int, float] = {}  # the frozen jobs, and since when; the earliest first
        self.roomless: set[int] = set()  # those, and the ones that run again but have not got their room back
        self._progress: dict[int, tuple[int, float]] = {}  # by job: how much was in swap, and since when
        self._turn: tuple[int | None, float] = None, 0  # the job that last came back without room, and when

    def begin(self, id: int, now: float) -> None:
        self.out[id], self._progress[id] = now, (0, now)
        self.roomless.add(id)

    def thawed(self, id: int) -> None:
        self.out.pop(id, None)
        self._progress.pop(id, None)

    def forget(self, id: int) -> None:
        self.thawed(id)
        self.roomless.discard(id)

    def keep_only(self, live: Container[int]) -> None:
        for id in [id for id in self.roomless if id not in live]:
            self.forget(id)

    def is_leaving(self, id: int, swapped: int, now: float) -> bool:
        """Whether the rest of its memory can be expected to reach swap."""
        if id not in self.out:
            return False
        if swapped > self._progress[id][0]:
            self._progress[id] = swapped, now
        return now - self._progress[id][1] < PAGING_TIME

    def has_turn(self, id: int, turn: float, now: float) -> bool:
        """A job that has come back is left to run for a turn, so that each makes progress."""
        return id == self._turn[0] and now - self._turn[1] < max(turn, PAGING_TIME)

    def bring_back(self, ready: Container[int], turn: float, now: float) -> int | None:
        """Which of these jobs goes on without room: one in each turn, after it has been out for as long."""
        turn = max(turn, PAGING_TIME)
        id = next((id for id in self.out if id in ready), None)
        if id is None or now - max(self.out[id], self._turn[1]) < turn:
            return None
        self._turn = id, now
        return id
