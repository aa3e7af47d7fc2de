import os

import pytest
from prometheus_client.parser import text_string_to_metric_families

from admitd.cli import files
from admitd.core.errors import AdmitError
from tests.harness import MIB


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_the_figures_are_the_daemons_and_hold_no_user_text(daemon):
    daemon.admit("run", "--", "false", status=1)
    daemon.call("Admit", memory=600 * MIB, name="secret", tenant="secret")
    daemon.call("Admit", memory=600 * MIB, name="secret", wait=False)
    text = daemon.admit("metrics").stdout
    found = samples(text)
    assert "secret" not in text
    assert found[("admitd_up",)] == 1
    assert found[("admitd_memory_promised_bytes",)] == 600 * MIB
    assert (found["admitd_executions", "waiting"], found["admitd_executions", "reserved"]) == (1, 1)
    assert (found["admitd_ended_total", "failed"], found["admitd_ended_total", "evicted"]) == (1, 0)
    assert found[("admitd_oldest_waiting_seconds",)] > 0


def test_a_daemon_that_is_down_replaces_the_last_good_figures(daemon):
    file = daemon.work / "admitd.prom"
    assert daemon.admit("metrics", "--output", file, umask=0o077).stdout == ""
    assert file.stat().st_mode & 0o777 == 0o644
    with file.open() as reader:
        daemon.kill()
        assert "no daemon answers" in daemon.admit("metrics", "--output", file, status=125).stderr
        assert samples(reader.read())[("admitd_up",)] == 1
    assert samples(file.read_text()) == {("admitd_up",): 0}
    assert list(daemon.work.iterdir()) == [file]


def test_it_starts_no_daemon(site):
    assert samples(site.self_starting().admit("metrics").stdout) == {("admitd_up",): 0}
    assert not site.state.exists()


@pytest.mark.parametrize("name", ["missing/admitd.prom", "fifo", "."])
def test_a_bad_destination_is_named_and_left_alone(tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(AdmitError, match=str(tmp_path)):
        files.replace(f"{tmp_path}/{name}", b"x")
    assert [each.is_fifo() for each in tmp_path.iterdir()] == [True]
