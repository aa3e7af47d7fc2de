"""Reading a command line, and refusing a bad one."""

import os
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from admitd.cli import calls, help
from admitd.cli.grammar import VERBS
from admitd.cli.parse import HelpWanted, UsageError, parse
from admitd.core.errors import AdmitError
from tests.run.support import newest

OPTIONS = sorted({f"--{option.name}" for verb in VERBS.values() for option in verb.options})
WORDS = st.sampled_from(
    [*OPTIONS, "--", "-", "", "-m", "-q", "-qm", "-q-", "-m=", "4G", "1", "-1", "nan", "x", "\udcff"]
)


@pytest.mark.parametrize(
    "words", ["-q -m 4G --", "-qm4G", "-qm 4G", "-m=4G -q", "--memory=4G --quiet --", "-m 1G --quiet --memory 4G"]
)
def test_spellings_of_options(words):
    found = parse(["run", *words.split(), "make", "-m", "--", "x"])
    assert (found.options, found.command) == ({"memory": "4G", "quiet": True}, ["make", "-m", "--", "x"])


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--worktree -- make", {"worktree": "HEAD"}),
        ("--worktree make", {"worktree": "HEAD"}),
        ("--worktree main -- make", {"worktree": "main"}),
        ("--priority -5 make", {"priority": -5}),
        ("--after 1,2 --after 3 make", {"after": ["1", "2", "3"]}),
    ],
)
def test_values(words, options):
    found = parse(["run", *words.split()])
    assert (found.options, found.command) == (options, ["make"])


def test_the_commands_own_double_dash_is_not_taken_for_ours():
    with pytest.raises(UsageError, match="--worktree=REF"):
        parse(["run", "--worktree", "cargo", "test", "--", "--nocapture"])


@given(st.lists(WORDS | st.text(max_size=4), min_size=1, max_size=5))
def test_all_after_the_double_dash_is_the_command(command):
    found = parse(["run", "-m", "1G", "--", *command])
    assert (found.options, found.command) == ({"memory": "1G"}, command)


@settings(max_examples=400)
@given(st.sampled_from(sorted(VERBS)), st.lists(WORDS | st.text(max_size=3), max_size=5))
def test_any_line_is_read_or_refused_with_a_message(verb, words):
    try:
        with patch.object(calls, "call", return_value={"id": 1}):  # a name is looked up, and would start a daemon
            found = parse([*verb.split(), *words])
            found.wants()
    except HelpWanted as wanted:
        assert wanted.topic == verb
    except AdmitError as error:
        assert error.message
    else:
        assert set(found.options) <= {option.name for option in VERBS[verb].options}
        assert words[len(words) - len(found.command) :] == found.command


def test_help_names_every_verb_and_option():
    for name, verb in VERBS.items():
        assert name in help.text(None)
        assert all(f"--{option.name}" in help.text(name) for option in verb.options)


def test_help_and_version_need_no_daemon(site):
    assert "--max-wait" in site.admit("run", "--help").stdout
    assert site.admit("--version").stdout.startswith("admit 0.")
    assert "usage" in site.admit(status=125).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run -m 4 true", "did you mean 4G?"),
        ("run -m 4 G -- true", "did you mean 4G?"),
        ("run -m lots true", "--memory: 'lots' is not a size"),
        ("run -m 0 true", "--memory: it must be 1 or more"),
        ("run -m 1K true", "--memory: no process fits in 1K; ask for 1M or more"),
        ("run --uses gpu true", "--uses: 'gpu' is not a scope"),
        ("run -m 150% true", "not a percentage"),
        ("run -m -- true", "-m needs a value"),
        ("run --memroy 4G true", "did you mean --memory?"),
        ("run --timeout soon true", "--timeout: 'soon' is not a time"),
        ("run --cpus inf true", "--cpus: 'inf' is not a number"),
        ("run --tasks 1.5 true", "not a whole number"),
        ("run --io-weight 99999 true", "--io-weight: it must be 10000 or less"),
        ("run --name= true", "--name: it must not be empty"),
        (f"run --name={'x' * 300} true", "--name: it can have at most 256 characters"),
        ("run --quiet=yes true", "takes no value"),
        ("run --after 999999 true", "no execution 999999"),
        ("run -m 4G", "COMMAND is missing"),
        ("rnu true", "did you mean run?"),
        ("kill 1", "did you mean stop?"),
        ("--json status", "a verb comes first"),
        ("make -j4", "admit run -- COMMAND"),
        ("bind 1", "PID is missing"),
        ("bind one 2", "'one' is not an id"),
        ("clear 1 2", "one argument too many"),
        ("clear 1 --exit-code 300", "--exit-code: it must be 255 or less"),
        ("clear 1 --exit-code 3 --signal 9", "not both"),
        ("reserve --count 0", "--count must be"),
    ],
)
def test_a_bad_line_names_its_cause_and_changes_nothing(shared, words, cause):
    before = newest(shared)
    result = shared.admit(*words.split(), status=125)
    (message,) = result.stderr.splitlines()
    assert cause in message and result.stdout == ""
    assert newest(shared) == before


@pytest.mark.parametrize("verb", ["logs 1", "trace", "list --all"])
def test_a_closed_stdout_is_no_crash(daemon, verb):
    daemon.admit("wait", daemon.submit("echo", "output"))
    assert daemon.admit(*verb.split(), preexec_fn=lambda: os.close(1)).stderr == ""
