"""Folders that their owner has locked. Root would not notice, so under root the worker runs as another user."""

import asyncio
import os
import tempfile
from pathlib import Path

import pytest

from admitd.workspace.operations import CreateFolder, Measure, ProveGone, RemoveTree
from admitd.workspace.pool import Credentials, Workers
from admitd.workspace.results import Presence, Problem, Why

USER = Credentials(os.geteuid() or 65534, os.getegid() or 65534)


def call(operation):
    async def once():
        async with Workers() as workers:
            return await workers.call(USER, operation)

    return asyncio.run(once())


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as path:  # tmp_path is closed to other users
        os.chown(path, USER.uid, USER.gid)
        yield Path(path)


def fill(path, mode):
    path.mkdir()
    (path / "file").touch()
    os.chown(path, USER.uid, USER.gid)
    path.chmod(mode)


@pytest.mark.parametrize("mode", [0o000, 0o100, 0o300, 0o400, 0o500])
def test_locked_folders_are_removed_and_what_they_link_to_is_not_unlocked(home, mode):
    folder = call(CreateFolder(bytes(home / "top")))
    fill(home / "top/locked", mode)
    fill(home / "outside", mode)
    (home / "top/link").symlink_to(home / "outside")
    (home / "top").chmod(mode)
    assert call(RemoveTree(folder)).gone
    assert os.listdir(home) == ["outside"]
    assert (home / "outside").stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("mode", [0o000, 0o100, 0o400])
def test_an_unreadable_folder_leaves_no_figure(home, mode):
    fill(home / "locked", mode)
    assert call(Measure(bytes(home))).problem is Problem.DOUBT


def test_a_closed_parent_proves_nothing(home):
    folder = call(CreateFolder(bytes(home / "parent/top")))
    (home / "parent/top").rmdir()
    (home / "parent").chmod(0)
    assert call(ProveGone(folder.path, folder.device, folder.mount)).presence is Presence.UNKNOWN
    removal = call(RemoveTree(folder))
    assert (removal.gone, removal.kept[0].why) == (False, Why.ERROR)
