"""A job that stalls at its own limit raises the host's PSI. That must not hold up anyone else."""

import pytest

from integration.service import Gate

# A mapped file that is larger than the limit is read back from the disk on every pass.
THRASH = """
import mmap, os
pages = mmap.mmap(os.open("/srv/stalling", os.O_RDONLY), 0, prot=mmap.PROT_READ)
while True:
    pages[::4096]
"""
WRITE = ["dd", "if=/dev/zero", "of=/srv/stalling", "bs=1M"]
STALLS = {
    "io": (20, ["--io-write", "1M", "--", *WRITE, "count=600", "oflag=direct"]),
    "memory": (10, ["-m", "24M", "--", "python3", "-IS", "-c", THRASH]),
}


@pytest.mark.parametrize("resource", STALLS)
def test_a_job_at_its_own_limit_leaves_the_gate_open(service, resource):
    closes_at, arguments = STALLS[resource]
    if resource == "memory":
        service.sh([*WRITE, "count=48", "oflag=direct"])
    service.submit("-m", "32M", "--", *Gate(service.host).then())
    job = service.start("run", "--name", "stalling", *arguments)
    id = service.running("stalling")["id"]
    service.eventually(lambda: service.show(id)["pressure"][resource] > closes_at)
    pressure = service.eventually(
        lambda: (found := service.json("status")["pressure"])["levels"][resource] > closes_at and found
    )
    assert not {"io", "memory"} & set(pressure["closed"])
    other = service.submit("-m", "32M", "--", "true")
    assert not [each for each in service.show(other)["blockers"] if "on cpu" not in each["message"]]
    service.admit("wait", other)
    assert service.show(id)["state"] == "ALLOCATED"
    service.admit("stop", id)
    job.wait()
    service.sh("rm /srv/stalling")
