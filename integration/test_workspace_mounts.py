"""Workspace cases that need root. Each runs this file as a script, in a mount namespace and on a tmpfs of its own."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from admitd.workspace import operations as ops
from admitd.workspace.pool import Credentials, Workers
from admitd.workspace.results import Presence, Problem, Why, Worktree

ROOT = Credentials(0, 0)
USER = Credentials(61001, 61002, (61003,))
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def sh(script, user=ROOT):
    subprocess.run(["sh", "-ec", script], user=user.uid, group=user.gid, extra_groups=[], check=True, timeout=30)


def at(name):
    return bytes(Path.cwd() / name)


def reasons(removal):
    return {(kept.why, kept.path) for kept in removal.kept}


async def plan_worktree(call, path):
    sh("install -d -o 61001 -g 61002 repo spaces")
    commit = "git -c user.name=T -c user.email=t@example.org commit -qm first"
    sh(f"export HOME=$PWD; cd repo; git init -q; seq 200000 > file; git add file; {commit}", USER)
    revision = await call(USER, ops.ResolveCommit(at("repo")))
    return Worktree(await call(USER, ops.CreateFolder(at(path))), revision.repository, revision.commit)


@case
async def mounts_inside_are_neither_counted_nor_entered(call):
    folder = await call(ROOT, ops.CreateFolder(at("top")))
    sh("""mkdir outside top/bound top/other; seq 9999 > outside/precious; touch top/file top/junk
        mount --bind outside top/bound; mount --bind outside/precious top/file
        mount -t tmpfs none top/other; seq 9999 > top/other/precious""")
    usage = await call(ROOT, ops.Measure(folder.path))
    assert (usage.bytes, usage.inodes) == (0, 2)
    removal = await call(ROOT, ops.RemoveTree(folder))
    assert reasons(removal) == {(Why.MOUNT, b"bound"), (Why.MOUNT, b"other"), (Why.MOUNT, b"file")}
    sh("test -s top/other/precious; test ! -e top/junk; umount top/bound top/other top/file")
    assert (await call(ROOT, ops.RemoveTree(folder))).gone
    sh("test -s outside/precious")


@case
async def a_folder_bound_onto_itself_is_a_mount(call):
    folder = await call(ROOT, ops.CreateFolder(at("top")))
    sh("mkdir top/sub; touch top/sub/precious; mount --bind top/sub top/sub")
    assert reasons(await call(ROOT, ops.RemoveTree(folder))) == {(Why.MOUNT, b"sub")}
    sh("mount --bind top top")
    assert reasons(await call(ROOT, ops.RemoveTree(folder))) == {(Why.MOUNT, b"")}
    sh("test -e top/sub/precious")


@case
async def a_missing_mount_proves_nothing(call):
    sh("mkdir disk bound source; mount -t tmpfs none disk; mount --bind source bound")
    for mount in "disk", "bound":
        folder = await call(ROOT, ops.CreateFolder(at(f"{mount}/top")))
        sh(f"umount {mount}")
        proof = await call(ROOT, ops.ProveGone(folder.path, folder.device, folder.mount))
        assert proof.presence is Presence.UNKNOWN
        assert reasons(await call(ROOT, ops.RemoveTree(folder))) == {(Why.DOUBT, b"")}
    sh("mount --bind source bound")
    assert (await call(ROOT, ops.RemoveTree(folder))).gone


@case
async def an_overlay_is_one_filesystem(call):
    sh("""mkdir lower upper top; mount -t tmpfs none lower; mount -t tmpfs none upper; mkdir upper/files upper/work
        (cd lower; seq 50 | xargs touch); (cd upper/files; seq 51 100 | xargs touch)
        mount -t overlay -o xino=off,lowerdir=lower,upperdir=upper/files,workdir=upper/work none top""")
    assert (await call(ROOT, ops.Measure(at("top")))).inodes == 101
    places = [await call(ROOT, ops.Identify(at(name))) for name in ("top", "top/1", "top/100", "top/later")]
    assert len({place.filesystem.device for place in places}) == 1


@case
async def tmpfs_is_memory(call):
    sh("mkdir small; mount -t tmpfs -o size=1m,nr_inodes=100 none small")
    found = (await call(ROOT, ops.Identify(at("small/later")))).filesystem
    assert (found.in_memory, found.mount, found.total_bytes, found.total_inodes) == (True, at("small"), 1 << 20, 100)


@case
async def a_worker_has_its_callers_rights_and_no_more(call):
    sh("install -d -o 61001 home; install -d -m 770 -g 61003 team; install -d -m 700 secret")
    sh("install -d -m 777 -o 61009 foreign")
    folder = await call(USER, ops.CreateFolder(at("home/top")))
    (worker,) = psutil.Process().children()
    assert (set(worker.uids()), set(worker.gids())) == ({USER.uid}, {USER.gid})
    assert "CapEff:\t0000000000000000" in Path(f"/proc/{worker.pid}/status").read_text()
    assert (await call(USER, ops.ListFolder(at("team")))).names == ()
    assert (await call(Credentials(USER.uid, USER.gid), ops.ListFolder(at("team")))).problem is Problem.DENIED
    assert (await call(USER, ops.Measure(at("secret")))).problem is Problem.DENIED
    assert (await call(USER, ops.CreateFolder(at("foreign/top")))).problem is Problem.CONFLICT
    sh("mkdir home/top/roots; touch home/top/roots/precious home/top/junk")
    assert reasons(await call(USER, ops.RemoveTree(folder))) == {(Why.ERROR, b"roots/precious")}
    assert os.listdir("home/top") == ["roots"]


@case
async def a_users_worktree_is_made_kept_and_removed_as_that_user(call):
    worktree = await plan_worktree(call, "spaces/job")
    assert await call(USER, ops.CreateWorktree(worktree)) == worktree
    assert {path.lstat().st_uid for path in Path.cwd().rglob("*")} == {USER.uid}
    sh("cd spaces/job; mkdir closed; touch closed/notes; chmod 0 closed", USER)
    assert reasons(await call(USER, ops.RemoveWorktree(worktree))) == {(Why.ERROR, b"closed")}
    assert (await call(USER, ops.RemoveWorktree(worktree, discard=True))).gone
    assert os.listdir("spaces") == os.listdir("repo/.git/worktrees") == []


@case
async def a_worktree_on_a_missing_mount_keeps_its_entry(call):
    sh("mkdir spaces; mount -t tmpfs none spaces")
    worktree = await plan_worktree(call, "spaces/job")
    await call(USER, ops.CreateWorktree(worktree))
    sh("umount spaces")
    for discard in False, True:
        assert reasons(await call(USER, ops.RemoveWorktree(worktree, discard=discard))) == {(Why.DOUBT, b"")}
    assert os.listdir("repo/.git/worktrees") == ["job"]


@case
async def a_checkout_that_fills_the_disk_is_undone(call):
    sh("mkdir spaces; mount -t tmpfs -o size=64k none spaces")
    worktree = await plan_worktree(call, "spaces/job")
    assert (await call(USER, ops.CreateWorktree(worktree))).problem in (Problem.NO_SPACE, Problem.GIT)
    assert (await call(USER, ops.RemoveWorktree(worktree))).gone
    assert os.listdir("spaces") == os.listdir("repo/.git/worktrees") == []


@case
async def a_worktree_can_be_removed_from_a_full_disk(call):
    worktree = await plan_worktree(call, "spaces/job")
    await call(USER, ops.CreateWorktree(worktree))
    sh("! head -c 32M /dev/zero > filler")
    assert (await call(USER, ops.RemoveWorktree(worktree))).gone


@pytest.mark.parametrize("name", CASES)
def test_in_a_private_mount_namespace(name):
    unshare = ["unshare", "--mount", "--propagation", "private"]
    if os.geteuid() != 0 or subprocess.run([*unshare, "true"], timeout=30).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs root and mount namespaces")
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is closed to other users
        subprocess.run([*unshare, sys.executable, "-P", __file__, name, folder], check=True, timeout=100)


async def main(name, folder):
    os.umask(0o022)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=755", "none", folder], check=True, timeout=30)
    os.chdir(folder)
    async with Workers() as workers:
        await CASES[name](workers.call)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
