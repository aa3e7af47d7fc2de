"""The wheel in conda-forge's newest Python, which is built against far older kernel headers than Debian's."""

import os
import shutil
import subprocess
import sys

import pytest

from integration.hosts.project import CHECKOUT

# Between them they use `run`, `submit`, `batch`, a step, a worktree and both Python clients, and start a daemon.
TESTS = (
    "tests/test_quick_start.py",
    "tests/run/test_inheritance.py",
    "tests/restart/test_detached.py",
    "tests/batch/test_batch.py",
    "tests/durable/test_steps.py",
    "tests/disk/test_worktrees.py",
    "tests/run/test_client.py",
)


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_works_in_conda_forges_newest_python(tmp_path):
    if not shutil.which("micromamba"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("micromamba is not installed")
    python = tmp_path / "env/bin/python"
    channel = "--override-channels", "--channel=conda-forge"
    run("micromamba", "create", "--yes", "--quiet", f"--prefix={tmp_path}/env", *channel, "python", "pip")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={tmp_path}", CHECKOUT)
    (wheel,) = tmp_path.glob("admitd-*.whl")
    run(python, "-m", "pip", "install", f"--constraint={CHECKOUT}/requirements.lock", f"{wheel}[test]")
    assert run(python, "-c", "import admitd; print(admitd.__file__)", cwd=CHECKOUT).startswith(f"{tmp_path}/env/")
    run(python, "-m", "pytest", "-q", "--durations=8", "-p", "no:cacheprovider", *TESTS, cwd=CHECKOUT)
