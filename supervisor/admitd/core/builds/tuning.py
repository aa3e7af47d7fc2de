"""The constants for branches, beside those that they share with jobs. docs/builds.md explains the ones that show."""

from typing import NamedTuple

from admitd.core.quantities import MIB


class BuildTuning(NamedTuple):
    """Sizes are bytes, and times are seconds."""

    small: int = 2 * MIB  # a branch is left alone until it has reached this size
    guess: int = 64 * MIB  # the most that is set aside for a branch of an unknown kind
    unknown: int = 128 * MIB  # more of those than there are cores may work at once only if each could have this
    probe: float = 0.2  # a kind stays unknown while all its branches were briefer, as `rustc -vV` is
    wary: float = 3.0  # nor for this long after room was short, since a few small steps make all estimates small
    margin: float = 1 / 16  # the share of the room that is left for growth between two samples
    step: int = 8 * MIB  # a held branch is continued when it can grow by this much
    first_reach: int = 5  # until one of a kind has ended, room is kept for this many times the largest branch,
    first_share: float = 0.8  # up to this share of the room,
    worst_reach: int = 12  # and for this many times, less what the job could borrow
    later_share: float = 2 / 3  # afterwards, a guess keeps more than this share only if the cores stay busy,
    busy_share: float = 0.78  # which takes this share of the mean use of a branch for each core,
    most_share: float = 0.75  # and never more than this share
    brief: float = 0.1  # a branch is not typical of its kind if it ran for less than this share of the time of another
    outgrown: int = 3  # earlier branches say nothing about one that reaches this many times the largest of them
    fading: float = 0.95  # each run of a build shrinks the largest peak that is remembered of a kind by this
    commands: int = 2048  # the peaks of this many of a kind's largest commands are remembered
    asleep: float = 0.3  # a branch that has used no CPU time for this long may be waiting for a held one
    spinning: float = 5.0  # and so may one that has not grown for this long, in which no branch has ended
    long_wait: int = 10  # how many times the pause limit a branch may be held for work that goes on
    burst: float = 0.1  # how long sampling stays at its quickest after a driver has started branches
    notes: int = 5  # how many killed branches a launcher's record names


BUILDS = BuildTuning()
