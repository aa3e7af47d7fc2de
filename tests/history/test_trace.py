"""`admit trace`, `--since`, and the titles of executions."""

import time
from datetime import datetime

import pytest

from admitd.simulation import trace
from tests.harness import hog


def traced(daemon, *options):
    return trace.read(daemon.admit("trace", *options).stdout.splitlines(), "the trace")


def test_a_trace_has_the_ended_commands_in_the_form_that_simulate_reads(daemon):
    long = ["true", *["word"] * 2000]
    daemon.admit("run", "-m", "200M", "--name", "hog", "--", *hog(60, 0.5))
    between = time.time()
    daemon.admit("run", "--", *long)
    daemon.submit("sleep", "600")
    daemon.admit("cancel", daemon.submit("-m", "1G", "--after", "3", "true"))
    first, brief = traced(daemon)
    assert (first.name, first.arrives, first.declared_mib) == ("hog", 0, 200)
    assert 0.5 <= first.seconds <= brief.arrives and 60 <= max(first.memory_mib) < 100
    assert (list(brief.command), brief.declared_mib) == (long, None)
    assert brief.peak > 0
    (only,) = traced(daemon, "--since", datetime.fromtimestamp(between).astimezone().isoformat())
    assert (only.command, only.arrives) == (brief.command, 0)
    daemon.restart()
    assert traced(daemon, "--since", "1h") == [first, brief]


@pytest.mark.parametrize(("text", "problem"), [("last night", "is not a time"), ("2999-01-01", "in the future")])
def test_a_bad_since_is_explained(site, text, problem):
    assert problem in site.admit("trace", "--since", text, status=125).stderr


def test_tables_show_what_was_typed_and_show_gives_the_whole_command(daemon):
    daemon.admit("run", "--", "sh", "-c", "echo typed | cat")
    assert daemon.restart().show(1)["title"] == "echo typed | cat"
    assert daemon.admit("list", "--all").stdout.endswith("  echo typed | cat\n")
    assert "sh -c 'echo typed | cat'" in daemon.admit("show", "1").stdout
