"""Asks for a sample as soon as a branch ends for which held ones wait, so that its core does not stand idle."""

import os
from collections.abc import Callable
from contextlib import suppress

from admitd.core.effects import Hold
from admitd.core.job.model import Holder
from admitd.daemon.engine import Engine
from admitd.daemon.jobs.watch import Watch
from admitd.host import processes

MOST = 64  # of each job; with more, another soon ends


class Turns:
    def __init__(self, engine: Engine, watch: Watch, hurry: Callable[[], object]) -> None:
        self._loop, self._watch, self._hurry = engine.loop, watch, hurry
        self._pidfds: dict[int, dict[Holder, int]] = {}  # by execution
        engine.on(Hold, self._follow)

    def _follow(self, effect: Hold) -> None:
        """The last Hold of every job is an empty one."""
        watched, before = self._watch.watched.get(effect.job.id), self._pidfds.pop(effect.job.id, {})
        pidfds = {}
        for first in watched.tree.branches.working(effect.pids)[:MOST] if watched and effect.pids else ():
            if first in before:
                pidfds[first] = before.pop(first)
                continue
            with suppress(OSError):
                if (pidfd := processes.open_pidfd(first)) is not None:
                    pidfds[first] = pidfd
                    self._loop.add_reader(pidfd, self._ended, pidfd)
        for pidfd in before.values():
            self._loop.remove_reader(pidfd)
            os.close(pidfd)
        if pidfds:
            self._pidfds[effect.job.id] = pidfds

    def _ended(self, pidfd: int) -> None:
        self._loop.remove_reader(pidfd)
        self._hurry()
