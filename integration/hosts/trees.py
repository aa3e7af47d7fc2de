"""The Debian trees that test hosts boot from, and those that only build things."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .cache import cached
from .chroot import run_in_tree
from .enclosure import BUILD_TIMEOUT, Enclosure, require

SUITES = ("bookworm", "trixie")

PACKAGES = (
    "ca-certificates",
    "dbus",
    "dbus-user-session",
    "git",
    "libpam-systemd",
    "parallel",
    "procps",
    "python3",
    "systemd",
    "systemd-sysv",
    "task-spooler",
)
COMPILERS = ("gcc", "libc6-dev", "libsystemd-dev", "pkg-config", "python3-dev", "python3-venv")

AGENT_UNIT = """\
[Unit]
Description=Runs the commands of the integration tests
RequiresMountsFor=/opt/admitd

[Service]
Type=exec
ExecStart=/usr/bin/python3 -IS -X utf8 /opt/admitd/integration/hosts/agent.py
StandardError=journal+console
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=multi-user.target
"""
CONFIGURE = f"""
printf %s {shlex.quote(AGENT_UNIT)} >/etc/systemd/system/test-agent.service
systemctl enable test-agent.service
systemctl set-default multi-user.target
systemctl mask getty.target timers.target
systemctl disable sysstat.service || true
echo test-host >/etc/hostname
echo 127.0.0.1 localhost test-host >/etc/hosts
touch /etc/.updated /var/.updated
"""


def base(suite: str) -> Path:
    """A bootable system with the agent, and without compilers."""
    options = [
        "--mode=root",
        "--variant=minbase",
        f"--include={','.join(PACKAGES)}",
        "--dpkgopt=force-unsafe-io",
        "--skip=cleanup/apt/lists",
        f'--customize-hook=chroot "$1" sh -ec {shlex.quote(CONFIGURE)}',
    ]

    def make(enclosure: Enclosure, tree: Path) -> None:
        require("mmdebstrap")
        enclosure.run(["mmdebstrap", *options, suite, tree])

    return cached(suite, options, make)


def install_script(packages: Sequence[str]) -> str:
    """A script that installs packages. The tree's package lists are fetched again only if they have gone stale."""
    install = shlex.join(["apt-get", "install", "--yes", "--no-install-recommends", *packages])
    return f"{install} || {{ apt-get update && {install}; }}\napt-get clean\n"


def derive(enclosure: Enclosure, parent: Path, tree: Path, script: str) -> None:
    """Make `tree` a copy of `parent` in which `script` has run."""
    enclosure.run(["cp", "--archive", "--reflink=auto", parent, tree])
    run_in_tree(enclosure, tree, script, keep_changes=True)


def with_compilers(suite: str, packages: Sequence[str] = ()) -> Path:
    """The base tree with what it takes to compile pystemd, and any further `packages`."""
    parent = with_compilers(suite) if packages else base(suite)
    script = install_script(sorted(packages or COMPILERS))
    return cached(
        f"{suite}-compilers", (parent.name, script), lambda enclosure, tree: derive(enclosure, parent, tree, script)
    )


def build(
    suite: str,
    script: str,
    *,
    shares: Sequence[Path] = (),
    packages: Sequence[str] = (),
    timeout: float = BUILD_TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Run `script` under `bash -e` in a tree with compilers, further Debian `packages` and the network.

    Each of `shares` is there at its own path. Whatever is written elsewhere is thrown away.
    """
    tree = with_compilers(suite, packages)
    with Enclosure() as enclosure:
        binds = {str(share.absolute()): share.absolute() for share in shares}
        return run_in_tree(enclosure, tree, script, binds=binds, timeout=timeout)
