"""Works out what a request needs of which filesystem, with the caller's own rights."""

import os

from msgspec.structs import replace

from admitd.core.errors import InvalidRequest, LimitReached, NotPermitted
from admitd.core.events.disk import SpaceRead
from admitd.core.job.model import DiskClaim, Job, Places
from admitd.core.quantities import MIB
from admitd.core.readings import Amount, Space
from admitd.core.text import from_wire, printable, to_wire
from admitd.daemon.engine import Engine
from admitd.daemon.rpc.peer import Peer
from admitd.daemon.storage.workspaces import Workspaces
from admitd.host import mounts
from admitd.workspace import operations
from admitd.workspace.operations import Operation, R
from admitd.workspace.results import Failure, Filesystem, Location, Problem


def space_of(filesystem: Filesystem, read_at: float) -> Space:
    free = Amount(filesystem.free_bytes, filesystem.free_inodes or 0)
    return Space(free, Amount(filesystem.total_bytes, filesystem.total_inodes or 0), read_at)


class Claims:
    def __init__(self, engine: Engine, workspaces: Workspaces) -> None:
        self._engine, self._workspaces = engine, workspaces

    async def resolve(self, draft: Job, peer: Peer) -> Job:
        """With its commit, workspace and disk claims. Nothing is stored."""
        request = draft.request
        asked = request.disk or request.disk_percent or request.inodes
        if request.workspace:
            draft = self._reuse(draft, request.workspace)
        if request.worktree:
            draft = await self._claim_worktree(draft, request.worktree, self._folder(draft, peer))
        elif asked:
            folder = draft.places.worktree or request.path
            draft = await self._claim(draft, from_wire(folder) if folder else self._folder(draft, peer))
        return await self._claim(draft, self._workspaces.home(draft.owner)) if request.scratch and asked else draft

    def check_view(self, job: Job, peer: Peer) -> None:
        """The daemon measures and makes folders in its own mount namespace, so the caller must see the same ones."""
        paths = [path for path in (job.request.path, job.places.worktree, *(claim.path for claim in job.disks)) if path]
        if job.disks and not (job.request.path or job.places.worktree or job.request.worktree):
            paths.append(to_wire(self._folder(job, peer)))
        for path in dict.fromkeys(paths):
            if not mounts.shares_path(peer.pid, from_wire(path)):
                raise InvalidRequest(
                    f"the daemon cannot tell that {printable(path)} is the same place in your mount namespace as in "
                    "its own; leave out the disk and workspace options, or ask from outside the container or sandbox"
                )
        if job.request.scratch:
            home = self._workspaces.home(job.owner)
            if not mounts.shares_path(peer.pid, home, to_write=True):
                raise InvalidRequest(
                    f"scratch folders are made in {printable(to_wire(home))}, which is hidden or read-only in your "
                    "mount namespace; leave out --scratch, or mount that folder at the same path"
                )

    def _reuse(self, job: Job, id: int) -> Job:
        record = self._workspaces.records.get(id)
        if record is None or record.kind != "worktree" or record.phase != "ready" or record.folder is None:
            raise InvalidRequest(f"there is no kept worktree {id}; see `admit workspace list`")
        if record.owner.uid != job.owner.uid:
            raise NotPermitted(f"workspace {id} belongs to another user")
        return replace(job, places=Places(workspaces=(id,), worktree=to_wire(record.folder.path), commit=record.commit))

    async def _claim_worktree(self, job: Job, ref: str, folder: bytes) -> Job:
        revision = await self._ask(job, "--worktree", operations.ResolveCommit(folder, ref))
        places = Places(
            repository=to_wire(revision.repository), commit=revision.commit, prefix=to_wire(revision.prefix)
        )
        job = replace(job, places=places)
        location = await self._locate(job, self._workspaces.home(job.owner))
        estimate = operations.EstimateWorktree(revision.repository, revision.commit, location.filesystem.block_size)
        tree = await self._ask(job, "--worktree", estimate)
        # A quarter of the tree to preserve its changes in, and one to grow by unless the caller says how much.
        quarter, asked = Amount(max(tree.bytes // 4, MIB), max(tree.inodes // 4, 64)), self._asked(job, location)
        size = tree.bytes + (asked.size or quarter.size) + quarter.size
        return self._add(job, location, Amount(size, tree.inodes + (asked.inodes or quarter.inodes) + quarter.inodes))

    async def _claim(self, job: Job, path: bytes) -> Job:
        location = await self._locate(job, path)
        return self._add(job, location, self._asked(job, location))

    def _add(self, job: Job, location: Location, amount: Amount) -> Job:
        filesystem = location.filesystem
        if any(claim.device == filesystem.device for claim in job.disks):
            return job
        mount, path = to_wire(filesystem.mount), to_wire(location.path)
        claim = DiskClaim(filesystem.device, mount, path, *amount, seen=location.inode is not None)
        job = replace(job, disks=[*job.disks, claim])
        if not (filesystem.in_memory and amount.size):
            return job
        if job.fixed is not None or job.processless:
            return replace(job, fixed=(job.fixed or 0) + amount.size)
        return replace(job, least=(job.least or self._engine.core.policy.default) + amount.size)

    async def _locate(self, job: Job, path: bytes) -> Location:
        began = self._engine.now()
        location = await self._ask(job, "cannot read the free space", operations.Identify(path))
        self._engine.send(SpaceRead(location.filesystem.device, space_of(location.filesystem, began)))
        return location

    async def _ask(self, job: Job, subject: str, operation: Operation[R]) -> R:
        result = await self._workspaces.attempt(job.owner, operation)
        if isinstance(result, Failure):
            kind = LimitReached if result.problem in (Problem.BUSY, Problem.LIMIT) else InvalidRequest
            raise kind(printable(f"{subject}: {result.message}"))
        return result

    @staticmethod
    def _asked(job: Job, location: Location) -> Amount:
        request = job.request
        share = int(location.filesystem.total_bytes * (request.disk_percent or 0) / 100)
        return Amount(request.disk or share, request.inodes or 0)

    @staticmethod
    def _folder(job: Job, peer: Peer) -> bytes:
        try:
            return from_wire(job.request.cwd) if job.request.cwd else os.readlink(b"/proc/%d/cwd" % peer.pid)
        except OSError:
            raise InvalidRequest("disk, inodes and worktree need the job's folder; give cwd") from None
