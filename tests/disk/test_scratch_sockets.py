"""TMPDIR leaves room for the path of a socket, wherever the state folder is."""

import os
from pathlib import Path

import pytest

from tests.disk.folders import settled, then_wait
from tests.harness import eventually, python

SOCKETS = """
import multiprocessing, os, socket
with multiprocessing.get_context("fork").Manager() as manager:
    manager.dict()
folder = os.environ["TMPDIR"]
os.mkdir(f"{folder}/.org.chromium.Chromium.abcdef")
socket.socket(socket.AF_UNIX).bind(f"{folder}/.org.chromium.Chromium.abcdef/SingletonSocket")
assert not os.path.islink(folder)
print(folder)
"""


def deep(site, extra):
    site.state = site.folder / ("h" * extra) / ".local/state/admitd"
    site.env["XDG_STATE_HOME"] = str(site.state.parent)
    return site.start()


@pytest.mark.parametrize("extra", [1, 120])
def test_programs_can_make_sockets_in_it_and_nothing_is_left(site, extra):
    id = deep(site, extra).submit("--scratch", "--", *python(SOCKETS))
    site.admit("wait", id)
    outputs = site.admit("logs", id), site.admit("run", "--scratch", "--disk", "1M", "--", *python(SOCKETS))
    settled(site)
    assert site.show(id)["scratch"] == outputs[0].stdout.strip()
    assert not any(os.path.lexists(Path(output.stdout).parent) for output in outputs)


@pytest.mark.parametrize("link", ["removed", "taken"])
def test_a_resumed_job_finds_its_files_after_tmp_was_emptied(site, link):
    script = 'if [ -e "$TMPDIR/half" ]; then exit 0; fi; touch "$TMPDIR/half"'
    id = deep(site, 40).submit("--scratch", "--key", "k", "--", *then_wait(script, "never"))
    eventually(lambda: any(site.state.glob("workspaces/*/*/half")))
    short = Path(site.show(id)["scratch"]).parent
    site.admit("stop", id)
    short.unlink()
    if link == "taken":
        short.symlink_to(site.work)
    try:
        site.admit("resume", id)
        settled(site)
        assert short.is_symlink() == (link == "taken")
    finally:
        short.unlink(missing_ok=True)


def test_what_is_written_there_is_credited(site):
    command = then_wait('head -c 2M /dev/zero >"$TMPDIR/file"', "never")
    id = deep(site, 40).submit("--scratch", "--disk", "8M", "--", *command, cwd=site.folder)
    eventually(lambda: site.show(id)["disk_credit"] >= 1 << 20)
