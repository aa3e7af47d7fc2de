"""A private daemon goes on through an upgrade of its clients."""

import json
import socketserver
import threading

import pytest

UNKNOWN_FIELD = {"parameter": "oom_score_adj", "message": "invalid oom_score_adj: it is unknown"}
REPLIES = {
    "GetInterfaceDescription": {"parameters": {"description": "interface io.admitd.Admission"}},
    "GetStatus": {"parameters": {"status": {}}},
    "Show": {"parameters": {"execution": {"id": 1}}},
    "Submit": {"error": "org.varlink.service.InvalidParameter", "parameters": UNKNOWN_FIELD},
}


class OlderDaemon(socketserver.StreamRequestHandler):
    def handle(self):
        while call := b"".join(iter(lambda: self.rfile.read(1).strip(b"\0"), b"")):
            self.wfile.write(json.dumps(REPLIES[json.loads(call)["method"].rpartition(".")[2]]).encode() + b"\0")


@pytest.mark.parametrize("words", [["status"], ["show", "1"], ["submit", "--", "true"]])
def test_what_it_cannot_answer_fails_with_the_cause_and_the_next_step(site, words):
    with socketserver.ThreadingUnixStreamServer(str(site.socket), OlderDaemon) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            said = site.admit(*words, status=125).stderr
        finally:
            server.shutdown()
    assert "another build" in said
    assert "`admit shutdown`" in said


def test_a_daemon_of_this_build_is_not_blamed(daemon):
    said = daemon.admit("run", "--name", "x" * 5000, "--", "true", status=125).stderr
    assert "name" in said
    assert "another build" not in said
