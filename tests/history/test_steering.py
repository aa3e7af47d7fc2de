"""Names, pauses, priorities, filters and usage, as people use them."""

import asyncio
import signal

import pytest

import admitd
from tests.harness import TIMEOUT, eventually, hog, python

COUNTER = python("import time\nfile = open('ticks', 'ab', 0)\nwhile True: file.write(b'x'); time.sleep(0.005)")


def is_ticking(site):
    """Over the time that a few calls and a short job take, however slow the host is."""
    ticks = site.work / "ticks"
    site.admit("run", "true")
    before = ticks.stat().st_size
    site.admit("run", "sleep", "0.2")
    return ticks.stat().st_size > before


def ids(site, *options):
    return [each["id"] for each in site.json("list", *options)]


@pytest.mark.parametrize("size", [[], ["-m", "100M"]])
def test_a_pause_by_hand_outlasts_the_daemon_and_yields_to_stop(daemon, size):
    id = daemon.submit(*size, "--name", "counter", "--", *COUNTER)
    eventually((daemon.work / "ticks").exists)
    assert daemon.json("pause", "counter")["suspended"]
    assert not is_ticking(daemon)
    assert f"admit pause --undo {id}" in daemon.admit("why").stdout
    ticks = (daemon.work / "ticks").stat().st_size
    for number in (signal.SIGTERM, signal.SIGKILL):
        daemon.kill(number)
        assert daemon.start().status()["counts"]["paused"] == 1
    assert not is_ticking(daemon) and (daemon.work / "ticks").stat().st_size == ticks
    daemon.admit("pause", "--undo", "counter")
    eventually(lambda: (daemon.work / "ticks").stat().st_size > ticks)
    daemon.client().pause("counter")
    stopped = daemon.json("stop", "counter")
    assert (stopped["outcome"], stopped["signal"], stopped["suspended"]) == ("stopped", signal.SIGTERM, False)
    assert stopped["run_time"] < stopped["ended"] - stopped["started"] - 0.4


def test_a_paused_foreground_job_can_be_interrupted(daemon):
    run = daemon.spawn("run", "-m", "100M", "--", *COUNTER)
    eventually((daemon.work / "ticks").exists)
    daemon.admit("pause", "1")
    assert not is_ticking(daemon)
    run.send_signal(signal.SIGTERM)
    assert run.wait(TIMEOUT) == -signal.SIGTERM


def test_names_priorities_and_tenants(daemon):
    client = daemon.client()
    first = daemon.submit("-m", "1G", "--tenant", "a", "--name", "twin", "sleep", "600")
    second = client.submit(["sleep", "600"], memory="1G", tenant="a", name="twin").id
    low = client.submit(["true"], memory="1G", tenant="b", name="low").id
    high = client.submit(["seq", "5"], memory="1G", tenant="b", name="high").id
    last = daemon.submit("--after", "high", "true")
    refusal = daemon.admit("stop", "twin", status=125).stderr
    assert f"{first} (" in refusal and f"{second} (WAITING)" in refusal
    assert "nor the name" in daemon.admit("show", "nobody", status=125).stderr
    assert daemon.json("priority", "low", "-3")["priority"] == -3
    assert client.set_priority("high", 7).position == 1
    assert "1000" in daemon.admit("priority", "low", "5000", status=125).stderr
    assert daemon.restart().show(high)["priority"] == 7
    assert "not both" in daemon.admit("stop", "--tenant", "a", "1", status=125).stderr
    stopped = daemon.json("stop", "--tenant", "a")
    assert [(each["id"], each["outcome"]) for each in stopped] == [(first, "stopped"), (second, "stopped")]
    assert stopped[1]["started"] is None
    daemon.admit("wait", "low", "high", last)
    assert daemon.show(high)["started"] < daemon.show(low)["started"]
    assert daemon.admit("logs", "--tail", "2", "high").stdout == "4\n5\n"
    assert client.run(["true"], after="high").returncode == 0
    with pytest.raises(admitd.errors.WrongState):
        client.pause("high")

    async def follow():
        async with admitd.AsyncClient(daemon.socket) as other:
            return b"".join([piece async for piece in other.follow("high", tail=1)])

    assert asyncio.run(follow()) == b"5\n"


def test_list_filters_hold_across_pages_and_restarts(daemon):
    client = daemon.client()
    for each in client.reserve_group([{"memory": "1M", "tenant": "ab"[index % 2]} for index in range(120)]):
        each.cancel()
    between = client.show(120).ended
    for each in client.reserve_group([{"memory": "1M", "tenant": "a", "name": "late"}] * 110):
        each.cancel()
    live = daemon.submit("--tenant", "a", "sleep", "600")
    daemon.reaches(live, "ALLOCATED")
    for _ in range(2):
        assert ids(daemon, "--tenant", "a") == [live]
        assert ids(daemon, "--tenant", "a", "--since", "1h") == [*range(1, 120, 2), *range(121, live + 1)]
        assert ids(daemon, "--all", "--name", "late", "-n", "105") == [*range(126, live)]
        assert [each.id for each in client.list(since=between)] == [*range(120, live + 1)]
        daemon.restart()
    heading, row = daemon.admit("list", "-n", "1").stdout.splitlines()
    cells = dict(zip(heading.split(), row.split(), strict=False))
    assert cells["TENANT"] == "a" and ":" in cells["START"]


def test_usage_ranks_and_draws(daemon):
    assert "nothing ran" in daemon.admit("usage").stdout
    daemon.admit("run", "--name", "small", "--tenant", "t", "true")
    daemon.submit("-m", "1G", "--name", "large\x1b[2J", "--tenant", "t", "--", *hog(200, 1))
    daemon.admit("run", "-m", "1G", "sh", "-c", "echo waited")
    usage = daemon.json("usage", "--since", "1h")
    assert usage["consumers"][0]["label"] == "large\x1b[2J"
    assert next(each for each in usage["consumers"] if each["label"] == "echo waited")["waited"] > 0
    assert 200 << 20 < max(usage["memory"]) < 250 << 20 and max(usage["waiting"]) > 0
    by_tenant = daemon.json("usage", "--by", "tenant")["consumers"]
    assert [(each["label"], each["executions"]) for each in by_tenant] == [("t", 2), (None, 1)]
    text = daemon.admit("usage").stdout
    assert "█" in text and "large\\x1b[2J" in text and "requests waiting" in text
    assert "user, tenant and name" in daemon.admit("usage", "--by", "color", status=125).stderr
