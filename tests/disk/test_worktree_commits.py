"""No commit is lost with the worktree in which it was made."""

import pytest

from tests.disk.folders import GIT, gc, listed, settled, sh, then_wait
from tests.harness import eventually, until_exists

COMMIT = f"{GIT} commit -q --allow-empty -m precious; git rev-parse HEAD"
WAYS_TO_LEAVE = {
    "rebase": f"{COMMIT}; {GIT} rebase -q main topic",
    "reset": f"{COMMIT}; git reset -q --hard main",
    "amend": f"{COMMIT}; {GIT} commit -q --allow-empty --amend -m other; git branch other",
    "checkout under another name": f"{COMMIT}; GIT_REFLOG_ACTION=tool git checkout -q --detach main",
    "deleted branch": f"git checkout -qb brief; {COMMIT}; git checkout -q topic; git branch -qD brief",
}


def refs_with(site, commit):
    return sh(site.work, f"git for-each-ref --format='%(refname)' --contains {commit}").split()


@pytest.mark.parametrize("reflogs", ["true", "false"])
@pytest.mark.parametrize("way", WAYS_TO_LEAVE)
def test_a_commit_that_head_has_left_gets_a_ref_and_its_owner_is_told(repo, way, reflogs):
    sh(repo.work, f"git config core.logAllRefUpdates {reflogs}; git branch topic first")
    result = repo.admit("run", "--worktree", "--", "sh", "-ec", WAYS_TO_LEAVE[way])
    settled(repo)
    (ref,) = refs_with(repo, result.stdout.strip())
    assert ref in result.stderr


def test_a_checkout_keeps_the_worktree_in_a_repository_without_reflogs(repo):
    sh(repo.work, "git config core.logAllRefUpdates false")
    result = repo.admit("run", "--worktree", "--", "sh", "-ec", f"{COMMIT}; git checkout -q --detach main")
    assert "commits" in settled(repo, 1)[0]["kept"][0]
    repo.admit("workspace", "discard", 1)
    assert refs_with(repo, result.stdout.strip())[0] in result.stderr


def test_each_line_of_commits_gets_one_ref_and_those_with_a_ref_get_none(repo):
    line = f"{COMMIT}; {COMMIT}; git reset -q --hard first"
    script = f"{line}; {line}; git checkout -q main~; {GIT} commit -q --allow-empty -m tagged; git tag kept"
    commits = repo.admit("run", "--worktree", "--", "sh", "-ec", script).stdout.split()
    assert set(sh(repo.work, "git for-each-ref --format='%(objectname)' refs/admitd").split()) == set(commits[1::2])


def test_a_worktree_stays_until_its_commits_could_be_saved(repo):
    (repo.work / ".git/refs/admitd").write_text(sh(repo.work, "git rev-parse first") + "\n")
    result = repo.admit("run", "--worktree", "--", "sh", "-ec", f"{COMMIT}; git reset -q --hard main")
    assert "refs/admitd" in gc(repo)["workspaces"]["kept"][0]["why"]
    (repo.work / ".git/refs/admitd").unlink()
    gc(repo)
    settled(repo)
    assert refs_with(repo, result.stdout.strip())[0] in repo.show(1)["notes"][-1]


def test_a_stopped_job_keeps_its_commits_too(repo):
    id = repo.submit("--worktree", "--", *then_wait(f"{COMMIT}; git reset -q --hard main; echo ready", "never"))
    commit = eventually(lambda: "ready" in (log := repo.admit("logs", id).stdout) and log.split()[0])
    repo.admit("stop", id)
    eventually(lambda: not listed(repo))
    assert refs_with(repo, commit)[0] in repo.admit("wait", id, status=None).stderr


def test_commits_are_saved_and_named_although_the_command_left_a_process(repo):
    """Since version 2.47, every `git commit` leaves one for a moment."""
    gate = repo.folder / "gate"
    script = f'{COMMIT}; git reset -q --hard main; "$@" >/dev/null 2>&1 &'
    result = repo.admit("run", "--worktree", "--", "sh", "-ec", script, "sh", *until_exists(gate))
    (ref,) = refs_with(repo, result.stdout.strip())
    assert ref in result.stderr and "its worktree stays" in result.stderr
    gate.touch()
    settled(repo)
    assert [ref in note for note in repo.show(1)["notes"]] == [True]
