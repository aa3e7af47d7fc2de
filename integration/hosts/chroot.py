"""Run a script inside a tree without booting it, with this machine's network."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .enclosure import BUILD_TIMEOUT, Enclosure

# What apt and pip need to reach their packages in the way that they do outside.
NETWORK_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt", "/etc/pip.conf")
NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "pip_index_url", "pip_trusted_host")

PROLOGUE = """
root=$1 tree=$2
attach() {
    if [ -d "$1" ]; then mkdir -p "$root$2"; elif [ ! -e "$root$2" ]; then install -D /dev/null "$root$2"; fi
    mount --rbind -o "$3" "$1" "$root$2"
}
"""
OVERLAY = """
mount -t tmpfs tmpfs "$root"
mkdir "$root/upper" "$root/work"
mount -t overlay -o "lowerdir=$tree,upperdir=$root/upper,workdir=$root/work" overlay "$root"
"""


def run_in_tree(
    enclosure: Enclosure,
    tree: Path,
    script: str,
    *,
    binds: Mapping[str, Path] | None = None,
    keep_changes: bool = False,
    timeout: float = BUILD_TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Run `script` under `bash -e`. `binds` maps paths in the tree to folders outside, which it may write to."""
    root = enclosure.folder / "root"
    root.mkdir(exist_ok=True)
    steps = [PROLOGUE, 'mount --bind "$tree" "$root"' if keep_changes else OVERLAY]
    steps += ['mount -t proc proc "$root/proc"', "attach /dev /dev rw"]
    steps += [f"attach {path} {path} ro" for path in NETWORK_FILES if os.path.exists(path)]
    steps += [shlex.join(["attach", str(source), target, "rw"]) for target, source in (binds or {}).items()]
    steps += ['exec chroot "$root" bash -ec "$3"']
    env = {name: value for name, value in os.environ.items() if name.lower() in NETWORK_VARIABLES}
    env |= {"HOME": "/root", "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"}
    argv: list[str | Path] = ["unshare", "--pid", "--fork", "sh", "-ec", "\n".join(steps), "-", root, tree, script]
    return enclosure.run(argv, env=env, timeout=timeout, shown=script)
