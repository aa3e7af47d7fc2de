"""With swap, a job is paged out where it would otherwise be evicted."""

from integration.service import MIB, Gate

CONFIG = '[memory]\npool = "80M"\npause = "1s"\n[pressure]\nenabled = false\n'


def start_holding(service, mebibytes):
    """A job that fills a buffer, and checks its length once the gate is open. Returns when the buffer is full."""
    gate, fill = Gate(service.host), f"dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock status=none"
    check = f"head -c1 >/dev/null; : >{gate.path}.full; {gate.script}; test $(wc -c) = {mebibytes * MIB - 1}"
    id = service.submit("--", "sh", "-c", f"{fill} | {{ {check}; }}")
    service.host.wait_until(f"test -e {gate.path}.full")
    return id, gate


def test_an_idle_job_is_paged_out_for_one_that_grows_and_both_finish(service):
    service.sh("fallocate -l 160M /srv/swap && chmod 600 /srv/swap && mkswap -q /srv/swap && swapon /srv/swap")
    try:
        with service.configured(CONFIG):
            idle, idle_gate = start_holding(service, 40)
            growing, growing_gate = start_holding(service, 60)
            cgroup = f"/sys/fs/cgroup{service.show(idle)['cgroup']}"
            service.host.wait_until(f"test $(cat {cgroup}/memory.swap.current) -gt {35 * MIB}")
            growing_gate.open()
            idle_gate.open()
            service.admit("wait", idle, growing)
            story = service.admit("show", idle).stdout
            assert "is paged out" in story and "succeeded" in story
    finally:
        service.sh("swapoff /srv/swap; rm /srv/swap")
