"""The manual says what the source does."""

import inspect
import re
import subprocess
import sys

import admitd
from admitd.core.job.model import Outcome
from admitd.daemon.storage import journal
from tests.manual.pages import CHECKOUT


def missing(names, page):
    text = (CHECKOUT / page).read_text()
    assert names
    return sorted(name for name in names if f"`{name}`" not in text)


def test_generated_parts_are_current():
    command = [sys.executable, CHECKOUT / "packaging/generate", "docs", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_outcome_is_explained():
    assert not missing(list(Outcome), "docs/cli.md")


def test_every_client_method_is_listed():
    assert not missing({name for name in vars(admitd.Client) if name[0] != "_"} - {"close"}, "docs/python.md")


def test_every_journal_field_is_explained():
    assert not missing(set(re.findall(r"ADMIT_[A-Z_]+", inspect.getsource(journal))), "docs/operating.md")


def test_changelog_has_this_version():
    assert f"\n## {admitd.__version__}\n" in (CHECKOUT / "CHANGELOG.md").read_text()
