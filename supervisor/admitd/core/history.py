"""What is remembered of earlier runs. The ledger stores it as it is, so a change needs a default or a migration."""

from msgspec import Struct


class Run(Struct, frozen=True, gc=False):
    peak: int
    mean: int
    seconds: float | None = None  # without its pauses; None unless it ended by itself
    cores: float = 0  # its CPU time for each of those seconds
    complete: bool = True  # a run that failed or was stopped shows only a lower bound


class History(Struct, frozen=True, gc=False):
    """Of one command, one name or one kind of command."""

    runs: tuple[Run, ...] = ()  # the latest few
    completed: int = 0
    largest: int = 0  # of all its peaks, with older ones fading
    longest: float = 0
    overshoot: float = 0  # the most by which a run has lately passed the earlier peaks of its own command, as a share
    commands: dict[int, int] = {}  # for a kind of branch: the peak of each command
