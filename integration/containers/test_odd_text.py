"""systemd's own varlink client is the strictest about text."""

import json

import pytest

from integration.service import SOCKET

SUBMIT = r"admit submit -m 32M -- sh -c 'sleep 600' $(printf 'caf\351 \177 \357\277\277')"


def test_varlinkctl_lists_and_submits_arguments_that_are_not_plain_text(ada):
    if ada.host.suite == "bookworm":
        pytest.skip("varlinkctl came with systemd 255")

    def call(method, **parameters):
        command = ["varlinkctl", "call", SOCKET, f"io.admitd.Admission.{method}", json.dumps(parameters)]
        return json.loads(ada.sh(command))

    ada.sh(SUBMIT)
    (listed,) = call("List")["executions"]
    words = listed["command"][3:]
    assert words == ["caf\ufffde9", "\x7f", "\ufffdef\ufffdbf\ufffdbf"]
    script = 'printf %s "$@" | od -An -tx1'
    id = call("Submit", command=["/bin/sh", "-c", script, "sh", *words], cwd="/")["execution"]["id"]
    assert ada.admit("logs", "--follow", id).stdout.strip() == "63 61 66 e9 7f ef bf bf"
