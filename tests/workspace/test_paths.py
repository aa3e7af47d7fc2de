import os
from types import SimpleNamespace

import pytest

from admitd.workspace import paths
from admitd.workspace.operations import CreateFolder, Identify, ListFolder, ProveGone
from admitd.workspace.results import Failed, Presence, Problem


def test_identify_follows_symlinks_and_gives_the_filesystem(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    found, status, space = paths.identify(Identify(bytes(tmp_path / "link"))), tmp_path.stat(), os.statvfs(tmp_path)
    assert (found.path, found.inode, found.filesystem.device) == (bytes(tmp_path), status.st_ino, status.st_dev)
    assert 0 < found.filesystem.free_bytes <= found.filesystem.total_bytes == space.f_blocks * space.f_frsize
    assert found.path.startswith(found.filesystem.mount)


def test_a_path_that_does_not_exist_yet_has_its_parents_filesystem(tmp_path):
    found = paths.identify(Identify(bytes(tmp_path / "a/b")))
    assert (found.inode, found.filesystem.device) == (None, tmp_path.stat().st_dev)


def test_a_filesystem_without_inode_counts_has_none(tmp_path, monkeypatch):
    btrfs = SimpleNamespace(f_frsize=4096, f_blocks=10, f_bavail=5, f_files=0, f_favail=0)
    monkeypatch.setattr(os, "fstatvfs", lambda fd: btrfs)
    filesystem = paths.identify(Identify(bytes(tmp_path))).filesystem
    assert (filesystem.free_bytes, filesystem.total_inodes, filesystem.free_inodes) == (20480, None, None)


def test_only_a_missing_name_on_the_same_filesystem_proves_a_path_gone(tmp_path):
    filesystem = paths.identify(Identify(bytes(tmp_path))).filesystem

    def presence(name, device=filesystem.device, mount=filesystem.mount):
        return paths.prove_gone(ProveGone(bytes(tmp_path / name), device, mount)).presence

    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    assert presence("file") is presence("dangling") is Presence.PRESENT
    assert presence("absent") is presence("absent/below") is Presence.GONE
    assert presence("absent", device=filesystem.device + 1) is Presence.UNKNOWN
    assert presence("absent", mount=bytes(tmp_path)) is Presence.UNKNOWN
    assert presence("dangling/below") is presence("file/below") is Presence.UNKNOWN


def test_a_folder_is_made_private_and_a_repeat_finds_it(tmp_path):
    path = tmp_path / "new/scratch"
    folder = paths.create_folder(CreateFolder(bytes(path)))
    assert (path.stat().st_mode & 0o777, path.stat().st_ino) == (0o700, folder.inode)
    assert paths.create_folder(CreateFolder(bytes(path))) == folder


@pytest.mark.parametrize("name", ["used", "open", "link", "file"])
def test_what_is_already_there_is_not_adopted(tmp_path, name):
    for folder, mode in ("used", 0o700), ("empty", 0o700), ("open", 0o755):
        (tmp_path / folder).mkdir()
        (tmp_path / folder).chmod(mode)
    (tmp_path / "used/notes").touch()
    (tmp_path / "link").symlink_to("empty")
    (tmp_path / "file").touch(0o600)
    with pytest.raises(Failed) as caught:
        paths.create_folder(CreateFolder(bytes(tmp_path / name)))
    assert caught.value.failure.problem is Problem.CONFLICT


def test_a_listing_comes_in_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "MAX_NAMES", 2)
    for name in "cab":
        (tmp_path / name).mkdir()
    first = paths.list_folder(ListFolder(bytes(tmp_path)))
    second = paths.list_folder(ListFolder(bytes(tmp_path), after=first.names[-1]))
    assert (first.names, first.more, second.names, second.more) == ((b"a", b"b"), True, (b"c",), False)
