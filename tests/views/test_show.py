import os
import shlex
import signal

import psutil
import pytest

from admitd.cli.display import detail
from admitd.protocol.types import Limits
from tests.harness import BACKEND, MIB, eventually, is_alive, until_exists
from tests.views.samples import HOSTILE, NOW, execution, waiter


def shown(execution, width=None):
    return "\n".join(detail.describe(execution, NOW, width))


def test_the_chart_rises_and_falls_with_the_trace():
    lines = detail.chart(execution(memory_trace=[0, 30 * MIB, 60 * MIB, 0], trace_step=30), 22)
    assert lines[0] == "    60M │      ███"
    assert lines[3] == "    30M │   ██████"
    assert lines[-1].split() == ["0s", "2m"]


def test_limits_pressure_and_workspace_are_given():
    limits = Limits(cpus=1.5, io_write=2 * MIB, timeout=300, tasks=1_000_000)
    text = shown(execution(limits=limits, pressure={"cpu": 0.0, "io": 63.0}, workspace="/srv/tree"))
    assert "cpus 1.5, tasks 1000000, io-write 2M/s, timeout 5m" in text
    assert "stalls on  io 63% of the time" in text
    assert "workspace  /srv/tree" in text


def test_a_blocker_comes_with_its_remedy():
    assert "reason-3 is a lack of memory; it waits until a job ends" in shown(waiter(3))


def test_the_trail_says_what_was_dropped_what_failed_and_how_to_go_on():
    steps = [{"time": NOW, "attempt": 1, "name": "deploy", "status": "blocked"}]
    ticket = {"id": "1-ab", "shortfall": ["prod"], "repaired": False}
    ended = {"state": "RELEASED", "outcome": "blocked", "ended": NOW, "resumable": True}
    text = shown(execution(steps=steps, steps_dropped=7, failed_step="deploy", ticket=ticket, **ended))
    for part in ("7 earlier", "that failed: deploy", "1-ab for prod, open", "admit repair 1-ab", "admit resume 1"):
        assert part in text


def test_nothing_that_a_user_wrote_reaches_the_terminal_raw():
    texts = dict.fromkeys(("name", "tenant", "key", "cwd", "workspace", "reason", "failed_step"), HOSTILE)
    lists = {name: [HOSTILE, "\0ff"] for name in ("command", "uses", "notes")}
    steps = [{"time": NOW, "attempt": 1, "name": HOSTILE, "status": "failed"}]
    history = [{"time": NOW, "what": "step", "state": "ALLOCATED", "detail": HOSTILE}]
    lines = detail.describe(execution(steps=steps, history=history, **texts, **lists), NOW, 40)
    assert all(line.isprintable() for line in lines)


@pytest.mark.skipif(BACKEND == "systemd", reason="a unit's cgroup proves the end, so nothing is left in doubt")
def test_the_recover_command_works_when_pasted(daemon):
    id = daemon.submit("-m", "64M", "--", *until_exists(daemon.work / "never"))
    keeper = psutil.Process(daemon.reaches(id, "ALLOCATED")["holders"][0])
    eventually(lambda: any("never" in " ".join(each.cmdline()) for each in keeper.children()))
    pids = [keeper.pid, *(each.pid for each in keeper.children())]
    daemon.kill()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))
    daemon.start().reaches(id, "ATTENTION_REQUIRED")
    daemon.env["TZ"] = "XXX-5:30"

    command = daemon.admit("show", id).stdout.splitlines()[-1].strip()
    assert f"fix: {command}" in daemon.admit("doctor", status=1).stdout
    for _ in range(2):
        daemon.admit(*shlex.split(command)[1:])
    assert (daemon.show(id)["state"], daemon.show(id)["outcome"]) == ("RELEASED", "unknown")
