"""CPU time and disk IO, against what the kernel tells the command itself."""

import json

import pytest

from tests.harness import MIB, eventually, python

WORK = """
import json, os, resource, sys, time
if os.fork() == 0:
    while time.process_time() < 0.4: pass
    fd = os.open("data", os.O_RDWR | os.O_CREAT)
    os.write(fd, os.urandom(16 << 20)); os.fsync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED); os.pread(fd, 16 << 20, 0)
    os._exit(0)
os.wait()
both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
figures = [(each.ru_utime + each.ru_stime, each.ru_inblock * 512, each.ru_oublock * 512) for each in both]
with open("told.new", "w") as file: json.dump([*map(sum, zip(*figures))], file)
os.rename("told.new", "told")
time.sleep(float(sys.argv[1]))
os._exit(0)
"""


def agrees(site, execution):
    cpu, read, written = json.loads((site.work / "told").read_text())
    # A detached job's unit also holds its keeper, which takes a moment to start.
    keeper = 0.15 if execution["detached"] and execution["unit"] else 0
    return (
        0.9 * cpu <= execution["cpu_time"] <= 1.1 * cpu + keeper
        and execution["io_read"] == pytest.approx(read, rel=0.1, abs=MIB)
        and execution["io_written"] == pytest.approx(written, rel=0.1, abs=MIB)
    )


@pytest.mark.parametrize("way", ["run", "submit", "python"])
def test_an_ended_job_has_what_time_would_report(daemon, way):
    command = [*python(WORK), "0"]
    if way == "python":
        daemon.client().run(command, cwd=daemon.work, check=True)
    else:
        daemon.admit(way, "--", *command)
    execution = daemon.reaches(1, "RELEASED")
    assert agrees(daemon, execution), (execution, (daemon.work / "told").read_text())
    assert daemon.status()["totals"]["cpu_time"] == execution["cpu_time"]
    metrics = dict(line.rsplit(" ", 1) for line in daemon.admit("metrics").stdout.splitlines())
    assert float(metrics["admitd_io_written_bytes_total"]) == execution["io_written"]
    (consumer,) = daemon.restart().client().usage().consumers
    assert (consumer.cpu_time, consumer.io_written) == (execution["cpu_time"], execution["io_written"])


def test_a_running_job_has_its_figures_so_far(daemon):
    id = daemon.submit("--", *python(WORK), "600")
    eventually((daemon.work / "told").exists)
    eventually(lambda: agrees(daemon, daemon.show(id)))


def test_a_job_too_brief_for_a_sample_has_its_cpu_time(daemon):
    daemon.admit("run", "true")
    assert 0 < daemon.show(1)["cpu_time"] < 0.5


def test_a_nested_job_is_not_counted_in_its_parent_too(daemon):
    daemon.admit("run", "--", "sh", "-c", 'admit run -- "$@"; sleep 1.2', "sh", *python(WORK), "0")
    parent, nested = daemon.show(1), daemon.show(2)
    assert agrees(daemon, nested)
    assert 0 < parent["cpu_time"] < nested["cpu_time"] and parent["io_written"] < MIB
