import pytest
from hypothesis import given
from hypothesis import strategies as st

from admitd.protocol.framing import Framer, Oversized

LIMIT = 20
bodies = st.binary(max_size=LIMIT).map(lambda data: data.replace(b"\0", b"x").lstrip(b" "))


def framed(pieces):
    framer, found = Framer(LIMIT), []
    for piece in pieces:
        framer.feed(piece)
        found += iter(framer.next, None)
    return found, len(framer)


def cut(stream, step):
    return [stream[start : start + step] for start in range(0, len(stream), step)]


@given(st.lists(bodies, max_size=6), bodies, st.integers(2, 50))
def test_messages_are_the_same_however_they_are_cut(messages, trailing, step):
    stream = b"".join(message + b"\0" for message in messages) + trailing
    for pieces in ([stream], cut(stream, 1), cut(stream, step)):
        assert framed(pieces) == (messages, len(trailing))


@given(bodies, st.integers(1, 30), st.sampled_from([b"", b"\0", b"\0more\0"]), st.integers(1, 100))
def test_one_byte_over_the_limit_is_refused_finished_or_not(first, excess, end, step):
    with pytest.raises(Oversized):
        framed(cut(first + b"\0" + b"x" * (LIMIT + excess) + end, step))


def test_message_of_exactly_the_limit_passes():
    assert framed(cut(b"x" * LIMIT + b"\0", 1)) == ([b"x" * LIMIT], 0)
