"""The manual's lines for agents and runners, with imitations that call a shell as each of them does."""

import re

import pytest

from tests.harness import PROGRAMS
from tests.manual.pages import block, blocks
from tests.run.support import newest

# For a word that only its recipe has: the program that the recipe starts, and how that one runs a command.
AGENTS = {
    "CLAUDE_CODE_SHELL": ("claude", 'exec "$CLAUDE_CODE_SHELL" -c "echo ran"'),
    ") codex": ("codex", 'exec /bin/bash -lc "echo ran"'),
    ") gemini": ("gemini", 'exec bash -c "echo ran"'),
}
GITLAB = "exec admit-bash"
HARNESSES = [*AGENTS, GITLAB]


@pytest.mark.parametrize("recipe", AGENTS)
def test_an_agents_command_is_admitted(daemon, call, recipe):
    name, code = AGENTS[recipe]
    (agent := daemon.work / name).write_text(f"#!/bin/sh\n{code}\n")
    agent.chmod(0o755)
    env = {"PATH": f"{daemon.work}:{daemon.env['PATH']}", "SHLVL": "0", "SSH_CLIENT": "remote"}
    assert call("sh", "-c", block("docs/recipes.md", recipe), env=env) == (0, "ran\n", "")
    assert newest(daemon).items() >= {"id": 1, "tenant": "work", "outcome": "succeeded"}.items()


def test_a_step_of_github_actions_stops_at_its_first_failure(daemon, call):
    (workflow,) = blocks("docs/recipes.md", "yaml")
    (daemon.work / "step.sh").write_text("echo ran; false | true; echo went on")
    assert call(*re.search("shell: (.*)", workflow)[1].format("step.sh").split()) == (1, "ran\n", "")
    assert newest(daemon)["outcome"] == "failed"


def test_only_a_script_that_gitlab_pipes_in_is_admitted(daemon, call):
    (daemon.folder / ".bash_profile").write_text(f"PATH={PROGRAMS}:$PATH\n{block('docs/recipes.md', GITLAB)}")
    assert call("bash", "-lc", "echo by hand") == (0, "by hand\n", "")
    assert newest(daemon) is None
    assert call("bash", "--login", input="echo ran\nexit 3\n") == (3, "ran\n", "")
    assert newest(daemon)["exit_code"] == 3
