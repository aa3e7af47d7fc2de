"""What the tests of disks and workspaces share."""

import subprocess
from pathlib import Path

from tests.harness import TIMEOUT, eventually

# Since version 2.47 a commit starts maintenance in the background, which can outlast the job and keep its worktree.
GIT = "git -c maintenance.auto=false -c user.name=Test -c user.email=test@example.org"


def sh(folder, script):
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True, timeout=TIMEOUT).strip()


def make_repository(folder):
    sh(
        folder,
        f"""git init -qb main .; mkdir src; echo hello > README; echo '*.log' > .gitignore; seq 20000 > src/data
        git add .; {GIT} commit -qm first; git tag first; echo again >> README; {GIT} commit -qam second""",
    )


def then_wait(script, gate):
    """A command that runs the script, and ends when the file `gate` is there."""
    return ["sh", "-ec", f'{script}\nuntil [ -e "$0" ]; do sleep 0.05; done', str(gate)]


def listed(site):
    return site.call("ListWorkspaces")["workspaces"]


def on_disk(site):
    return sorted(site.state.glob("workspaces/*/*"))


def gc(site, **parameters):
    return {phase["phase"]: phase for phase in site.call("Gc", **parameters)["phases"]}


def kept(phase):
    return {each["what"]: each["why"] for each in phase["kept"]}


def blockers(site, id):
    return {each["kind"]: each["message"] for each in site.reaches(id, "WAITING")["blockers"]}


def settled(site, count=0):
    """The workspaces, once `count` are left and kept. The ledger, the disk and git must then agree."""
    eventually(lambda: [each["state"] for each in listed(site)] == ["kept"] * count)
    found = listed(site)
    assert on_disk(site) == sorted(Path(each["path"]) for each in found)
    if (site.work / ".git").exists():
        trees = sorted(each["path"] for each in found if each["kind"] == "worktree")
        lines = sh(site.work, "git worktree list --porcelain").splitlines()
        assert sorted(line.split(" ", 1)[1] for line in lines if line.startswith("worktree "))[:-1] == trees
        assert not [line for line in lines if line.startswith(("locked", "prunable"))]
        assert len(list(site.work.glob(".git/worktrees/*"))) == len(trees)
    return found
