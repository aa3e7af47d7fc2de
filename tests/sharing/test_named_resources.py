"""--take and --lock with real processes."""

import signal
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from admitd import errors
from admitd.daemon import config
from tests.harness import TIMEOUT, eventually, until_exists
from tests.manual.pages import blocks
from tests.manual.test_examples import run, shell

RESOURCES = {"gpu": {"items": [0, "$x %i"], "variable": "GPUS"}, "licence": {"count": 2}}
SAY = ["sh", "-c", 'echo "$GPUS"']


@pytest.fixture
def daemon(site):
    return site.start(resources=RESOURCES)


def test_a_command_is_told_its_items_however_it_is_started(daemon):
    daemon.submit("--take", "gpu", "--", "sleep", "600")
    assert daemon.admit("run", "--take", "gpu", "--take=licence=2", "--", *SAY).stdout == "$x %i\n"
    daemon.admit("wait", id := daemon.submit("--take", "gpu", "--", *SAY))
    assert daemon.admit("logs", id).stdout == "$x %i\n"
    assert daemon.admit("batch", "--take", "gpu", "-", input='echo "$GPUS"\n' * 2).stdout == "$x %i\n" * 2
    for take in ("gpu", ["gpu=1"], {"gpu": 1}):
        assert daemon.client().run(SAY, take=take, lock="a", capture_output=True).stdout == b"$x %i\n"
    execution = daemon.call("Admit", take={"gpu": 1}, lock=["a"])["execution"]
    assert (execution["items"], execution["variables"]) == ({"gpu": "$x %i"}, {"GPUS": "$x %i"})


def test_a_nested_command_uses_its_parents_lock_and_items(daemon):
    both = ["run", "--lock", "a", "--take", "gpu=2", "--"]
    assert daemon.admit(*both, "env", "-u", "GPUS", "admit", *both, *SAY).stdout == "0,$x %i\n"


def test_views_tell_who_holds_what(daemon):
    holder = daemon.submit("--take", "gpu=2", "--lock", "deploy", "--", "sleep", "600")
    waiter = daemon.submit("--take", "gpu", "--lock", "deploy", "--", "true")
    why = daemon.admit("why", waiter).stdout
    assert "needs 1 of gpu, and 0 of 2 are free" in why
    assert f"execution {holder} holds the lock 'deploy'" in why
    assert "2 of gpu (0,$x %i)" in daemon.admit("show", holder).stdout
    assert "gpu 2 of 2, licence 0 of 2, 1 lock(s)" in daemon.admit("status").stdout
    families = text_string_to_metric_families(daemon.admit("metrics").stdout)
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert values["admitd_resource_taken", "gpu"] == values["admitd_resource_capacity", "licence"] == 2
    assert values["admitd_locks_held",] == 1


@pytest.mark.parametrize(
    ("take", "words"),
    [("gpus", "it has gpu, licence"), ("gpu=3", "there are 2"), ("gpu=0", "like gpu=2"), ("gpu=all", "like gpu=2")],
)
def test_a_bad_request_is_refused_at_once(daemon, take, words):
    assert words in daemon.admit("run", "--take", take, "--", "true", status=125).stderr
    with pytest.raises((errors.NeverFits, errors.InvalidRequest), match=words):
        daemon.client().run(["true"], take=take)


def test_a_bad_name_on_the_socket_is_blamed_on_its_field(daemon):
    assert daemon.wire().call("Admit", take={"": 1})["parameters"]["message"] == "invalid take: it must not be empty"


def test_nothing_is_held_twice_or_lost_under_races_a_killed_client_and_a_killed_daemon(daemon):
    """A job makes a folder for each thing that it holds, which fails if another job has made it."""
    holder = daemon.spawn("run", "--take", "gpu=2", "--lock", "a,b", "--", "sleep", "600")
    daemon.reaches(1, "ALLOCATED")
    script = 'mkdir "gpu-$GPUS" $0 && "$@" && sleep 0.05 && rmdir "gpu-$GPUS" $0'
    runs = [
        daemon.spawn(
            *("run", "--take", "gpu", *(f"--lock={name}" for name in locks)),
            *("--", "sh", "-c", script, " ".join(locks), *until_exists("go")),
        )
        for locks in ("ab", "ba", "a", "b", "") * 2
    ]
    eventually(lambda: daemon.status()["counts"]["waiting"] == len(runs))
    holder.kill()
    eventually(lambda: len(list(daemon.work.glob("gpu-*"))) == 2)
    daemon.restart()
    assert daemon.status()["resources"][0]["taken"] == 2
    (daemon.work / "go").touch()
    assert [(run.communicate(timeout=TIMEOUT)[1], run.returncode) for run in runs if run.wait(TIMEOUT)] == []
    status = daemon.status()
    assert (status["resources"][0]["taken"], status["locks"]) == (0, 0)


def test_leftovers_keep_items_across_a_reload_that_removes_them(daemon):
    script = "sleep 600 >/dev/null 2>&1 &"
    daemon.admit("run", "--take", "gpu=2", "--lock", "a", "--", "sh", "-c", script)
    daemon.admit("run", "--lock", "a", "--max-wait", "0", "--", "true")
    daemon.configure(resources={"gpu": {"items": [0], "variable": "GPUS"}})
    daemon.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.status()["resources"] == [{"name": "gpu", "count": 1, "taken": 2}])
    daemon.admit("run", "--take", "gpu", "--max-wait", "0", "--", "true", status=75)
    assert daemon.show(1)["leftover"]
    daemon.admit("stop", 1)
    assert daemon.admit("run", "--take", "gpu", "--", *SAY).stdout == "0\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[resources.gpu]", "needs either a count"),
        ("[resources.gpu]\ncount = 1\nitems = [1]", "needs either a count"),
        ("[resources]\ngpu = 2", r"\[resources.gpu\] is a section"),
        ('[resources.gpu]\ncount = "2"', r"\[resources.gpu\] count: it must be a whole number, without quotes"),
        ('[resources.gpu]\nitems = "0,1"', r"\[resources.gpu\] items: it must be a list"),
        ('[resources.gpu]\nitems = ["0,1"]', "'0,1' is not one item"),
        ('[resources.gpu]\nitems = [0, "0"]', "'0' is there 2 times"),
        ('[resources.gpu]\ncount = 2\nvariable = "A"', "give items in place of count"),
        ('[resources.gpu]\nitems = [0]\nvariable = "$A"', "is no name"),
        ('[resources]\na = {items = [0], variable = "A"}\nb = {items = [1], variable = "A"}', "sets A too"),
        ('[resources."a=b"]\ncount = 1', "cannot be given to --take"),
    ],
)
def test_a_bad_resource_in_the_config_is_explained(tmp_path, text, words):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(config.ConfigError, match=words):
        config.load(str(tmp_path / "config.toml"))


def test_the_manuals_examples(site):
    site.config.write_text("".join([site.config.read_text(), *blocks("docs/sharing.md", "toml")]))
    site.start()
    assert shell(site, *blocks("docs/sharing.md")) == "deploying\ntraining on 0,1\n"
    assert run(site, sys.executable, "-c", *blocks("docs/sharing.md", "python")) == "on 0\n"
    assert "quota     512M for each user, 256M for each tenant; you hold 0B" in site.admit("status").stdout
