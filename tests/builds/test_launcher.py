"""A command that starts others for a long time, as an agent or a CI runner does."""

import pytest

from tests.builds.steps import step
from tests.harness import MIB, eventually, python, until_exists


@pytest.mark.parametrize("options", [["-m", "300M"], []])
def test_a_runaway_dies_alone(site, options):
    site.start(memory={"pool": "300M"})
    script = f"{step(site, 'sibling', 6, 'gate')} & {step(site, 'runaway', 900)}; echo $? >gate; wait $!; echo $?"
    result = site.admit("run", "--launcher", *options, "--", "bash", "-c", script)
    assert ((site.work / "gate").read_text(), result.stdout) == ("137\n", "0\n")
    assert "admit: killed python" in result.stderr
    execution = site.show(1)
    assert (execution["outcome"], execution["pauses"], execution["branches"]["killed"]) == ("succeeded", 0, 1)


def test_the_launcher_reads_why_on_its_commands_stderr(daemon):
    code = f"import subprocess; print(subprocess.getstatusoutput({step(daemon, 'runaway', 900)!r}))"
    assert "admit: killed python" in daemon.admit("run", "--launcher", "-m", "150M", "--", *python(code)).stdout


def test_an_idle_launcher_reserves_what_it_uses(daemon):
    id = daemon.submit(
        "--launcher", "--", "sh", "-c", f'{step(daemon, "done", 200)}; "$@"; true', "-", *until_exists("end")
    )
    eventually((daemon.work / "done").exists)
    eventually(lambda: daemon.show(id)["memory_reserved"] < 48 * MIB)


def test_a_launcher_behind_wrappers_outlives_its_runaway(daemon):
    agent = f"import subprocess; print(subprocess.getstatusoutput({step(daemon, 'runaway', 900)!r})[0], 'went on')"
    wrapper = python("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))")
    command = "sh", "-c", '"$@"; exit $?', "-", *wrapper, *python(agent)
    assert daemon.admit("run", "--launcher", "-m", "150M", "--", *command).stdout == "-9 went on\n"
