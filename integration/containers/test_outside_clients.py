"""Varlink clients that owe nothing to this project."""

import json
import signal

import pytest

from integration.service import MIB, SOCKET

INTERFACE = "io.admitd.Admission"
PYPI_CLIENT = f"""
import json, subprocess, varlink
with varlink.Client("unix:{SOCKET}") as client, client.open("{INTERFACE}") as daemon:
    steps = [daemon.Admit(memory=64 << 20)["execution"]]
    id, child = steps[0]["id"], subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    steps.append(daemon.Bind(id=id, pid=child.pid)["execution"])
    try:
        daemon.Clear(id=id)
    except varlink.VarlinkError as error:
        refusal = error.error()
    child.communicate()
    steps.append(daemon.Clear(id=id)["execution"])
print(json.dumps([[step["state"] for step in steps], refusal]))
"""


def test_the_pypi_client_admits_binds_and_clears(ada):
    assert ada.python(PYPI_CLIENT) == [["RESERVED", "ALLOCATED", "RELEASED"], f"{INTERFACE}.StillRunning"]


def test_varlinkctl_introspects_admits_binds_and_clears(ada):
    if ada.host.suite == "bookworm":
        pytest.skip("varlinkctl came with systemd 255")

    def call(method, **parameters):
        return json.loads(ada.sh(["varlinkctl", "call", SOCKET, f"{INTERFACE}.{method}", json.dumps(parameters)]))

    assert INTERFACE in ada.sh(["varlinkctl", "info", SOCKET])
    described = ada.host.run(["varlinkctl", "introspect", SOCKET, INTERFACE], user="ada")
    assert "method Admit(" in described.stdout and described.stderr == ""
    process = ada.host.start(["sleep", "600"], user="ada")
    reserved = call("Admit", memory=64 * MIB)["execution"]
    assert (reserved["state"], reserved["memory_reserved"]) == ("RESERVED", 64 * MIB)
    bound = call("Bind", id=reserved["id"], pid=process.pid)["execution"]
    assert ada.sh(f"cat /proc/{process.pid}/cgroup").endswith(bound["unit"])
    process.kill(signal.SIGTERM)
    process.wait()
    assert call("Clear", id=reserved["id"])["execution"]["state"] == "RELEASED"
