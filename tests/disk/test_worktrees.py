import shutil
from pathlib import Path

import pytest

from tests.disk.folders import GIT, blockers, gc, kept, listed, settled, sh, then_wait
from tests.harness import MIB, TIMEOUT, eventually


def leave(site, script):
    """Run a job that leaves its worktree to be kept."""
    result = site.admit("run", "--worktree", "--", "sh", "-ec", script)
    return result, settled(site, 1)[0]


def test_each_way_to_run_gets_a_fresh_checkout_of_the_ref(repo):
    (repo.work / "README").write_text("not committed")
    id = repo.submit("--worktree", "first", "--", "cat", "README")
    repo.admit("wait", id)
    assert repo.admit("logs", id).stdout == "hello\n"
    result = repo.admit("run", "--worktree", "--scratch", "--", "cat", "../README", cwd=repo.work / "src")
    assert result.stdout == "hello\nagain\n"
    assert all("is being made" in line for line in result.stderr.splitlines())
    assert (
        repo.client().run(["cat", "README"], worktree="main~", cwd=repo.work, capture_output=True).stdout == b"hello\n"
    )
    settled(repo)


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_git_in_a_job_that_a_hook_started_leaves_the_callers_commit_alone(repo, verb):
    """Git tells a hook where its index is, and in a linked worktree also where its HEAD is."""
    sh(repo.work, "git worktree add -q ../linked")
    hook = repo.work / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\nadmit {verb} --worktree -- git reset -q --hard first && admit wait 1\n")
    hook.chmod(0o755)
    (repo.folder / "linked/README").write_text("work")
    assert repo.popen(["sh", "-c", f"cd ../linked && {GIT} commit -qam work"]).wait(TIMEOUT) == 0
    assert sh(repo.work, "git show linked:README").strip() == "work"
    assert repo.show(1)["outcome"] == "succeeded"


def test_it_is_sized_from_the_tree_with_room_to_grow_and_to_be_preserved(repo):
    sh(repo.work, f"head -c 8M /dev/zero > big; git add big; {GIT} commit -qm big")
    for asked, least in ({}, 12), ({"disk": 20 * MIB}, 30):
        execution = repo.call("Admit", worktree="HEAD", cwd=str(repo.work), **asked)["execution"]
        assert least * MIB < execution["disk_reserved"] < (least + 1) * MIB
        assert execution["inodes_reserved"] > int(sh(execution["workspace"], "find . | wc -l"))
        repo.call("Cancel", id=execution["id"])
    settled(repo)


def test_a_bad_request_is_refused_before_anything_is_made(repo):
    def refusal(*options, **how):
        return repo.admit("run", *options, "--", "true", status=125, **how).stderr

    assert "'nowhere' names no commit" in refusal("--worktree", "nowhere")
    assert "not a git repository" in refusal("--worktree", cwd="/")
    assert "admit workspace list" in refusal("--workspace", "7")
    assert repo.json("list", "--all") == []
    settled(repo)


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("echo work > notes", "untracked: notes"),
        ("echo work > run.log", "untracked: run.log"),
        ("echo work >> README", "changed: README"),
        (f"echo work >> README; {GIT} commit -qam work", "commits: "),
    ],
    ids=["untracked", "ignored", "changed", "committed"],
)
def test_work_is_kept_until_its_owner_discards_it(repo, script, finding):
    result, workspace = leave(repo, script)
    assert finding in result.stderr and "admit workspace discard 1" in result.stderr
    assert finding in kept(gc(repo)["workspaces"])[workspace["path"]]
    assert sh(workspace["path"], "grep -rlx work . | wc -l") == "1"
    for _ in range(2):
        repo.call("DiscardWorkspace", id=1)
    settled(repo)


def test_a_kept_worktree_is_listed_and_run_in_again_after_a_restart(repo):
    _, workspace = leave(repo, "echo work > 'no\033tes'; mkdir __pycache__; touch __pycache__/x")
    repo.restart()
    text = repo.admit("workspace", "list").stdout
    assert workspace["path"] in text and "untracked" in text and "\033" not in text and "pycache" not in text
    assert repo.admit("run", "--workspace", 1, "--", "sh", "-c", "cat no*; rm no*").stdout == "work\n"
    settled(repo)


def test_one_job_writes_it_at_a_time(repo):
    leave(repo, "touch notes")
    first = repo.submit("--workspace", 1, "--", *then_wait("rm notes", repo.folder / "gate"))
    repo.reaches(first, "ALLOCATED")
    second = repo.client().submit(["test", "-e", "README"], workspace=1).id
    repo.restart()
    assert blockers(repo, second) == {"workspace": f"execution {first} is writing workspace 1"}
    (repo.folder / "gate").touch()
    assert repo.reaches(second, "RELEASED")["outcome"] == "succeeded"
    settled(repo)


def test_turns_that_could_never_come_are_refused(repo):
    leave(repo, "touch notes")
    assert "cannot share" in repo.admit("reserve", "--count", 2, "-m", "8M", "--workspace", 1, status=125).stderr
    nested = ["admit", "run", "--workspace", 1, "--", "true"]
    assert "is part of" in repo.admit("run", "--workspace", 1, "--", *nested, status=125).stderr


def test_one_that_its_owner_deleted_is_forgotten_unless_it_has_commits(repo):
    _, workspace = leave(repo, "touch notes")
    shutil.rmtree(workspace["path"])
    assert gc(repo)["workspaces"]["unknown_size"] == 1
    _, workspace = leave(repo, f"{GIT} commit -q --allow-empty -m work")
    shutil.rmtree(workspace["path"])
    assert "commits" in kept(gc(repo)["workspaces"])[workspace["path"]]
    assert "is gone" in repo.admit("run", "--workspace", workspace["id"], "--", "true", status=125).stderr


def test_a_discard_leaves_what_has_taken_its_place(repo):
    _, workspace = leave(repo, "touch notes")
    path = Path(workspace["path"])
    path.rename(repo.folder / "moved")
    sh(path.parent, f"mkdir {path.name}; touch {path.name}/precious")
    repo.admit("workspace", "discard", 1)
    eventually(lambda: not listed(repo))
    assert kept(gc(repo)["workspaces"]) == {str(path): "the ledger does not know it"}
    assert (path / "precious").exists() and (repo.folder / "moved/notes").exists()


def test_a_start_outside_the_callers_subfolder_is_told(repo):
    (repo.work / "untracked").mkdir()
    result = repo.admit("run", "--worktree", "--", "cat", "README", cwd=repo.work / "untracked")
    assert result.stdout == "hello\nagain\n" and "is not in the commit" in result.stderr
