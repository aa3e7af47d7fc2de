import itertools
import os
import shutil
import subprocess

import pytest

from admitd.workspace.entry import CREATING
from admitd.workspace.git import Git
from admitd.workspace.measure import measure
from admitd.workspace.operations import (
    CreateFolder,
    CreateWorktree,
    EstimateWorktree,
    InspectWorktree,
    Measure,
    RemoveWorktree,
    ResolveCommit,
)
from admitd.workspace.paths import create_folder
from admitd.workspace.results import Failed, Problem, Why, Worktree
from admitd.workspace.revision import estimate_worktree, resolve_commit
from admitd.workspace.unsaved import inspect_worktree
from admitd.workspace.worktree import create_worktree, remove_worktree

CACHES = ("node_modules", "*.pyc", "src/generated", "src")
COMMIT = "echo more >> README; git commit -qam more"
TAG = "Signature: 8a477f597d28d172789f06886806bc55"


def sh(folder, script):
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True, timeout=30).strip()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.org\n")
    script = f"""git init -qb main repo; cd repo; mkdir src module; echo hello > README; echo '*.log' > .gitignore
        seq 20000 > src/data; ln -s README link; git add .
        git update-index --add --cacheinfo 160000,{"1" * 40},module; git commit -qm first"""
    sh(tmp_path, script)
    return tmp_path / "repo"


@pytest.fixture
def top(tmp_path):
    return tmp_path / "spaces/job-1"


def plan(repo, top):
    revision = resolve_commit(ResolveCommit(bytes(repo)))
    return Worktree(create_folder(CreateFolder(bytes(top))), revision.repository, revision.commit)


@pytest.fixture
def worktree(repo, top):
    return create_worktree(CreateWorktree(plan(repo, top)))


def reasons(findings):
    return {finding.why for finding in findings}


def assert_whole(repo, top):
    assert (sh(top, "git status --porcelain; cat README"), os.listdir(repo / ".git/worktrees")) == ("hello", [top.name])
    assert "locked" not in sh(repo, "git worktree list")


def assert_gone(repo, top):
    assert not top.exists()
    assert not list(repo.glob(".git/worktrees/*"))


def test_a_ref_resolves_from_any_folder_of_any_worktree(repo, top, worktree):
    sh(repo, "git tag -am one v1")
    for folder, ref in (repo, "v1"), (top, "main"), (repo, ":/first"):
        found = resolve_commit(ResolveCommit(bytes(folder / "src"), ref))
        assert (found.repository, found.commit, found.prefix) == (bytes(repo / ".git"), worktree.commit, b"src/")


@pytest.mark.parametrize(
    ("ref", "problem"), [("absent", Problem.MISSING), ("HEAD:src", Problem.MISSING), ("--all", Problem.INVALID)]
)
def test_a_bad_ref_is_refused(repo, ref, problem):
    with pytest.raises(Failed) as caught:
        resolve_commit(ResolveCommit(bytes(repo), ref))
    assert caught.value.failure.problem is problem


def test_the_estimate_covers_the_checkout_and_is_bounded(worktree, top):
    estimate = estimate_worktree(EstimateWorktree(worktree.repository, worktree.commit, os.statvfs(top).f_frsize))
    actual = measure(Measure(bytes(top)))
    assert actual.bytes <= estimate.bytes
    assert actual.inodes <= estimate.inodes < actual.inodes + 20
    with pytest.raises(Failed, match="more than 2 entries"):
        estimate_worktree(EstimateWorktree(worktree.repository, worktree.commit, max_entries=2))


def test_a_bare_repository_serves_too(tmp_path, repo, top):
    sh(tmp_path, "git clone -q --bare repo bare.git")
    worktree = create_worktree(CreateWorktree(plan(tmp_path / "bare.git", top)))
    assert (top / "README").exists()
    assert remove_worktree(RemoveWorktree(worktree)).gone


def test_hooks_do_not_run(tmp_path, repo, top):
    for hook in "post-checkout", "reference-transaction", "post-index-change":
        sh(repo / ".git", f"mkdir -p hooks; cd hooks; echo 'touch {tmp_path}/ran' > {hook}; chmod +x {hook}")
    create_worktree(CreateWorktree(plan(repo, top)))
    assert not (tmp_path / "ran").exists()


def test_creating_again_touches_nothing(repo, top, worktree):
    (top / "README").write_text("edited")
    assert create_worktree(CreateWorktree(worktree)) == worktree
    shutil.rmtree(repo / ".git/worktrees")
    with pytest.raises(Failed, match="not empty"):
        create_worktree(CreateWorktree(worktree))
    assert (top / "README").read_text() == "edited"


def test_an_entry_of_the_same_name_is_not_ours(tmp_path, repo, top):
    sh(repo, f"git worktree add -q --detach ../{top.name}")
    worktree = plan(repo, top)
    with pytest.raises(Failed, match="another worktree's"):
        create_worktree(CreateWorktree(worktree))
    assert remove_worktree(RemoveWorktree(worktree, discard=True)).gone
    assert sh(tmp_path / top.name, "git status --porcelain") == ""


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo new > src/new", Why.UNTRACKED),
        ("echo new > build.log", Why.UNTRACKED),
        ("echo new > module/new", Why.UNTRACKED),
        ("ln -s README alias", Why.UNTRACKED),
        ("mkdir out; echo wrong > out/CACHEDIR.TAG", Why.UNTRACKED),
        (f"echo '{TAG}' > ../tag; mkdir out; ln -s ../../tag out/CACHEDIR.TAG", Why.UNTRACKED),
        (f"echo '{TAG}' > CACHEDIR.TAG", Why.UNTRACKED),
        ("echo HELLO > README", Why.CHANGED),
        ("rm README", Why.CHANGED),
        ("echo staged > README; git add README; echo hello > README", Why.CHANGED),
        ("git update-index --assume-unchanged README; echo new > README", Why.HIDDEN),
        ("git update-index --skip-worktree README; echo new > README", Why.HIDDEN),
        (COMMIT, Why.COMMITS),
        (f"git checkout -qb topic; {COMMIT}", Why.COMMITS),
        (f"{COMMIT}; git checkout -q --detach main", Why.COMMITS),
        (f"{COMMIT}; git update-ref refs/worktree/saved HEAD; git reset -q --hard main", Why.COMMITS),
        ("git init -q nested", Why.REPOSITORY),
        ("git init -q src", Why.REPOSITORY),
        ("git init -q module", Why.REPOSITORY),
        ("git -c protocol.file.allow=always submodule -q add ~/repo s; git rm -qf s .gitmodules", Why.REPOSITORY),
        ("git -c sequence.editor='echo break >' rebase -qi --root 2>&1", Why.UNFINISHED),
        ("git worktree lock .", Why.LOCKED),
        ("echo damaged > $(git rev-parse --git-path index)", Why.DOUBT),
        ("rm -r ../../repo/.git/worktrees", Why.DOUBT),
    ],
)
def test_work_is_kept_until_it_is_discarded(repo, top, worktree, script, why):
    sh(top, script)
    before = sorted(top.rglob("*"))
    removal = remove_worktree(RemoveWorktree(worktree, CACHES))
    assert (removal.gone, sorted(top.rglob("*"))) == (False, before)
    assert why in reasons(removal.kept)
    assert remove_worktree(RemoveWorktree(worktree, discard=True)).gone
    assert_gone(repo, top)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "touch README; mkdir -p empty/too; mkfifo pipe",
        "mkdir -p a/node_modules src/generated; touch a/node_modules/x src/generated/x src/x.pyc",
        f"mkdir target; echo '{TAG}' > target/CACHEDIR.TAG; touch target/x",
        f"{COMMIT}; git tag saved",
        f"{COMMIT}; git commit -q --amend -m better; git branch saved",
        f"git checkout -qb topic; {COMMIT}; git update-ref refs/remotes/origin/topic HEAD",
        f"git checkout -qb topic; {COMMIT}; git -C ../../repo merge -q topic",
        "git sparse-checkout set other",
        "git -C ../../repo checkout -q --detach; git branch -qD main",
    ],
)
def test_what_is_not_work_goes(repo, top, worktree, script):
    sh(top, script)
    removal = remove_worktree(RemoveWorktree(worktree, CACHES))
    assert (removal.kept, removal.gone) == ((), True)
    assert removal.reclaimed > 0
    assert_gone(repo, top)


def test_a_folder_that_cannot_be_read_is_doubt(top, worktree, monkeypatch):
    (top / "closed").mkdir()
    real_open = os.open

    def denying(path, *arguments, **options):
        if path == "closed":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", denying)
    assert reasons(inspect_worktree(InspectWorktree(worktree)).work) == {Why.ERROR}


def test_other_entries_stay_even_if_stale(repo, worktree):
    sh(repo, "git worktree add -q ../stale; rm -r ../stale")
    assert remove_worktree(RemoveWorktree(worktree)).gone
    assert os.listdir(repo / ".git/worktrees") == ["stale"]


def test_a_worktree_that_its_owner_moved_keeps_its_entry(tmp_path, repo, top, worktree):
    sh(repo, f"git worktree move {top} ../mine")
    assert remove_worktree(RemoveWorktree(worktree)).gone
    assert sh(tmp_path / "mine", "git status --porcelain") == ""


def test_commits_outlast_a_deleted_folder(top, worktree):
    sh(top, COMMIT)
    shutil.rmtree(top)
    assert reasons(remove_worktree(RemoveWorktree(worktree)).kept) == {Why.COMMITS}


def test_not_even_discard_removes_another_folder(tmp_path, repo, top, worktree):
    top.rename(tmp_path / "moved")
    top.mkdir()
    assert reasons(remove_worktree(RemoveWorktree(worktree, discard=True)).kept) == {Why.REPLACED}
    assert "locked" not in sh(repo, "git worktree list")


def crashes(step, function, operation):
    """Runs the operation up to its given step, and says whether it had that many."""
    steps = itertools.count()

    def counted(real):
        def call(*arguments, **options):
            if next(steps) == step:
                raise SystemExit
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in (os, "unlink"), (os, "rmdir"), (os, "rename"), (Git, "run"):
            patch.setattr(owner, name, counted(getattr(owner, name)))
        try:
            function(operation)
        except SystemExit:
            return True
    return False


def finish_or_undo(repo, top, worktree, finish):
    if finish:
        create_worktree(CreateWorktree(worktree))
        assert_whole(repo, top)
    assert remove_worktree(RemoveWorktree(worktree)).gone
    assert_gone(repo, top)


@pytest.mark.parametrize("finish", [True, False])
def test_a_crash_at_each_step_of_creation(repo, top, finish):
    for step in itertools.count():
        worktree = plan(repo, top)
        if not crashes(step, create_worktree, CreateWorktree(worktree)):
            break
        finish_or_undo(repo, top, worktree, finish)
    assert step >= 3


@pytest.mark.parametrize("finish", [True, False])
def test_a_crash_at_each_write_of_git(repo, top, finish):
    entry = repo / ".git/worktrees" / top.name
    files = {
        entry / "locked": CREATING.decode(),
        entry / "gitdir": top / ".git",
        top / ".git": f"gitdir: {entry}",
        entry / "HEAD": "0" * 40,
        entry / "commondir": "../..",
        entry / "index.lock": "",
        top / "README": "hel",
    }
    writes = [write for path, content in files.items() for write in ((path, ""), (path, f"{content}\n"))]
    for count in range(len(writes) + 1):
        worktree = plan(repo, top)
        entry.mkdir(parents=True)
        for path, content in writes[:count]:
            path.write_text(content)
        finish_or_undo(repo, top, worktree, finish)


def test_a_crash_at_each_step_of_clearing_a_half_made_worktree(repo, top):
    for step in itertools.count():
        worktree = plan(repo, top)
        assert crashes(1, create_worktree, CreateWorktree(worktree))
        if not crashes(step, create_worktree, CreateWorktree(worktree)):
            break
        finish_or_undo(repo, top, worktree, finish=True)
    assert step > 8


def test_a_crash_at_each_step_of_removal(repo, top):
    for step in itertools.count():
        worktree = create_worktree(CreateWorktree(plan(repo, top)))
        if not crashes(step, remove_worktree, RemoveWorktree(worktree)):
            break
        finish_or_undo(repo, top, worktree, finish=False)
    assert step > 15


def test_work_done_after_an_interrupted_removal_is_kept(top, worktree):
    assert crashes(9, remove_worktree, RemoveWorktree(worktree))
    sh(top, "sleep 0.02; echo new > notes")  # file times advance by the kernel's tick
    kept = remove_worktree(RemoveWorktree(worktree)).kept
    assert [(finding.why, finding.path) for finding in kept] == [(Why.CHANGED, b"notes")]
