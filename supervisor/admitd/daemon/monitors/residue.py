"""Memory that ended jobs have left behind, which is mostly files on tmpfs: how much there is, and who left it.

With the memory controller it is what the jobs' slice is still charged for. That total is exact, but when it falls the
kernel does not say whose part went. Without the controller it is the files that sampling saw each job write.
"""

import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from admitd.core.events.host import ResidueMeasured
from admitd.core.quantities import MIB
from admitd.daemon.engine import Engine
from admitd.host import footprint, processes
from admitd.host.tmpfs import TmpfsFile
from admitd.launch.tree import Tree
from admitd.protocol.types import LeftBehind

_SETTING = "residue"
_NOTABLE = MIB
_MOST_SOURCES = 64  # beyond this, the smallest is merged into the next


class _Source(msgspec.Struct):
    execution: int | None
    owner: int | None
    size: int
    files: list[TmpfsFile] = []


class Residue:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._slice = engine.backend.jobs_cgroup if "memory" in engine.backend.controllers else None
        self._sources: list[_Source] = []
        self._next_refresh = 0.0
        with suppress(msgspec.DecodeError):
            boot, sources = msgspec.json.decode(engine.ledger.setting(_SETTING) or "", type=tuple[str, list[_Source]])
            self._sources = sources if boot == processes.boot_id() else []
        self.refresh()
        if self._slice:
            self._add(_Source(None, None, self._unexplained()))

    def sources(self) -> list[LeftBehind]:
        """The largest first."""
        found = [LeftBehind(source.execution, source.owner, source.size) for source in self._sources]
        if (unexplained := self._unexplained()) >= _NOTABLE:
            found.append(LeftBehind(None, None, unexplained))
        return sorted(found, key=lambda each: -each.size)

    def refresh(self) -> None:
        """Measure again, unless that would take more than a hundredth of the time."""
        if time.monotonic() >= self._next_refresh:
            self._measure()

    def job_ended(self, tree: Tree, running: Iterable[Tree]) -> None:
        """Call it before the job's budget is released, so that no other job is granted what it left."""
        job = tree.job
        if not self._slice:
            counted = {(file.device, file.inode) for source in self._sources for file in source.files}
            files = [file for file in tree.tmpfs_files() if (file.device, file.inode) not in counted]
            self._add(_Source(job.id, job.owner.uid, sum(file.size() or 0 for file in files), files))
            return
        self._measure()
        # Of several jobs that ended at the same moment, the largest is the likeliest to have left it.
        likelier = (other for other in running if other.job.attempt.peak > job.attempt.peak and other.cgroup_is_empty())
        if (size := self._unexplained()) >= _NOTABLE and not any(likelier):
            self._add(_Source(job.id, job.owner.uid, size))

    def _measure(self) -> None:
        began, before = time.monotonic(), self._explained()
        if self._slice:
            total = footprint.left_in(self._slice, _NOTABLE)
            self._shrink_to(total)
        else:
            for source in self._sources:
                source.size = sum(file.size() or 0 for file in source.files)
        self._sources = [source for source in self._sources if source.size >= _NOTABLE]
        self._tell(total if self._slice else self._explained())
        if self._explained() != before:
            self._save()
        self._next_refresh = began + 100 * (time.monotonic() - began)

    def _shrink_to(self, total: int) -> None:
        """What has gone is taken from the source that is nearest to it in size."""
        while (gone := self._explained() - total) > 0:
            nearest = min((each for each in self._sources if each.size), key=lambda each: abs(each.size - gone))
            nearest.size -= min(gone, nearest.size)

    def _add(self, source: _Source) -> None:
        if source.size < _NOTABLE:
            return
        self._sources.append(source)
        if len(self._sources) > _MOST_SOURCES:
            *self._sources, one, other = sorted(self._sources, key=lambda each: -each.size)
            self._sources.append(_Source(None, None, one.size + other.size, one.files + other.files))
        if not self._slice:
            self._tell(self._explained())
        self._save()

    def _tell(self, size: int) -> None:
        if size != self._engine.core.budget.residue:
            self._engine.send(ResidueMeasured(size))

    def _explained(self) -> int:
        return sum(source.size for source in self._sources)

    def _unexplained(self) -> int:
        return self._engine.core.budget.residue - self._explained()

    def _save(self) -> None:
        self._engine.ledger.save_setting(_SETTING, msgspec.json.encode((processes.boot_id(), self._sources)).decode())
