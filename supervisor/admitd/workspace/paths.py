"""Operations on a single path."""

import heapq
import os
import stat

from . import kernel
from .kernel import HANDLE, opened
from .operations import CreateFolder, Identify, ListFolder, ProveGone
from .results import MAX_NAMES, Failed, Filesystem, Folder, Listing, Location, Presence, Problem, Proof, text

_MAX_COUNT = 2**63 - 1  # some FUSE and network filesystems claim more


def absolute(path: bytes) -> bytes:
    if not path.startswith(b"/") or b"\0" in path:
        raise Failed(Problem.INVALID, f"not an absolute path: {text(path)}")
    return path.rstrip(b"/") or b"/"  # a trailing slash would make the kernel follow a symlink


def identify(operation: Identify) -> Location:
    path = os.path.realpath(absolute(operation.path))
    nearest = _nearest(path)
    with opened(nearest, HANDLE) as fd:
        found, space = kernel.identity(fd), os.fstatvfs(fd)
        filesystem = Filesystem(
            device=_device(nearest, fd),
            mount=_mount_point(nearest),
            in_memory=kernel.in_memory(fd),
            block_size=space.f_frsize,
            total_bytes=_count(space.f_blocks * space.f_frsize),
            free_bytes=_count(space.f_bavail * space.f_frsize),
            total_inodes=_count(space.f_files) if space.f_files > 0 else None,
            free_inodes=_count(space.f_favail) if space.f_files > 0 else None,
        )
    return Location(path, found.inode if nearest == path else None, filesystem)


def prove_gone(operation: ProveGone) -> Proof:
    path = absolute(operation.path)
    try:
        nearest = _nearest(path)
        if nearest == path:
            return Proof(Presence.PRESENT)
        parent = os.lstat(nearest)
        if not stat.S_ISDIR(parent.st_mode):
            return Proof(Presence.UNKNOWN, text(nearest + b" is no longer a folder"))
        if parent.st_dev != operation.device or _mount_point(os.path.realpath(nearest)) != operation.mount:
            return Proof(Presence.UNKNOWN, text(nearest + b" is not on the filesystem that was at " + operation.mount))
    except OSError as error:
        return Proof(Presence.UNKNOWN, text(error))
    return Proof(Presence.GONE)


def list_folder(operation: ListFolder) -> Listing:
    with os.scandir(absolute(operation.path)) as entries:
        names = heapq.nsmallest(MAX_NAMES + 1, (entry.name for entry in entries if entry.name > operation.after))
    return Listing(tuple(names[:MAX_NAMES]), more=len(names) > MAX_NAMES)


def create_folder(operation: CreateFolder) -> Folder:
    parent, name = os.path.split(absolute(operation.path))
    if name in (b"", b".", b".."):
        raise Failed(Problem.INVALID, f"not a name for a new folder: {text(operation.path)}")
    os.makedirs(parent, 0o700, exist_ok=True)
    parent = os.path.realpath(parent)
    path = os.path.join(parent, name)
    with opened(parent, HANDLE | os.O_DIRECTORY) as above:
        if os.fstat(above).st_uid not in (0, os.geteuid()):
            raise Failed(Problem.CONFLICT, f"{text(parent)} belongs to another user, who could swap what is in it")
        try:
            os.mkdir(name, 0o700, dir_fd=above)
        except FileExistsError:
            with opened(name, HANDLE, above) as fd:
                if not _is_fresh(fd) or kernel.identity(fd).mount_id != kernel.identity(above).mount_id:
                    raise Failed(Problem.CONFLICT, f"{text(path)} already exists") from None
        with opened(name, HANDLE | os.O_DIRECTORY, above) as fd:
            found = kernel.identity(fd)
    return Folder(path, found.device, found.inode, found.born, _mount_point(parent))


def is_recorded(fd: int, folder: Folder) -> bool:
    found = kernel.identity(fd)
    reborn = bool(found.born and folder.born) and found.born != folder.born
    return (found.device, found.inode) == (folder.device, folder.inode) and not reborn


def _device(path: bytes, fd: int) -> int:
    """On an overlay a file has its layer's device, and only folders have the filesystem's own."""
    found = kernel.identity(fd)
    if stat.S_ISDIR(os.fstat(fd).st_mode):
        return found.device
    with opened(os.path.dirname(path), HANDLE) as parent:
        above = kernel.identity(parent)
    return above.device if above.mount_id == found.mount_id else found.device


def _is_fresh(fd: int) -> bool:
    status = os.fstat(fd)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        return False
    with opened(".", os.O_RDONLY, fd) as readable, os.scandir(readable) as entries:
        return next(entries, None) is None


def _nearest(path: bytes) -> bytes:
    while True:
        try:
            os.lstat(path)
        except FileNotFoundError:
            path = os.path.dirname(path)
        else:
            return path


def _mount_point(path: bytes) -> bytes:
    mount_id = _mount_id(path)
    while path != b"/" and _mount_id(os.path.dirname(path)) == mount_id:
        path = os.path.dirname(path)
    return path


def _mount_id(path: bytes) -> int:
    with opened(path, HANDLE) as fd:
        return kernel.identity(fd).mount_id


def _count(value: int) -> int:
    return min(max(value, 0), _MAX_COUNT)
