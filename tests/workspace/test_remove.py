import os
import resource

import pytest
from msgspec.structs import replace

from admitd.workspace.measure import measure
from admitd.workspace.operations import CreateFolder, Measure, RemoveTree
from admitd.workspace.paths import create_folder
from admitd.workspace.remove import remove_tree
from admitd.workspace.results import Kept, Removal, Why


@pytest.fixture
def top(tmp_path):
    return tmp_path / "top"


@pytest.fixture
def folder(top):
    folder = create_folder(CreateFolder(bytes(top)))
    (top / "a/b").mkdir(parents=True)
    (top / "a/b/inner").write_bytes(os.urandom(10_000))
    (top / "outer").write_text("outer")
    return folder


@pytest.fixture
def outside(tmp_path):
    """A folder whose file must survive the test."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/precious").write_text("precious")
    yield tmp_path / "outside"
    assert (tmp_path / "outside/precious").read_text() == "precious"


def before_unlink(monkeypatch, name, action):
    unlink = os.unlink

    def interrupted(path, *, dir_fd=None):
        if path == name:
            monkeypatch.undo()
            action()
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", interrupted)


def test_it_reports_what_it_reclaimed_and_can_be_repeated(top, folder):
    os.mkfifo(top / "fifo")
    (top / os.fsdecode(b"not \xff utf-8\n")).touch()
    usage = measure(Measure(folder.path))
    assert remove_tree(RemoveTree(folder)) == Removal(True, usage.bytes, scanned=6, removed=7)
    assert not top.exists()
    assert remove_tree(RemoveTree(folder)) == Removal(gone=True, reclaimed=None)


def test_links_to_the_outside_and_unknown_neighbours_are_left_alone(top, folder, outside):
    (top / "a/soft").symlink_to(outside)
    (top / "hard").hardlink_to(outside / "precious")
    usage = measure(Measure(folder.path))
    removal = remove_tree(RemoveTree(folder))
    assert (removal.gone, removal.reclaimed) == (True, usage.bytes)


@pytest.mark.parametrize("swap", [os.rename, os.symlink])
def test_another_folder_at_the_path_is_kept(tmp_path, top, folder, swap):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/precious").touch()
    top.rename(tmp_path / "moved")
    swap(tmp_path / "other", top)
    assert remove_tree(RemoveTree(folder)) == Removal(gone=False, kept=(Kept(Why.REPLACED, b""),))
    assert (top / "precious").exists()


def test_a_reused_inode_number_is_not_mistaken_for_the_folder(top, folder):
    if not folder.born:
        pytest.skip("this filesystem keeps no birth times")
    assert remove_tree(RemoveTree(replace(folder, born=folder.born - 1))).kept == (Kept(Why.REPLACED, b""),)


def test_absence_from_another_filesystem_proves_nothing(folder):
    removal = remove_tree(RemoveTree(replace(folder, path=folder.path + b"-absent", device=folder.device + 1)))
    assert (removal.gone, removal.kept[0].why) == (False, Why.DOUBT)


def test_a_folder_swapped_for_a_symlink_before_it_is_entered(tmp_path, top, folder, outside, monkeypatch):
    real_open = os.open

    def swapping(path, *arguments, **options):
        if path == "a":
            monkeypatch.undo()
            (top / "a").rename(tmp_path / "moved")
            (top / "a").symlink_to(outside)
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", swapping)
    assert [(kept.why, kept.path) for kept in remove_tree(RemoveTree(folder)).kept] == [(Why.MOVED, b"a")]
    assert remove_tree(RemoveTree(folder)).gone
    assert (tmp_path / "moved/b/inner").exists()


def test_a_folder_moved_away_does_not_lead_the_walk_outside(top, folder, outside, monkeypatch):
    before_unlink(monkeypatch, "inner", lambda: (top / "a/b").rename(outside / "b"))
    assert remove_tree(RemoveTree(folder)).kept == (Kept(Why.MOVED, b"a/b"),)
    assert remove_tree(RemoveTree(folder)).gone
    assert (outside / "b").exists()


def test_the_top_swapped_during_removal(tmp_path, top, folder, monkeypatch):
    def swap():
        top.rename(tmp_path / "moved")
        top.mkdir()

    before_unlink(monkeypatch, "inner", swap)
    assert remove_tree(RemoveTree(folder)).kept == (Kept(Why.REPLACED, b""),)
    assert top.exists()


def test_a_removal_that_was_cut_short_is_finished(top, folder, monkeypatch):
    def crash():
        raise SystemExit

    before_unlink(monkeypatch, "inner", crash)
    with pytest.raises(SystemExit):
        remove_tree(RemoveTree(folder))
    assert remove_tree(RemoveTree(folder)).gone
    assert not top.exists()


def test_5000_levels_need_few_descriptors(top, folder):
    fd = os.open(top, os.O_RDONLY)
    for _ in range(5000):
        os.mkdir("deep", dir_fd=fd)
        above, fd = fd, os.open("deep", os.O_RDONLY, dir_fd=fd)
        os.close(above)
    os.close(fd)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + 10, limits[1]))
    try:
        usage, removal = measure(Measure(folder.path)), remove_tree(RemoveTree(folder))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (usage.inodes, removal.removed, removal.gone) == (5005, 5005, True)
