"""Building and installing from a repository of the checkout as it is now."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from integration.hosts import HostError
from integration.hosts.chroot import run_in_tree
from integration.hosts.enclosure import CACHE, Enclosure
from integration.hosts.project import CHECKOUT

NOT_SOURCE = shutil.ignore_patterns(".git", ".venv", "dist", "__pycache__", ".*_cache", ".hypothesis")
COMMIT = "git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm snapshot"


def run_on_source(make_tree: Callable[[str], Path], suite: str, folder: Path, script: str) -> str:
    """Run `script` with the network in a throw-away copy of a tree. It starts in /source, which is kept in `folder`."""
    try:
        tree = make_tree(suite)
    except HostError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))
    shutil.copytree(CHECKOUT, folder, symlinks=True, ignore=NOT_SOURCE, dirs_exist_ok=True)
    subprocess.run(["sh", "-ec", COMMIT], cwd=folder, check=True, timeout=120)
    downloads = CACHE / "pip" / suite
    downloads.mkdir(parents=True, exist_ok=True)
    script = f"export PIP_CERT=/etc/ssl/certs/ca-certificates.crt; cd /source\n{script}"
    with Enclosure() as enclosure:
        return run_in_tree(enclosure, tree, script, binds={"/source": folder, "/root/.cache/pip": downloads}).stdout
