"""A full disk under the ledger, on a small tmpfs inside a test host."""

import json

import pytest

DISK = "/srv/small"
CONFIG = '[memory]\npool = "1G"\nheadroom = "64M"\n[pressure]\nenabled = false\n'


@pytest.fixture(params=["process", "systemd"])
def sh(request, bookworm):
    env = {"XDG_STATE_HOME": DISK, "XDG_CONFIG_HOME": f"{DISK}-work", "XDG_RUNTIME_DIR": None, "ADMIT_SOCKET": None}

    def run(script, check=True):
        return bookworm.run(f"cd {DISK}-work; {script}", env=env, check=check)

    bookworm.run(f"mkdir {DISK} && mount -t tmpfs -o size=8M none {DISK}")
    bookworm.write(f"{DISK}-work/admitd/config.toml", f'{CONFIG}[launch]\nbackend = "{request.param}"\n')
    yield run
    # systemd restarts a killed daemon. If that comes late, it would serve the next test with this one's config or none.
    run(f"rm -f {DISK}/filler; admit shutdown --cancel; systemctl stop 'admitd-*.service'")
    run(f"umount -l {DISK}; rm -r {DISK} {DISK}-work")


FILL = f"! cat /dev/zero >>{DISK}/filler"
GATED = "sh -c 'echo >>ran; until [ -e go ]; do sleep 0.05; done; seq 9999; exit 7'"


def until(condition):
    return f"until {condition}; do sleep 0.05; done"


@pytest.mark.parametrize("crash", [False, True], ids=["daemon lives", "daemon is killed"])
def test_running_and_queued_jobs_outlast_a_full_disk(sh, crash):
    sh(f"admit submit -m 1G -- {GATED}; admit submit -m 1G -- echo queued; {until('[ -e ran ]')}; {FILL}")
    for verb in ("run", "submit"):
        refusal = sh(f"admit {verb} -m 64M --max-wait 20s -- touch wrong", check=False)
        assert refusal.returncode == 125
        assert f"{DISK}/admitd" in refusal.stderr
        assert "space" in refusal.stderr
    assert "cannot write the ledger" in json.loads(sh("admit status --json").stdout)["ledger"]["error"]
    if crash:
        sh(f"pid=$(head -1 {DISK}/admitd/lock); kill -9 $pid; {until('! grep -qs ^State:.[RSD] /proc/$pid/status')}")
    end = sh("touch go; admit wait 1", check=False)
    assert end.returncode == 7, end.stderr
    assert "output was lost" in end.stderr
    assert sh(f"rm {DISK}/filler; admit wait 2 && admit logs 2").stdout == "queued\n"
    sh("admit shutdown; admit run -- true; test ! -e wrong; test $(wc -l <ran) = 1")
    assert json.loads(sh("admit show 1 --json").stdout)["exit_code"] == 7


def test_queued_job_waits_for_room_for_its_log(sh):
    """After a checkpoint the ledger writes over its own blocks, so it is the log that finds the disk full."""
    sh(f"for _ in $(seq 20); do admit run -- true; done; admit submit -m 1G -- {GATED}; admit submit -m 1G -- echo ok")
    sh(f"{until('[ -e ran ]')}; ln {DISK}/admitd/jobs/*.env {DISK}")  # so that the first job's end frees no block
    checkpoint = f"import sqlite3; sqlite3.connect('{DISK}/admitd/ledger.db').execute('PRAGMA wal_checkpoint(RESTART)')"
    sh(f"""python3 -c "{checkpoint}"; {FILL}; touch go; {until('admit show 22 --json | grep -q "free space"')}""")
    assert sh(f"rm {DISK}/filler; admit wait 22 && admit logs 22").stdout == "ok\n"


def test_daemon_that_cannot_start_says_why(sh):
    sh(f"admit run -- true; admit shutdown; rm -r {DISK}/admitd/ledger.db-reserve; {FILL}")
    refusal = sh("admit run -- true", check=False)
    assert refusal.returncode == 125
    assert "space" in refusal.stderr
    assert len(json.loads(sh(f"rm {DISK}/filler; admit list --all --json").stdout)) == 1
