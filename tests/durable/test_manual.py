"""The examples of docs/durable-requests.md."""

import re
import subprocess
from pathlib import Path

import pytest

from admitd.daemon import config
from tests.harness import TIMEOUT

PAGE = (Path(__file__).parents[2] / "docs" / "durable-requests.md").read_text()


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGE)


@pytest.mark.parametrize("session", blocks("console"), ids=["keys", "steps", "repair", "breaker"])
def test_a_session_prints_what_the_page_shows(daemon, session):
    for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", session):
        shell = daemon.popen(["sh", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        shown = shell.communicate(timeout=TIMEOUT)[0]
        assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), shown, re.DOTALL), (command, shown)


def test_the_config_is_valid(tmp_path):
    (tmp_path / "config.toml").write_text("".join(blocks("toml")))
    loaded = config.load(str(tmp_path / "config.toml"))
    assert loaded.capabilities["deploy"].groups == ("release",) and "quota:api" in loaded.breaker.probes
