"""A job's scratch folder has filled the disk of the state folder, and the daemon is then started again."""

import json

import pytest

from integration.test_full_disk import DISK, sh, until

__all__ = ["sh"]

FILLS = {
    "blocks": 'cat /dev/zero >>"$TMPDIR/all"',
    "inodes": 'while true >"$TMPDIR/$((n = n + 1))"; do :; done',
}


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
@pytest.mark.parametrize("short_of", FILLS)
def test_the_stop_is_remembered_and_admit_can_free_the_space(sh, short_of, signal, request):
    fill = FILLS[short_of]
    sh(f"mount -o remount,nr_inodes=200 {DISK}")
    sh(f"admit submit --scratch --key k -- sh -c '{fill}; touch full; sleep 600'; {until('[ -e full ]')}; admit stop 1")
    sh(f"pid=$(head -1 {DISK}/admitd/lock); kill -{signal} $pid; {until('! grep -qs ^State:.[RSD] /proc/$pid/status')}")
    sh(f"TMPDIR=$(echo {DISK}/admitd/workspaces/*/*) n=1000; {fill}; true")  # whatever the daemon's exit has freed
    ended = json.loads(sh("admit show 1 --json").stdout)
    assert (ended["outcome"], ended["backend"]) == ("stopped", request.node.callspec.params["sh"])
    assert "can still be resumed" in sh("admit gc").stdout
    sh("admit workspace discard 1 && admit run -- true")
    assert sh(f"ls {DISK}/admitd/workspaces/*").stdout == ""
