"""Finds the real launcher behind a wrapper, such as the script that an npm package puts in front of its program.

A wrapper starts one program soon after its own start, and leaves it its stdout. A launcher captures what its commands
write.
"""

from collections.abc import Callable, Mapping

from admitd.host import processes
from admitd.host.descriptors import stdout_of
from admitd.host.processes import Stat

_SOON = 30.0


def chain(first: Stat, tree: Mapping[int, Stat], may_launch: Callable[[Stat], bool]) -> list[Stat]:
    """The processes from below `first` down to the launcher that it wraps; none if it is not seen to wrap one."""
    found: list[Stat] = []
    stdout, current = stdout_of(first.pid), first
    while below := [stat for stat in tree.values() if stat.ppid == current.pid]:
        if found and may_launch(current) and any(stdout_of(child.pid) not in (stdout, None) for child in below):
            return found
        current = min(below, key=lambda stat: (stat.start_ticks, stat.pid))
        if processes.age(first) - processes.age(current) > _SOON or stdout is None or stdout_of(current.pid) != stdout:
            break
        found.append(current)
    return []
