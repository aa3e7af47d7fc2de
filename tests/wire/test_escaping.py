"""Bytes that are not text, and characters that strict JSON parsers refuse, cross the socket unharmed."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from admitd.core.text import to_wire
from admitd.protocol import escaping, fastjson
from admitd.protocol.encoding import encode_reply

PIECES = [b"\xff", b"\xe9", b"\xef", b"\xbf", b"\xbd", b"\\", b"u0000", b"ufffd", b"e9", b"8", b'"', b"\x7f"]
CHARACTERS = ["\ufffd", "\uffff", "\ufdd0", "\U0001fffe", "é"]
odd = st.lists(st.sampled_from(PIECES + [each.encode() for each in CHARACTERS])).map(b"".join).map(to_wire)


@given(odd)
def test_a_reply_holds_nothing_that_systemd_refuses_and_reads_back(text):
    sent = encode_reply({"word": text})[:-1]
    assert b"\x7f" not in sent and not re.search("[\0\uffff\ufdd0\U0001fffe]", json.loads(sent)["word"])
    assert fastjson.loads(escaping.unescape(sent)) == {"word": text}


@given(odd)
def test_a_call_reads_back(text):
    assert json.loads(escaping.unescape(escaping.escape_call(fastjson.dumps({"word": text})))) == {"word": text}


def test_both_spellings_of_a_byte_are_one_command_to_a_key(daemon):
    first, second = (daemon.call("Admit", key="k", command=[word])["execution"] for word in ("\0e9", "\ufffde9"))
    assert (second["id"], second["command"]) == (first["id"], ["\ufffde9"])


def test_a_real_replacement_character_reaches_a_detached_job(daemon):
    id = daemon.submit("--name", "\ufffde9", "--", "printf", "%s", b"\xef\xbf\xbde9\xe9")
    daemon.admit("wait", id)
    assert daemon.client().logs(id) == b"\xef\xbf\xbde9\xe9"
    assert daemon.json("show", id)["name"] == "\ufffde9"
