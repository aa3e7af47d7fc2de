"""A daemon that is killed, replaced or late never changes a build's result."""

import signal
from random import Random

import psutil
import pytest

from tests.builds.steps import DRIVER, build, holding, processes, stopped
from tests.harness import BACKEND, MIB, TIMEOUT, eventually, is_alive

sampled = pytest.mark.skipif(BACKEND != "process", reason="a kernel limit never lets a build get past it")


def starting(site, count, mebibytes, *options):
    """A build whose steps have all started, and grow only once the file `go` exists."""
    command, targets = build(site, count, mebibytes, before="go")
    client = site.spawn("run", *options, "--", *command)
    site.reaches(1, "ALLOCATED")
    eventually(lambda: (site.show(1)["branches"] or {}).get("running") == count)
    return client, targets


def rescuers(site):
    def found():
        return [each for each in psutil.Process(site.daemon.pid).children() if each.name() == "rescuer"]

    return eventually(found)


def use(site):
    total = 0
    for each in processes(site):
        try:
            memory = each.memory_info()
            total += (memory.rss - memory.shared) * ("step.py" in each.cmdline())
        except psutil.NoSuchProcess:
            pass
    return total


def test_the_next_daemon_goes_on_holding(daemon):
    client, targets = holding(daemon)
    earlier = rescuers(daemon)
    daemon.restart()
    assert not any(is_alive(each.pid) for each in earlier), "it would continue what the new daemon holds"
    (daemon.work / "gate").touch()
    assert client.wait(TIMEOUT) == 0, client.stderr.read()
    assert all(target.exists() for target in targets)


def test_a_build_outlives_daemons_that_are_killed_or_replaced_at_random_moments(daemon):
    random = Random(16)
    command, targets = build(daemon, 16, 50)
    client = daemon.spawn("run", "-m", "200M", "--", *command)
    daemon.reaches(1, "ALLOCATED")
    eventually(lambda: stopped(daemon) or client.poll() is not None)
    for number, done in zip((signal.SIGKILL, signal.SIGTERM) * 2, sorted(random.sample(range(12), 4)), strict=True):
        eventually(lambda: sum(target.exists() for target in targets) >= done or client.poll())  # noqa: B023
        daemon.kill(number)
        daemon.start()
    assert client.wait(TIMEOUT) == 0, client.stderr.read()
    assert all(target.exists() for target in targets)


@pytest.mark.parametrize("options", [["-m", "200M"], ["--launcher"]])
def test_a_build_finishes_in_its_room_when_no_daemon_comes_back(site, options):
    site.start(memory={"pool": "200M"})
    command, targets = build(site, 10, 50, "gate")
    site.submit(*options, "--", "sh", "-c", '"$@"; exit $?', "-", *command)
    eventually(lambda: DRIVER in [each.info["name"] for each in stopped(site)])
    (rescuer,) = rescuers(site)
    site.kill()
    eventually(rescuer.children)
    (site.work / "gate").touch()
    sizes = []
    eventually(lambda: sizes.append(use(site)) or all(target.exists() for target in targets))
    assert max(sizes) <= 200 * MIB
    eventually(lambda: not is_alive(rescuer.pid))


def test_steps_that_were_not_yet_held_do_not_grow_while_the_daemon_is_away(daemon):
    client, targets = starting(daemon, 8, 50, "-m", "200M")
    rescuers(daemon)
    daemon.kill()
    eventually(lambda: len(stopped(daemon)) > 8)
    (daemon.work / "go").touch()
    daemon.start()
    assert client.wait(TIMEOUT) == 0, client.stderr.read()
    assert all(target.exists() for target in targets)


@sampled
@pytest.mark.parametrize("options", [["-m", "200M"], [], ["--launcher"]])
def test_a_build_that_is_found_over_its_room_is_worked_off(site, options):
    site.start(memory={"pool": "200M"})
    command, targets = build(site, 6, 50, "gate", before="go")
    client = site.spawn("run", *options, "--", *command)
    site.reaches(1, "ALLOCATED")
    eventually(lambda: (site.show(1)["branches"] or {}).get("running") == 6)
    rescuers(site)
    site.daemon.send_signal(signal.SIGSTOP)  # or it would start another
    rescuers(site)[0].kill()
    site.kill()
    (site.work / "go").touch()
    eventually(lambda: use(site) > 300 * MIB)
    site.start()
    eventually(lambda: site.show(1)["memory_peak"] > 300 * MIB)
    (site.work / "gate").touch()
    assert client.wait(TIMEOUT) == 0, client.stderr.read()
    assert all(target.exists() for target in targets)


def test_nothing_stays_stopped_when_the_deputy_dies_too(daemon):
    holding(daemon, verb="submit")
    (rescuer,) = rescuers(daemon)
    daemon.kill()
    eventually(rescuer.children)[0].kill()
    eventually(lambda: not stopped(daemon))
