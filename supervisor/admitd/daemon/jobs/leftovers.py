"""Names what a command has left running, and the processes that the daemon may not signal."""

import os
from contextlib import suppress

from admitd.core.text import printable
from admitd.host.processes import Stat
from admitd.launch.tree import Tree


def notes_on_stopping(tree: Tree) -> list[str]:
    """For a job whose leftovers are about to be stopped."""
    job, spared = tree.job, out_of_reach(tree)
    if job.attempt.verdict:
        return []
    notes = []
    if left := [stat for pid, stat in tree.processes().items() if pid not in spared]:
        advice = "" if job.attempt.interrupted or not job.attempt.reported else "; --keep-background lets it stay"
        notes.append(f"stopped what the command left running: {names(left)}{advice}")
    if spared:
        notes.append(ran_on(spared))
    return notes


def names(stats: list[Stat]) -> str:
    first = ", ".join(f"{printable(stat.name)} (pid {stat.pid})" for stat in stats[:5])
    return f"{first} and {len(stats) - 5} more" if len(stats) > 5 else first


def out_of_reach(tree: Tree) -> dict[int, Stat]:
    """Processes that have become another user's, as under sudo. In a scope, cgroup.kill ends even those."""
    found: dict[int, Stat] = {}
    if os.geteuid() != 0 and (tree.job.attempt.kept or not tree.job.attempt.cgroup):
        with suppress(OSError):
            for pid, stat in tree.processes().items():
                try:
                    os.kill(pid, 0)
                except PermissionError:
                    found[pid] = stat
                except ProcessLookupError:
                    pass
    return found


def ran_on(spared: dict[int, Stat]) -> str:
    why = "only the system daemon may signal another user's processes"
    return f"{names([*spared.values()])} could not be stopped and ran on, because {why}"
