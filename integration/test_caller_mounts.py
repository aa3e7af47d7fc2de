"""Callers in a mount namespace of their own, where a path can lead elsewhere than it does for the daemon."""

import shlex

import pytest

TOP = "/srv/views"
CONFIG = '[memory]\npool = "1G"\nheadroom = "64M"\n[pressure]\nenabled = false\n[disk]\nfloor = "1M"\n'
STATE = f"{TOP}/a-state-folder-with-a-name-that-is-rather-long"
SPACES = f"{STATE}/admitd/workspaces"
WRITE = """sh -c 'echo written >"$TMPDIR/file" && cat "$TMPDIR/file"'"""


@pytest.fixture(scope="module", params=["process", "systemd"])
def confined(request, bookworm):
    env = {"XDG_STATE_HOME": STATE, "XDG_CONFIG_HOME": TOP, "XDG_RUNTIME_DIR": None}
    bookworm.write(f"{TOP}/admitd/config.toml", f'{CONFIG}[launch]\nbackend = "{request.param}"\n')
    bookworm.run(f"mkdir {TOP}/work {TOP}/other; admit run --scratch -- true", env=env)

    def run(mounts, command):
        script = shlex.quote(f"{mounts} && cd {TOP}/work && {command}")
        return bookworm.run(f"unshare --mount --propagation private sh -c {script}", env=env, check=False)

    yield run
    bookworm.run(f"admit shutdown --cancel; rm -r {TOP}", env=env)


@pytest.mark.parametrize(
    ("mounts", "command"),
    [
        (f"mount -t tmpfs -o size=20M none {TOP}/work", "admit run --disk 100M -- echo ran"),
        (f"mount -t tmpfs -o size=20M none {TOP}/work", "admit run --inodes 10 -- echo ran"),
        (f"mount -t tmpfs -o size=20M none {TOP}/other", f"admit reserve --disk 100M {TOP}/other/new"),
        (f"mount --bind {TOP}/other {TOP}/work", "admit run --disk 1M -- echo ran"),
        (f"mount -t tmpfs none {SPACES}", "admit run --scratch -- echo ran"),
        (f"mount --bind -o ro {SPACES} {SPACES}", "admit run --scratch -- echo ran"),
    ],
    ids=["disk", "inodes", "path", "another folder of the same disk", "hidden scratch", "read-only scratch"],
)
def test_a_path_that_the_daemon_sees_otherwise_is_refused(confined, mounts, command):
    result = confined(mounts, command)
    assert (result.returncode, result.stdout) == (125, "")
    assert "mount namespace" in result.stderr


def test_a_job_is_not_resumed_where_its_scratch_folder_is_hidden(confined):
    first = confined("true", "admit run --scratch -- sh -c 'admit step one -- true; false'")
    id = first.stderr.partition("admit resume ")[2].partition("`")[0]
    result = confined(f"mount -t tmpfs none {SPACES}", f"admit resume {id}")
    assert result.returncode == 125
    assert "mount namespace" in result.stderr


@pytest.mark.parametrize(
    "mounts", [f"mount -t tmpfs none {TOP}/other", "mount -t tmpfs none /tmp", f"mount --rbind {TOP} {TOP}"]
)
def test_mounts_that_change_none_of_its_paths_do_not_matter(confined, mounts):
    result = confined(mounts, f"admit run --scratch --disk 1M -- {WRITE}")
    assert (result.returncode, result.stdout) == (0, "written\n"), result.stderr
