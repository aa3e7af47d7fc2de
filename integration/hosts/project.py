"""The project as a guest sees it: a copy of the checkout, a venv for it, and its programs."""

import shlex
import shutil
import tomllib
from pathlib import Path

from . import trees
from .cache import cached
from .chroot import run_in_tree
from .enclosure import CACHE, Enclosure

CHECKOUT = Path(__file__).resolve().parents[2]
CONTENTS = (
    "bin",
    "docs",
    "integration",
    "supervisor",
    "tests",
    "units",
    "packaging",
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "pyproject.toml",
    "try",
    "check",
)

GUEST_CHECKOUT = "/opt/admitd"
GUEST_VENV = "/opt/venv"
GUEST_PYTHON = f"{GUEST_VENV}/bin/python"


def venv(suite: str) -> Path:
    """A venv for the suite's Python, to be shown at GUEST_VENV, which imports admitd from GUEST_CHECKOUT."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["systemd"], *extras["test"]]
    pins = [line for line in (CHECKOUT / "requirements.lock").read_text().splitlines() if not line.startswith("#")]
    tree = trees.with_compilers(suite)
    script = f"""
        python3 -m venv --without-pip {GUEST_VENV}
        printf '%s\\n' {shlex.join(pins)} >/tmp/pins
        CFLAGS='-O1 -g0' {GUEST_PYTHON} "$(ls /usr/share/python-wheels/pip-*.whl)/pip" install \\
            --cert /etc/ssl/certs/ca-certificates.crt --constraint /tmp/pins {shlex.join(requirements)}
        cd {GUEST_VENV}/lib/python3*/site-packages
        echo {GUEST_CHECKOUT}/supervisor >admitd.pth
        ln -s /usr/local/bin/admit /usr/local/bin/admit-bash /usr/local/bin/admitd {GUEST_VENV}/bin
        # pytest keeps byte code of its own for plugins, and a first run writes it.
        cd /tmp
        echo 'import hypothesis.stateful; test_nothing = lambda: None' >test_nothing.py
        {GUEST_VENV}/bin/pytest test_nothing.py
    """

    def make(enclosure: Enclosure, folder: Path) -> None:
        downloads = CACHE / "pip" / suite
        downloads.mkdir(parents=True, exist_ok=True)
        folder.mkdir()
        folder.chmod(0o755)
        run_in_tree(enclosure, tree, script, binds={GUEST_VENV: folder, "/root/.cache/pip": downloads})

    return cached(f"{suite}-venv", (tree.name, script), make)


def copy_checkout(enclosure: Enclosure, suite: str, *, collect_tests: bool = False) -> Path:
    """Copy the checkout as it is now and compile it with the suite's Python, at this machine's speed.

    `collect_tests` also has pytest compile tests/ in its own way, which is worth it only for an emulated guest.
    """
    copy = enclosure.folder / "checkout"
    copy.mkdir()
    for name in CONTENTS:
        source = CHECKOUT / name
        if source.is_dir():
            shutil.copytree(source, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        elif source.exists():
            shutil.copy2(source, copy)
    # A file that does not compile is for the test that imports it to report.
    steps = [f"cd {GUEST_CHECKOUT}", "python3 -m compileall -q . || true"]
    if collect_tests:
        steps.append(f"timeout 60 {GUEST_VENV}/bin/pytest --collect-only -p no:cacheprovider tests || true")
    steps += ["rm -rf .hypothesis", "chmod -R a+rX ."]
    run_in_tree(enclosure, trees.base(suite), "\n".join(steps), binds={GUEST_CHECKOUT: copy, GUEST_VENV: venv(suite)})
    return copy


INSTALL_PROGRAMS = f"""
set -e
cd /usr/local/bin
sed '1c #!{GUEST_PYTHON}' {GUEST_CHECKOUT}/bin/admit >admit
sed '1c #!{GUEST_PYTHON}' {GUEST_CHECKOUT}/bin/admit-bash >admit-bash
printf '%s\\n' '#!{GUEST_PYTHON}' 'from admitd.daemon.main import main' 'raise SystemExit(main())' >admitd
chmod 755 admit admit-bash admitd
ln -s {GUEST_VENV}/bin/pytest .
"""

INSTALL_UNITS = f"""
set -e
cp -r {GUEST_CHECKOUT}/units/system {GUEST_CHECKOUT}/units/user /etc/systemd
groupadd --system --force admit
systemctl daemon-reload
systemctl enable --now admitd.socket
"""
