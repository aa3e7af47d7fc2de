"""The manual's examples, run as they are written. Those that install something are run by the integration tests."""

import subprocess
import sys

import pytest

from admitd.daemon import config
from tests.agents.test_recipes import HARNESSES
from tests.harness import TIMEOUT
from tests.manual.pages import block, blocks


def run(site, *command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = site.popen(command, **pipes)
    output = process.communicate(timeout=3 * TIMEOUT)[0]
    assert process.returncode == 0, output
    return output


def shell(site, *scripts):
    return run(site, "bash", "-euo", "pipefail", "-c", "".join(scripts))


def test_quick_start(daemon):
    output = shell(daemon, *blocks("docs/quick-start.md"))
    assert {"HELLO", "status 137", "tested", "one", "two", "three"} <= set(output.splitlines())
    assert (daemon.work / "passwd.tar.gz").exists()


def test_admission(daemon):
    output = shell(daemon, "admit run -- true\n", *blocks("docs/admission.md"))
    assert {"it fits now, and would reserve 100M of memory", "nothing waits"} <= set(output.splitlines())
    assert "no schedule could take less than" in output


RECIPES = {
    "admit-bash -c": ("admitted\n", {"tenant": "work"}),
    "ci.sh": ("building in /", {"tenant": "app", "name": "app/test"}),
    "launch.pl": ("launched\noutcome: succeeded\n", {"memory_limit": 100 << 20}),
    "admit reserve": ("bound\n", {"memory_limit": 100 << 20}),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe(daemon, recipe):
    said, fields = RECIPES[recipe]
    assert said in shell(daemon, block("docs/recipes.md", recipe))
    assert daemon.show(1).items() >= (fields | {"outcome": "succeeded"}).items()


def test_every_recipe_is_run():
    assert len(blocks("docs/recipes.md")) == len(RECIPES) + len(HARNESSES)


def test_python_examples(daemon):
    output = run(daemon, sys.executable, "-W", "error", "-c", "\n".join(blocks("docs/python.md", "python")))
    assert "bound\n" in output
    assert "can never fit" in output


def test_config_example(tmp_path):
    (tmp_path / "config.toml").write_text(*blocks("docs/configuration.md", "toml"))
    assert config.load(str(tmp_path / "config.toml")).queue.max_running == 16
