"""Every constant of the elastic policy. docs/admission.md gives the ones that an operator needs."""

from typing import NamedTuple

from admitd.core.quantities import GIB, MIB


class Tuning(NamedTuple):
    """Sizes are bytes, and times are seconds."""

    # Estimates
    runs_kept: int = 5  # of each command, and of each kind
    histories_kept: int = 20_000
    margin: float = 1.1  # a learned size is the largest peak times this, plus `smallest`
    stretch: float = 1.5  # a job keeps its place in the finishing order up to this many times its learned size
    smallest: int = 16 * MIB  # the least that is reserved for a job, and the least that a reservation grows by
    factor_unseen: float = 2.5  # a job may reach this many times the largest seen of its kind, before any has ended
    factor_seen: float = 1.2  # what that factor falls toward as more of them end
    mean_share: float = 0.85  # a job's typical use is its median, but no less than this share of its mean
    near_peak: float = 0.85  # use from this share of a peak counts as being at that peak
    alike_from: int = 3  # so many similar runs of a program are evidence about any of its subcommands
    fading: float = 0.98  # each run of a kind shrinks its largest peak and its longest time by this

    # The short lane
    short_memory: int = 48 * MIB  # a command counts as short up to this peak
    short_time: float = 1.5  # and up to this time
    short_stay: float = 5.0  # it leaves the lane after this long
    everyday_memory: int = 8 * MIB  # what is assumed of `ls` and its likes before they have run

    # Growth
    lead: float = 1 / 32  # a reservation stays this far ahead of use
    step: float = 1 / 2  # a paused job is resumed when it can grow by this share, or to its expected peak
    rise: float = 0.05  # a rise of this share, plus `noise`, counts as growth
    noise: int = MIB // 8
    drift: float = 0.15  # a job that had stopped growing may rise by this share before assumed peaks hold it back
    flat_share: float = 0.25  # use counts as flat when it has not grown for this share of the job's age,
    trim_after: float = 0.3  # and for this long before a guessed reservation is given to others,
    settle_after: float = 10.0  # or for this long before its size is evidence about its kind
    unknown_share: float = 0.6  # the share of their room that one of the jobs of unknown size is assumed to need
    head_start: float = 0.5  # the share of all room in which the oldest jobs without a learned size may double
    small_share: float = 1 / 8  # jobs that hold less than this share of a job's use are hardly worth its pause
    time_classes: tuple[float, ...] = (30, 900)  # a job relies only on the end of jobs in its class or a shorter one
    overdue: float = 3.0  # a job is far past its time after this many times the longest run, plus the pause limit
    busy: float = 0.02  # the share of a core from which a job counts as working
    sibling_wait: float = 6 * 3600  # how long a pause may last for a working job of the same kind
    stranger_wait: float = 3600  # and for one of another kind, though no longer than that job had already run

    # Sampling
    fastest: float = 0.01  # the shortest time between two samples
    calm_tick: float = 0.1  # the longest time between two looks at the host's total
    burst: int = 3 * GIB  # what one core can allocate in a second
    stir: int = 2 * MIB  # a smaller change in the host's total is ignored
    alert_for: float = 1.0  # how long sampling stays quick after a job has started or grown


TUNING = Tuning()
