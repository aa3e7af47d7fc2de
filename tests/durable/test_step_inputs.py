"""One step's output never stands in for that of other work under the same name."""

import pytest

from tests.durable.test_steps import script

STEP = """admit step convert -- sh -c 'echo "$WORD$(cat)"'"""
LOOPS = {
    "pipe": f"echo $each | {STEP}",
    "file": f"echo $each >input; {STEP} <input",
    "here-document": f"{STEP} <<END\n$each\nEND",
    "environment": f"WORD=$each {STEP}",
}


@pytest.mark.parametrize("given", LOOPS)
def test_a_name_that_is_used_again_with_other_input_is_refused(daemon, given):
    job = script(daemon, f"for each in a bb; do\n{LOOPS[given]}\ndone")
    refused = daemon.admit("run", "--", *job, status=125)
    assert (refused.stdout, "other input" in refused.stderr) == ("a\n", True)


def test_so_is_one_whose_first_use_was_replayed(daemon):
    job = script(daemon, f"for each in a b; do\n{LOOPS['pipe']}\ntest -e ready\ndone")
    daemon.admit("run", "--", *job, status=1)
    (daemon.work / "ready").touch()
    refused = daemon.admit("resume", 1, status=125, env=daemon.env | {"OTHER": "terminal"})
    assert (refused.stdout, "other input" in refused.stderr) == ("a\n", True)
    assert "convert has succeeded before" in refused.stderr


def test_output_that_came_after_the_commands_exit_is_not_replayed_cut_short(daemon):
    late = "sh -c 'echo early; (until admit show 1 | grep -q \"late succeeded\"; do sleep 0.05; done; echo late) &'"
    job = script(daemon, f"admit step late -- {late} | cat\ntest -e ready")
    assert daemon.admit("run", "--", *job, status=1).stdout == "early\nlate\n"
    (daemon.work / "ready").touch()
    assert daemon.admit("resume", 1).stdout == "early\nlate\n"
