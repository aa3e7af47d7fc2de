"""What was acknowledged survives a power cut, and nothing runs twice."""

import pytest

from integration.hosts import HostError
from integration.service import Service


def test_the_queue_goes_on_after_a_power_cut(installed_vm):
    vm, service = installed_vm, Service(installed_vm)

    def noting(word, then="true"):
        return ["-m", "60%", "--", "sh", "-c", f"echo {word} $MARK >>/srv/ran; sync /srv/ran /srv; {then}"]

    finished = service.submit("--key", "once", *noting("finished", "exit 7"))
    service.admit("wait", finished, status=7)
    running = service.submit(*noting("running", "sleep 600"))
    vm.wait_until("grep -q running /srv/ran")
    foreground = service.start("run", "-m", "50M", "--name", "foreground", "--", "sleep", "600")
    attached = service.running("foreground")["id"]
    vm.run("systemctl enable --no-reload admitd.service; sync")
    marked = Service(vm, env={"MARK": "kept"})
    queued = [marked.submit(*noting(word)) for word in ("first", "second")]
    vm.run("echo lost >/srv/unsynced")
    vm.power_cut()
    vm.boot()

    with pytest.raises(HostError, match="went away"):
        foreground.wait()
    assert vm.run("cat /srv/unsynced", check=False).stdout == ""
    vm.wait_until("grep -q second /srv/ran")  # with no client's help
    service.admit("wait", *queued)
    service.admit("run", "--key", "once", *noting("finished", "exit 7"), status=7)
    assert service.sh("cat /srv/ran").splitlines() == ["finished", "running", "first kept", "second kept"]
    for id in (running, attached):
        execution = service.show(id)
        assert (execution["state"], execution["outcome"]) == ("RELEASED", "unknown")
    assert service.json("list") == []
    service.wait_for_no_units()
